"""Runs discovery for the console, so that a failure or a change shows before a host meets it.

Nothing runs unless a person is looking.
"""

import asyncio
import math
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from pratique.core.caller import LOCAL_CALLER
from pratique.core.descriptors import Survey
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.tasks import SingleFlight, TaskSet
from pratique.gate.gateway import Gates
from pratique.gate.recorder import Recorder
from pratique.runtime.services import Services
from pratique.runtime.survey import SURVEYS_AT_ONCE, survey_upstream
from pratique.workspace.release import Release
from pratique.workspace.settings import UpstreamSettings

SOONEST = 10.0
"""The least seconds between two discoveries that nobody asked for."""

_INCONCLUSIVE = (
    RefusalType.LOGIN_REQUIRED,
    RefusalType.CREDENTIAL_REFUSED,
    RefusalType.CREDENTIAL_UNAVAILABLE,
)
"""Hosts may have credentials that discovery lacks, so these say nothing about health."""


@dataclass(frozen=True)
class Discovery:
    settings: UpstreamSettings
    ended_at: float
    surveys: Sequence[Survey] = ()
    outage: Refusal | None = None


class Discoveries:
    def __init__(self, services: Services, recorder: Recorder) -> None:
        self._services = services
        self._health = recorder.health
        self._latest: dict[str, Discovery] = {}
        self._unasked: dict[str, asyncio.Task[Discovery]] = {}
        self._asked: SingleFlight[str, Discovery] = SingleFlight()
        self._background = TaskSet()
        self._room = asyncio.Semaphore(SURVEYS_AT_ONCE)

    def latest(self, release: Release, name: str) -> Discovery | None:
        """Return the upstream's latest discovery, unless its settings have changed since."""
        found = self._latest.get(name)
        return found if found and found.settings == release.settings.upstreams.get(name) else None

    def is_running(self, name: str) -> bool:
        return name in self._unasked and not self._unasked[name].done()

    def forget(self, name: str) -> None:
        self._latest.pop(name, None)

    async def run(self, gates: Gates, name: str) -> Discovery:
        """Run discovery because a maintainer asks for it, even at an unapproved origin."""
        return await self._asked.run(name, partial(self._discover, gates, name, as_host=False))

    async def start_due(self, gates: Gates, names: Iterable[str]) -> None:
        """Start the discoveries that are due. This starts nothing that a host could not start."""
        for name in names:
            with suppress(Refusal):
                await gates.by_name[name].pins.require_origin(LOCAL_CALLER)
                if self._is_due(gates.release, name):
                    discovery = self._discover(gates, name, as_host=True)
                    self._unasked[name] = self._background.start(discovery)

    async def close(self) -> None:
        await asyncio.gather(self._background.close(), self._asked.close())

    def _is_due(self, release: Release, name: str) -> bool:
        recheck, latest = release.settings.upstreams[name].recheck, self.latest(release, name)
        if recheck == math.inf or self.is_running(name):
            return False
        pause = SOONEST if self._health[name].state == "failing" else max(recheck, SOONEST)
        return latest is None or time.time() >= latest.ended_at + pause

    async def _discover(self, gates: Gates, name: str, *, as_host: bool) -> Discovery:
        release, health = gates.release, self._health[name]
        settings = release.settings.upstreams[name]
        try:
            async with self._room:
                surveys = await survey_upstream(
                    self._services, release, name, lambda _: None, as_host=as_host
                )
        except Refusal as outage:
            found = Discovery(settings, time.time(), outage=outage)
            if outage.type not in _INCONCLUSIVE:
                health.failed()
        else:
            # The gate stores what is new, and tells people and hosts, as it does for a host's list.
            for survey in surveys:
                await gates.by_name[name].pins.inspect(survey)
            found = Discovery(settings, time.time(), surveys)
            health.answered()
        self._latest[name] = found
        return found
