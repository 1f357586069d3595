"""Holds the releases that serve now.

An edit or a publication replaces them in one step, and a broken one leaves them serving.
"""

import asyncio
import logging
import math
import os
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import replace
from functools import partial

from pratique.core.caller import Caller
from pratique.core.refusals import Refusal
from pratique.core.strictjson import Object
from pratique.core.tasks import TaskSet, closing, one_round
from pratique.evidence import backlog
from pratique.evidence.retention import prune
from pratique.evidence.traffic import keep_counts
from pratique.gate.gateway import Gates
from pratique.gate.recorder import Recorder
from pratique.limits.throttles import Throttles
from pratique.mcp.downstream.seals import Seals
from pratique.outbox.sinks import Sinks
from pratique.recovery.gateway import RecoveringGateway
from pratique.recovery.plans import Plans
from pratique.runtime.building import Builder, ListenConfig, LoadedRelease
from pratique.runtime.change_log import record_load
from pratique.runtime.deployment import Deployment
from pratique.runtime.discoveries import Discoveries
from pratique.runtime.following import Follower
from pratique.runtime.services import Services
from pratique.store.statements import timestamp_of
from pratique.telemetry import Telemetry
from pratique.workspace.load import load_release, load_settings
from pratique.workspace.problems import BrokenWorkspace
from pratique.workspace.release import Release
from pratique.workspace.reloading import require_roles_kept, require_safe_reload
from pratique.workspace.settings import RetentionSettings, Settings, SinkSettings
from pratique.workspace.watch import changes

PROBES_KEPT = 3600
"""What a probe needs is kept for at least these seconds, since its call may still be running."""
TIDY_EVERY = 60

log = logging.getLogger(__name__)


class Runtime:
    _deployment: Deployment

    def __init__(self, services: Services, listen: ListenConfig) -> None:
        self.services = services
        self.seals = Seals(services.keyring, services.ledger.writer_id)
        self.problem: str | None = None
        """The reason why the files, or the newest publication, are not what serves."""
        self.is_draining = False
        self.drafting = asyncio.Lock()
        """Held while the console drafts a policy, so that only one more OPA runs for that."""
        self._own = load_settings(services.workspace)
        self.telemetry = Telemetry(self._own.telemetry.model_dump(), services.references.expand)
        self._listen = listen
        is_shared = listen.has_workers or self._own.store.url is not None
        self._throttles = Throttles(services.store, services.ledger.writer_id, is_shared)
        recorder = Recorder(
            services.ledger, services.payloads, services.people, self.telemetry, self._ended
        )
        plans = Plans(services.payloads, services.proofs)
        self.gateway = RecoveringGateway(self.gates, recorder, self._throttles, plans)
        self.builder = Builder(services, listen, self.gateway, lambda: self.deployment.every)
        self.follower = (
            Follower(services, self.builder, self._own) if self._own.releases.trusted_keys else None
        )
        self.discoveries = Discoveries(services, recorder)
        self._next: Deployment | None = None
        self._announced: Object = {}
        self._recorded: Release | None = None
        self._reloading = asyncio.Lock()
        self._background = TaskSet()

    @property
    def deployment(self) -> Deployment:
        """The releases that serve now.

        The clock is read here, so that every replica switches at the moment that all of them agreed
        on.
        """
        if self._next and time.time() >= self._next.begins_at:
            following, self._next = self._next, None
            self._switch(following)
        return self._deployment

    @property
    def live(self) -> LoadedRelease:
        return self.deployment.stable

    def gates(self, caller: Caller | None = None) -> Gates:
        return self.loaded(caller).gates

    def loaded(self, caller: Caller | None) -> LoadedRelease:
        """Return the release that serves a caller now, or else the stable one."""
        deployment = self.deployment
        if caller and deployment.canary_run and deployment.canary_run.takes(caller):
            return deployment.canary_run.candidate
        return deployment.stable

    async def why_behind(self) -> str | None:
        """Return `problem`, or say so if the files have an edit that has not been looked at yet."""
        if self.problem or self.follower:
            return self.problem
        try:
            on_disk = await asyncio.to_thread(load_release, self.services.workspace)
        except (BrokenWorkspace, OSError) as broken:
            return str(broken)
        is_loaded = on_disk.digest == self.live.release.digest
        return None if is_loaded else "The files have just changed, and are not loaded yet."

    async def start(self) -> None:
        if self.follower:
            self._deployment = await self.follower.first()
        else:
            release = load_release(self.services.workspace)
            require_roles_kept(self.services.workspace, release)
            self._deployment = Deployment(await self.builder.build(release))
        await self._announce()
        self._background.start(self._follow(self.follower) if self.follower else self._watch())
        self._background.start(self._keep_house())
        self._background.start(self._stream_evidence())
        self._background.start(self._count_traffic())
        self.gateway.probes.begin_sweeping()

    async def reload(self) -> None:
        async with self._reloading:
            problem = None
            try:
                if self.follower:
                    await self._take_publication(self.follower)
                else:
                    await self._take_files(
                        await asyncio.to_thread(load_release, self.services.workspace)
                    )
            except (BrokenWorkspace, Refusal, OSError) as broken:
                problem = str(broken)
            if problem and problem != self.problem:
                log.error(
                    "the edit was not taken, and the last good release still serves:\n%s", problem
                )
            self.problem = problem
            await self._announce()

    async def close(self) -> None:
        await self._background.close()
        await self.discoveries.close()
        await self.gateway.probes.close()
        await self.builder.shared.close()
        await self._throttles.close()
        await asyncio.to_thread(self.telemetry.close)

    async def _take_files(self, release: Release) -> None:
        for name, value in _fixed_at_start(release.settings).items():
            if value != _fixed_at_start(self._own)[name]:
                raise BrokenWorkspace.at("pratique.yaml", f"a change of {name} needs a restart")
        require_safe_reload(self.live.release, release)
        require_roles_kept(self.services.workspace, release)
        if release.digest != self.live.release.digest:
            self._switch(Deployment(await self.builder.build(release)))

    async def _take_publication(self, follower: Follower) -> None:
        current = self.deployment
        if self._next is None:
            self._next = await follower.look(current)
        if self._next is None and current.canary_run and await current.canary_run.has_failed():
            self._next = replace(current, canary_run=None)

    def _switch(self, deployment: Deployment) -> None:
        old, self._deployment = self._deployment, deployment
        log.info("now serving release %s", deployment.stable.release.digest[:19])
        for live in old.give_way_to(deployment):
            self._background.start(self._retire(live))

    async def _retire(self, old: LoadedRelease) -> None:
        await old.gates.drained()
        old.uses.close()

    def _ended(self, record: Object, policy_input: bytes | None) -> None:
        if canary_run := self._deployment.canary_run:
            canary_run.ended(record, policy_input)

    async def _announce(self) -> None:
        await self._record_load()
        live, listen = self.live, self._listen
        status = {
            "release": live.release.digest,
            "problem": self.problem,
            "pid": os.getpid(),
            "url": live.perimeter.public_url if listen.port else None,
            "console": listen.console,
            "peer": listen.peer,
            "keys": self.services.keyring.revision,
            **(self.follower.status(self.deployment) if self.follower else {}),
        }
        if status != self._announced:
            self._announced = status
            with suppress(Refusal):
                await self.services.ledger.announce(status)

    async def _record_load(self) -> None:
        """Record once that the live release was loaded.

        If the store is failing, the housekeeping tries again.
        """
        release = self.live.release
        if release is not self._recorded:
            with suppress(Refusal):
                await record_load(self.services, release)
                self._recorded = release

    async def _keep_house(self) -> None:
        tidied_at = -math.inf
        while True:
            await asyncio.sleep(1)
            with one_round():
                self.services.keyring.refresh()
                await self._announce()
                if time.monotonic() - tidied_at >= TIDY_EVERY:
                    tidied_at = time.monotonic()
                    settings = self.live.release.settings
                    await tidy(self.services, settings.retention, settings.sinks)

    async def _count_traffic(self) -> None:
        while True:
            await asyncio.sleep(1)
            with one_round():
                await keep_counts(self.services.store)

    async def _stream_evidence(self) -> None:
        own = self.services
        parts = own.references, own.http, own.store, own.proofs, own.payloads, own.people
        await Sinks(lambda: self.live.release.settings.sinks, *parts).run()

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
async def running(services: Services, listen: ListenConfig) -> AsyncIterator[Runtime]:
    async with closing(Runtime(services, listen)) as runtime:
        await runtime.start()
        yield runtime


def _fixed_at_start(settings: Settings) -> Object:
    follows = bool(settings.releases.trusted_keys)
    return {
        "store.url": settings.store,
        "tls": settings.tls,
        "telemetry": settings.telemetry,
        "releases.trusted_keys": follows,
    }


async def tidy(
    services: Services, retention: RetentionSettings, sinks: Mapping[str, SinkSettings]
) -> None:
    """Remove whatever has expired or is past its retention, unless a sink has yet to get it."""
    now, store = time.time(), services.store
    await store.remove_expired()
    needed_from = await store.read(
        partial(backlog.arguments_needed_from, services.proofs, sinks), searching=True
    )
    await services.payloads.erase_before(min(now - retention.arguments, needed_from), "input")
    await services.payloads.erase_before(now - max(retention.arguments, PROBES_KEPT), "probe")
    await services.payloads.erase_before(now - retention.results, "result")
    await services.people.erase_before(now - retention.names)
    if retention.records < now:
        before = timestamp_of(now - retention.records)
        delivered = await store.read(partial(backlog.delivered, services.proofs, sinks))
        await prune(store, services.ledger, services.keyring, before, delivered)
