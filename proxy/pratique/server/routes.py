"""The routes for hosts. A request passes the perimeter, is authenticated, and is then served."""

import logging
import re
from functools import partial

from pratique.a2a.downstream import http as a2a
from pratique.a2a.downstream.cards import KEYS_PATH
from pratique.a2a.methods import ROUTE
from pratique.authserver.login import PAGE_PATHS, login_app
from pratique.core import strictjson
from pratique.core.caller import LOCAL_CALLER, Caller
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.tasks import TaskSet
from pratique.credentials.service import CALLBACK, CLIENT_DOCUMENT, client_document
from pratique.identity import challenges
from pratique.keys.keyring import Keyring
from pratique.mcp.downstream.http import McpHttp
from pratique.mcp.downstream.seals import HeldElsewhere
from pratique.net.asgi import Disconnected, Exchange, Receive, Scope, Send
from pratique.runtime.building import LoadedRelease
from pratique.runtime.runtime import Runtime
from pratique.server.forwarding import PATH as PEER
from pratique.server.forwarding import PeerForwarder, no_route
from pratique.server.health import PROBES, answer_probe
from pratique.server.open_requests import OpenRequest, OpenRequests

JWKS_PATH = "/.well-known/jwks.json"

_AGENT = re.compile(ROUTE + r"([A-Za-z0-9_.-]+)((?:/.*)?)", re.DOTALL)

log = logging.getLogger(__name__)


class Routes:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._pages = login_app(runtime)
        self._background = TaskSet()
        self.mcp = McpHttp(
            runtime.gateway, runtime.seals, runtime.services.revocations, self._background
        )
        self._open = OpenRequests(runtime, self.mcp.end_session, self._background)
        self._forwarder = PeerForwarder(runtime, self)
        services = runtime.services
        self.a2a = a2a.A2aHttp(
            runtime.gateway,
            lambda: runtime.live.egress,
            services.store,
            services.keyring,
            services.ledger,
            self._background,
        )

    def end_streams(self) -> None:
        self.mcp.end_streams()
        self.a2a.end_streams()

    async def close(self) -> None:
        await self.mcp.close()
        await self._background.close()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = Exchange(scope, receive, send)
        live = self._runtime.live
        path = exchange.path.removesuffix("/")
        try:
            try:
                await (
                    self._forwarder.take(exchange, receive, send)
                    if path == PEER
                    else self._route(exchange, live, path)
                )
            except HeldElsewhere as elsewhere:
                await self._forwarder.pass_on(elsewhere.process, exchange, scope, receive, send)
        except Disconnected:
            return
        except Refusal as refusal:
            if refusal.type in (RefusalType.UNAUTHENTICATED, RefusalType.INSUFFICIENT_SCOPE):
                auth = live.release.settings.auth
                resource = _resource(live, path) if auth and auth.issuers else None
                exchange.extra_headers["www-authenticate"] = challenges.challenge(refusal, resource)
            await exchange.refuse(refusal)
        except Exception:
            log.exception("a request failed")
            await exchange.refuse(
                Refusal(RefusalType.INTERNAL_ERROR, "pratique met a fault of its own.", True),
            )

    async def _route(self, exchange: Exchange, live: LoadedRelease, path: str) -> None:
        # A balancer probes by address, and a probe's answer says nothing secret.
        if path in PROBES:
            await answer_probe(exchange, self._runtime, path)
            return
        exchange.require_single_headers()
        live.perimeter.check(exchange.headers)
        if exchange.method == "OPTIONS":
            await exchange.respond(
                204, headers=live.perimeter.preflight(exchange.headers.get("origin"))
            )
            return
        exchange.extra_headers |= live.perimeter.cors(exchange.headers.get("origin"))
        if _is_mcp(path):
            async with self._open.watching(exchange, _resource(live, path)) as request:
                name = path.removeprefix("/mcp").removeprefix("/") or None
                await self.mcp.serve(exchange, await _authenticate(request, live), name)
        elif agent := _AGENT.fullmatch(exchange.raw_path):
            async with self._open.watching(exchange, _resource(live, path)) as request:
                name, below, url = agent[1], agent[2].removesuffix("/"), live.perimeter.public_url
                await self.a2a.serve(
                    exchange, name, below, url, partial(_authenticate, request, live)
                )
        elif path.startswith(PAGE_PATHS):
            await exchange.hand_to(self._pages)
        elif exchange.method == "GET":
            await exchange.respond(
                200, strictjson.dumps(_document(live, self._runtime.services.keyring, path))
            )
        else:
            raise no_route()


async def _authenticate(request: OpenRequest, live: LoadedRelease) -> Caller:
    caller = await live.authenticator.authenticate(
        request.exchange.headers.get("authorization"), request.resource
    )
    if caller is LOCAL_CALLER:
        request.exchange.require_own_account()
    request.caller = caller
    return caller


def _is_mcp(path: str) -> bool:
    return path == "/mcp" or (path.startswith("/mcp/") and path.count("/") == 2)


def _resource(live: LoadedRelease, path: str) -> str:
    """Return the audience that a token for a path must have. An agent has one for all its paths."""
    agent = _AGENT.fullmatch(path)
    return live.perimeter.public_url + (ROUTE + agent[1] if agent else path)


def _document(live: LoadedRelease, keyring: Keyring, path: str) -> strictjson.Object:
    """Return a public document. Any name has metadata, so a stranger can't find the upstreams."""
    auth = live.release.settings.auth
    if path in (JWKS_PATH, KEYS_PATH):
        return keyring.jwks("token" if path == JWKS_PATH else "card")
    if path == CLIENT_DOCUMENT:
        return {
            "client_id": live.perimeter.public_url + path,
            **client_document(live.perimeter.public_url + CALLBACK),
        }
    if auth and auth.issuers and path.startswith(challenges.METADATA_PATH):
        resource = path.removeprefix(challenges.METADATA_PATH) or "/mcp"
        if _is_mcp(resource) or _AGENT.fullmatch(resource):
            return challenges.metadata(auth, _resource(live, resource))
    raise no_route()
