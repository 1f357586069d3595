"""The listener for people. It is apart from the one for hosts, and relays nothing."""

from contextlib import suppress

from pratique.core.refusals import Refusal, RefusalType
from pratique.identity.perimeter import Perimeter
from pratique.net.asgi import Disconnected, Exchange, Receive, Scope, Send
from pratique.runtime.runtime import Runtime
from pratique.server.health import PROBES, answer_probe, answer_scrape
from pratique.server.problems import send_problem


class Management:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = Exchange(scope, receive, send)
        try:
            exchange.require_single_headers()
            # A scraper comes by address, so it would fail the check of the Host header.
            if exchange.path == "/metrics" and (metrics := self._runtime.telemetry.metrics):
                await answer_scrape(exchange, self._runtime, metrics)
                return
            origin = self._origin(exchange, scope["scheme"])
            if exchange.path in PROBES:
                await answer_probe(exchange, self._runtime, exchange.path)
                return
            from pratique.admin.console import Console

            with suppress(Disconnected):
                await Console(self._runtime, origin).serve(exchange)
        except Refusal as refusal:
            await send_problem(exchange, refusal)

    def _origin(self, exchange: Exchange, scheme: str) -> str:
        """The console's own. No other page may call it, not even one on another port of this machine."""
        settings, host = self._runtime.gates().release.settings, exchange.headers.get("host", "").lower()
        url = settings.console.url if settings.console else None
        perimeter = Perimeter(settings.model_copy(update={"public_url": url}), "127.0.0.1", 1)
        perimeter.check({name: value for name, value in exchange.headers.items() if name != "origin"})
        origin = url if url and url.lower().endswith(f"://{host}") else f"{scheme}://{host}"
        if exchange.headers.get("origin", origin) != origin:
            raise Refusal(RefusalType.FORBIDDEN_ORIGIN, "Only the console's own pages may call it.")
        return origin
