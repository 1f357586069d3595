"""Gives a command gates of its own, so that it can call upstreams while no server runs."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from pratique.core.tasks import closing
from pratique.gate.gateway import Gateway
from pratique.gate.recorder import Recorder
from pratique.limits.throttles import Throttles
from pratique.runtime.building import Builder, ListenConfig, LoadedRelease
from pratique.runtime.services import Services
from pratique.telemetry import Telemetry
from pratique.workspace.release import Release
from pratique.workspace.settings import TelemetrySettings


@asynccontextmanager
async def standalone_gateway(services: Services, release: Release) -> AsyncIterator[Gateway]:
    """Yield a gateway that serves one release, with its own OPA, children and connections.

    Only the upstream that is named ever answers a call.
    """
    telemetry = Telemetry(TelemetrySettings().model_dump(), services.references.expand)
    recorder = Recorder(
        services.ledger, services.payloads, services.people, telemetry, lambda *ended: None
    )
    loaded: LoadedRelease
    async with closing(
        Throttles(services.store, services.ledger.writer_id, is_shared=False)
    ) as throttles:
        gateway = Gateway(lambda caller: loaded.gates, recorder, throttles)
        builder = Builder(services, ListenConfig(), gateway, lambda: [loaded.gates])
        async with closing(builder.shared):
            loaded = await builder.build(release)
            yield gateway
