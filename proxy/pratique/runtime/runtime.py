"""What serves now. An edit or a publication replaces it in one step, and a broken one leaves it serving."""

import asyncio
import logging
import math
import os
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress

from pratique.core.caller import Caller
from pratique.core.refusals import Refusal
from pratique.core.strictjson import Object
from pratique.core.tasks import Background
from pratique.gate.gates import Gates
from pratique.mcp.front.seals import Seals
from pratique.runtime import housekeeping
from pratique.runtime.building import Builder, Live, Place
from pratique.runtime.following import Follower
from pratique.runtime.lineup import Lineup
from pratique.runtime.services import Services
from pratique.telemetry import Telemetry
from pratique.workspace.load import load_release, load_settings
from pratique.workspace.problems import BrokenWorkspace, Problem
from pratique.workspace.release import Release
from pratique.workspace.settings import Settings
from pratique.workspace.watch import changes

log = logging.getLogger(__name__)


class Runtime:
    _lineup: Lineup

    def __init__(self, services: Services, place: Place) -> None:
        self.services = services
        self.seals = Seals(services.keyring, services.ledger.writer_id)
        self.problem: str | None = None
        """Why the files, or the newest publication, are not what serves."""
        self.is_draining = False
        self._own = load_settings(services.workspace)
        self.telemetry = Telemetry.of(self._own.telemetry.model_dump(), services.references.expand)
        self._place = place
        self._builder = Builder(services, place, self.telemetry, lambda: self.lineup.every, self._ended)
        self.follower = Follower(services, self._builder) if self._own.releases.trusted_keys else None
        self._next: Lineup | None = None
        self._announced: Object = {}
        self._reloading = asyncio.Lock()
        self._background = Background()

    @property
    def lineup(self) -> Lineup:
        """The clock is read here, so that no replica serves the old one after the moment that all agreed on."""
        if self._next and time.time() >= self._next.begins_at:
            following, self._next = self._next, None
            self._switch(following)
        return self._lineup

    @property
    def live(self) -> Live:
        return self.lineup.stable

    def gates(self, caller: Caller | None = None) -> Gates:
        return self.lineup.gates_for(caller)

    async def start(self) -> None:
        if self.follower:
            self._lineup = await self.follower.first()
        else:
            self._lineup = Lineup(await self._builder.build(load_release(self.services.workspace)))
        await self._announce()
        self._background.start(self._follow(self.follower) if self.follower else self._watch())
        self._background.start(self._keep_house())

    async def reload(self) -> None:
        async with self._reloading:
            problem = None
            try:
                if self.follower:
                    await self._take_publication(self.follower)
                else:
                    await self._take_files(await asyncio.to_thread(load_release, self.services.workspace))
            except (BrokenWorkspace, Refusal, OSError) as broken:
                problem = str(broken)
            if problem and problem != self.problem:
                log.error("the edit was not taken, and the last good release still serves:\n%s", problem)
            self.problem = problem
            await self._announce()

    async def close(self) -> None:
        await self._background.close()
        await self._builder.close()
        await asyncio.to_thread(self.telemetry.close)

    async def _take_files(self, release: Release) -> None:
        for name, value in _fixed_at_start(release.settings).items():
            if value != _fixed_at_start(self._own)[name]:
                raise BrokenWorkspace(Problem("pratique.yaml", None, f"a change of {name} needs a restart"))
        if release.digest != self.live.gates.release.digest:
            self._switch(Lineup(await self._builder.build(release)))

    async def _take_publication(self, follower: Follower) -> None:
        current = self.lineup
        if self._next is None:
            self._next = await follower.look(current)
        if self._next is None and current.trial and await current.trial.has_failed():
            self._next = current.without_candidate()

    def _switch(self, lineup: Lineup) -> None:
        old, self._lineup = self._lineup, lineup
        log.info("now serving release %s", lineup.stable.gates.release.digest[:19])
        for live in old.give_way_to(lineup):
            self._background.start(self._retire(live))

    async def _retire(self, old: Live) -> None:
        await old.gates.drained()
        old.holding.release()

    def _ended(self, record: Object, policy_input: bytes | None) -> None:
        if trial := self._lineup.trial:
            trial.ended(record, policy_input)

    async def _announce(self) -> None:
        live, place = self.live, self._place
        status = {"release": live.gates.release.digest, "problem": self.problem, "pid": os.getpid()}
        status |= {
            "url": live.perimeter.public_url if place.port else None,
            "console": place.console,
            "peer": place.peer,
        }
        status |= {
            "keys": self.services.keyring.revision,
            **(self.follower.status(self.lineup) if self.follower else {}),
        }
        if status != self._announced:
            self._announced = status
            with suppress(Refusal):
                await self.services.ledger.announce(status)

    async def _keep_house(self) -> None:
        tidied_at = -math.inf
        while True:
            await asyncio.sleep(1)
            with suppress(Refusal):
                self.services.keyring.refresh()
                await self._announce()
                if time.monotonic() - tidied_at >= housekeeping.INTERVAL:
                    tidied_at = time.monotonic()
                    await housekeeping.tidy(self.services, self.live.gates.release.settings.retention)

    async def _watch(self) -> None:
        async with aclosing(changes(self.services.workspace)) as edits:
            async for _ in edits:
                await self._reload_whatever_happens()

    async def _follow(self, follower: Follower) -> None:
        while True:
            await asyncio.sleep(follower.INTERVAL)
            await self._reload_whatever_happens()

    async def _reload_whatever_happens(self) -> None:
        try:
            await self.reload()
        except Exception:
            log.exception("the edit was not taken, because of a fault in pratique")


@asynccontextmanager
async def running(services: Services, place: Place) -> AsyncIterator[Runtime]:
    runtime = Runtime(services, place)
    try:
        await runtime.start()
        yield runtime
    finally:
        await runtime.close()


def _fixed_at_start(settings: Settings) -> Object:
    follows = bool(settings.releases.trusted_keys)
    return {
        "store.url": settings.store,
        "tls": settings.tls,
        "telemetry": settings.telemetry,
        "releases.trusted_keys": follows,
    }
