"""The listener for hosts: the perimeter, then the caller, then a front."""

import logging
import re
from functools import partial

from pratique.a2a.front import http as a2a
from pratique.a2a.front.cards import KEYS_PATH
from pratique.a2a.methods import ROUTE
from pratique.admin.login import LoginPages
from pratique.admin.pages import send_static
from pratique.core import strictjson
from pratique.core.refusals import Refusal, RefusalType
from pratique.credentials.oauth import LINK_PATH
from pratique.credentials.service import CALLBACK, CLIENT_DOCUMENT, client_document
from pratique.identity import challenges
from pratique.mcp.front.http import HttpFront
from pratique.mcp.front.seals import Elsewhere
from pratique.net.asgi import Disconnected, Exchange, Receive, Scope, Send
from pratique.runtime.building import Live
from pratique.runtime.runtime import Runtime
from pratique.server.handover import PATH as PEER
from pratique.server.handover import Handover
from pratique.server.health import PROBES, answer_probe
from pratique.server.problems import send_problem

JWKS_PATH = "/.well-known/jwks.json"

_AGENT = re.compile(ROUTE + r"([A-Za-z0-9_.-]+)((?:/.*)?)", re.DOTALL)

log = logging.getLogger(__name__)


class Routes:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.mcp = HttpFront(runtime.gates, runtime.seals)
        self._handover = Handover(runtime, self)
        services = runtime.services
        self.a2a = a2a.HttpFront(runtime.gates, lambda: runtime.live.egress, services.store, services.keyring)

    def end_streams(self) -> None:
        self.mcp.end_streams()
        self.a2a.end_streams()

    async def close(self) -> None:
        await self.mcp.close()
        await self.a2a.close()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = Exchange(scope, receive, send)
        live = self._runtime.live
        path = exchange.path.removesuffix("/")
        try:
            try:
                await (
                    self._handover.take(exchange, receive, send) if path == PEER else self._route(exchange, live, path)
                )
            except Elsewhere as elsewhere:
                await self._handover.pass_on(elsewhere.process, exchange, scope, receive, send)
        except Disconnected:
            return
        except Refusal as refusal:
            if refusal.type in (RefusalType.UNAUTHENTICATED, RefusalType.INSUFFICIENT_SCOPE):
                exchange.add_header("www-authenticate", challenges.challenge(refusal, _resource(live, path)))
            await send_problem(exchange, refusal)
        except Exception:
            log.exception("a request failed")
            await send_problem(exchange, Refusal(RefusalType.INTERNAL_ERROR, "pratique met a fault of its own.", True))

    async def _route(self, exchange: Exchange, live: Live, path: str) -> None:
        # A balancer probes by address, and a probe's answer says nothing secret.
        if path in PROBES:
            await answer_probe(exchange, self._runtime, path)
            return
        exchange.require_single_headers()
        live.perimeter.check(exchange.headers)
        if exchange.method == "OPTIONS":
            await exchange.respond(204, headers=live.perimeter.preflight(exchange.headers.get("origin")))
            return
        exchange.add_headers(live.perimeter.cors(exchange.headers.get("origin")))
        authorization = exchange.headers.get("authorization")
        authenticate = partial(live.authenticator.authenticate, authorization, _resource(live, path))
        if _is_mcp(path):
            await self.mcp.serve(exchange, await authenticate(), path.removeprefix("/mcp").removeprefix("/") or None)
        elif agent := _AGENT.fullmatch(exchange.raw_path):
            below = agent[2].removesuffix("/")
            await self.a2a.serve(a2a.Arrival(exchange, agent[1], below, live.perimeter.public_url, authenticate))
        elif path.startswith(LINK_PATH):
            await LoginPages(self._runtime).serve(exchange)
        elif path.startswith("/static/") and await send_static(exchange):
            return
        elif exchange.method == "GET" and path == KEYS_PATH:
            await exchange.respond(200, strictjson.dumps(self._runtime.services.keyring.jwks("card")))
        elif exchange.method == "GET":
            await exchange.respond(200, strictjson.dumps(_document(live, path)))
        else:
            raise _no_route()


def _is_mcp(path: str) -> bool:
    return path == "/mcp" or (path.startswith("/mcp/") and path.count("/") == 2)


def _resource(live: Live, path: str) -> str:
    """What a token for this path must be meant for. All that lies below an agent's route is that agent."""
    agent = _AGENT.fullmatch(path)
    return live.perimeter.public_url + (ROUTE + agent[1] if agent else path)


def _document(live: Live, path: str) -> strictjson.Object:
    """Metadata is given for any name, so that a stranger can't learn which upstreams exist."""
    auth = live.gates.release.settings.auth
    if path == JWKS_PATH:
        return live.credentials.jwks()
    if path == CLIENT_DOCUMENT:
        return {"client_id": live.perimeter.public_url + path, **client_document(live.perimeter.public_url + CALLBACK)}
    if auth and path.startswith(challenges.METADATA_PATH):
        resource = path.removeprefix(challenges.METADATA_PATH) or "/mcp"
        if _is_mcp(resource) or _AGENT.fullmatch(resource):
            return challenges.metadata(auth, _resource(live, resource))
    raise _no_route()


def _no_route() -> Refusal:
    return Refusal(RefusalType.NOT_FOUND, "There is nothing here. Hosts use /mcp/NAME, /mcp or /a2a/NAME.")
