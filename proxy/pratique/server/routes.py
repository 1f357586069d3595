"""The listener for hosts: the perimeter, then the caller, then a front."""

import logging

from pratique.core import strictjson
from pratique.core.refusals import Refusal, RefusalType
from pratique.identity import challenges
from pratique.mcp.front.http import HttpFront
from pratique.net.asgi import Disconnected, Exchange, Receive, Scope, Send
from pratique.runtime.runtime import Live, Runtime
from pratique.server.health import PROBES, answer_probe
from pratique.server.problems import send_problem

JWKS_PATH = "/.well-known/jwks.json"

log = logging.getLogger(__name__)


class Routes:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.mcp = HttpFront(runtime.gates, runtime.seals)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = Exchange(scope, receive, send)
        live = self._runtime.live
        path = exchange.path.removesuffix("/")
        try:
            await self._route(exchange, live, path)
        except Disconnected:
            return
        except Refusal as refusal:
            if refusal.type in (RefusalType.UNAUTHENTICATED, RefusalType.INSUFFICIENT_SCOPE):
                exchange.add_header("www-authenticate", challenges.challenge(refusal, live.perimeter.public_url + path))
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
        if _is_mcp(path):
            authorization = exchange.headers.get("authorization")
            caller = await live.authenticator.authenticate(authorization, live.perimeter.public_url + path)
            await self.mcp.serve(exchange, caller, path.removeprefix("/mcp").removeprefix("/") or None)
        elif exchange.method == "GET":
            await exchange.respond(200, strictjson.dumps(_document(live, path)))
        else:
            raise _no_route()


def _is_mcp(path: str) -> bool:
    return path == "/mcp" or (path.startswith("/mcp/") and path.count("/") == 2)


def _document(live: Live, path: str) -> strictjson.Object:
    """Metadata is given for any name, so that a stranger can't learn which upstreams exist."""
    auth = live.gates.release.settings.auth
    if path == JWKS_PATH:
        return live.credentials.jwks()
    if auth and path.startswith(challenges.METADATA_PATH):
        resource = path.removeprefix(challenges.METADATA_PATH) or "/mcp"
        if _is_mcp(resource):
            return challenges.metadata(auth, live.perimeter.public_url + resource)
    raise _no_route()


def _no_route() -> Refusal:
    return Refusal(RefusalType.NOT_FOUND, "There is nothing here. Hosts use /mcp/NAME, or /mcp for every upstream.")
