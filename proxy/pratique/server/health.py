"""`/healthz` says that the process runs, and `/readyz` that it could clear a call. No upstream counts for either."""

from contextlib import suppress
from typing import TYPE_CHECKING

from pratique.core.refusals import Refusal, RefusalType
from pratique.net.asgi import Exchange
from pratique.runtime.runtime import Runtime

if TYPE_CHECKING:
    from pratique.telemetry.metrics import Metrics

PROBES = ("/healthz", "/readyz")


async def answer_probe(exchange: Exchange, runtime: Runtime, path: str) -> None:
    if path == "/readyz":
        await _require_ready(runtime)
    await exchange.respond(200, b'{"status":"ok"}')


async def answer_scrape(exchange: Exchange, runtime: Runtime, metrics: "Metrics") -> None:
    is_ready = False
    with suppress(Refusal):
        await _require_ready(runtime)
        is_ready = True
    expiries = {gates.release.digest: gates.release.expires_at for gates in runtime.lineup.every}
    await exchange.respond(200, metrics.render(is_ready, expiries), b"text/plain; version=0.0.4; charset=utf-8")


async def _require_ready(runtime: Runtime) -> None:
    if runtime.is_draining or (runtime.follower and runtime.follower.is_behind):
        cause = "is stopping" if runtime.is_draining else "could not load the published release"
        raise Refusal(RefusalType.NOT_READY, f"This server {cause}.")
    runtime.gates().release.require_unexpired()
    runtime.services.ledger.require_healthy()
    await runtime.services.revocations.current("")
    if not runtime.live.policy.healthy():
        raise Refusal(RefusalType.POLICY_UNAVAILABLE, "The policy engine is unavailable.", retry_after=1)
