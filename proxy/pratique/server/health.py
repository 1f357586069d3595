"""Answers health probes and requests for metrics, and hands other management to the console.

`/healthz` says that the process runs, and `/readyz` that it could check and record a call. Neither
depends on any upstream.
"""

from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from pratique.core.refusals import Refusal, RefusalType
from pratique.identity.perimeter import require_console_origin
from pratique.net.asgi import App, Exchange, Receive, Scope, Send
from pratique.runtime.runtime import Runtime

if TYPE_CHECKING:
    from pratique.telemetry.metrics import Metrics

PROBES = ("/healthz", "/readyz")


class ManagementApp:
    """Serves the console's port: the probes and `/metrics` need no sign-in, and the rest does."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    @cached_property
    def _console(self) -> App:
        # The console and all that it manages take over 0.1 s to import, and no call needs them.
        from pratique.console.app import console_app

        return console_app(self._runtime)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange, runtime = Exchange(scope, receive, send), self._runtime
        try:
            exchange.require_single_headers()
            # A scraper comes by address, so it would fail the check of the Host header.
            if exchange.path == "/metrics" and (metrics := runtime.telemetry.metrics):
                await _answer_scrape(exchange, runtime, metrics)
            elif exchange.path in PROBES:
                require_console_origin(
                    runtime.gates().release.settings, exchange.headers, scope["scheme"]
                )
                await answer_probe(exchange, runtime, exchange.path)
            else:
                await exchange.hand_to(self._console)
        except Refusal as refusal:
            await exchange.refuse(refusal)


async def answer_probe(exchange: Exchange, runtime: Runtime, path: str) -> None:
    if path == "/readyz":
        await _require_ready(runtime)
    await exchange.respond(200, b'{"status":"ok"}')


async def _answer_scrape(exchange: Exchange, runtime: Runtime, metrics: "Metrics") -> None:
    is_ready = False
    with suppress(Refusal):
        await _require_ready(runtime)
        is_ready = True
    expiries = {
        gates.release.digest: gates.release.expires_at for gates in runtime.deployment.every
    }
    await exchange.respond(
        200,
        metrics.render(is_ready, expiries),
        {"content-type": "text/plain; version=0.0.4; charset=utf-8"},
    )


async def _require_ready(runtime: Runtime) -> None:
    if runtime.is_draining or (runtime.follower and runtime.follower.is_behind):
        cause = "is stopping" if runtime.is_draining else "could not load the published release"
        raise Refusal(RefusalType.NOT_READY, f"This server {cause}.")
    runtime.gates().release.require_unexpired()
    runtime.services.ledger.require_healthy()
    await runtime.services.revocations.current("")
    if not runtime.live.policy.healthy():
        raise Refusal(
            RefusalType.POLICY_UNAVAILABLE, "The policy engine is unavailable.", retry_after=1
        )
