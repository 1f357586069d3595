"""The listener for people. It is apart from the one for hosts, and relays nothing."""

from pratique.core.refusals import Refusal, RefusalType
from pratique.net.asgi import Exchange, Receive, Scope, Send
from pratique.runtime.runtime import Runtime
from pratique.server.health import PROBES, answer_probe
from pratique.server.problems import send_problem


class Management:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = Exchange(scope, receive, send)
        try:
            exchange.require_single_headers()
            self._runtime.live.perimeter.check(exchange.headers)
            if exchange.path not in PROBES:
                raise Refusal(RefusalType.NOT_FOUND, "There is nothing here. This port is for management.")
            await answer_probe(exchange, self._runtime, exchange.path)
        except Refusal as refusal:
            await send_problem(exchange, refusal)
