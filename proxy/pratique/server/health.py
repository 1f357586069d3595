"""`/healthz` says that the process runs, and `/readyz` that it could clear a call. No upstream counts for either."""

from pratique.core.refusals import Refusal, RefusalType
from pratique.net.asgi import Exchange
from pratique.runtime.runtime import Runtime

PROBES = ("/healthz", "/readyz")


async def answer_probe(exchange: Exchange, runtime: Runtime, path: str) -> None:
    if path == "/readyz":
        runtime.services.ledger.require_healthy()
        if not runtime.live.policy.healthy():
            raise Refusal(RefusalType.POLICY_UNAVAILABLE, "The policy engine is unavailable.", retry_after=1)
    await exchange.respond(200, b'{"status":"ok"}')
