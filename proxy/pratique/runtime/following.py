"""A server that serves what is published. It builds a publication when it is offered, and switches when all do."""

import asyncio
import time
from dataclasses import replace

from pratique.core.strictjson import Object
from pratique.releases.publications import Entry, refused
from pratique.runtime.building import Builder
from pratique.runtime.lineup import Lineup
from pratique.runtime.services import Services
from pratique.runtime.trial import Trial
from pratique.workspace.files import replace_file
from pratique.workspace.load import load_settings
from pratique.workspace.problems import BrokenWorkspace

RETRY_AFTER = 5.0
HIGHEST = ".pratique/sequence"
"""The highest publication that was served from this folder. It outlasts a store that is put back."""


class Follower:
    INTERVAL = 0.25

    def __init__(self, services: Services, builder: Builder) -> None:
        self.is_behind = False
        """A sound publication is in effect, and this server could not load it."""
        self._services = services
        self._builder = builder
        self._ready: Lineup | None = None
        self._failure: tuple[int, float, BrokenWorkspace] | None = None

    async def first(self) -> Lineup:
        entry = await self._services.publications.effective()
        if entry is None:
            raise refused("releases.trusted_keys", "is set, and nothing is published. Run: pratique release publish")
        lineup = self._taken(entry, await self._build(entry))
        await asyncio.sleep(min(lineup.begins_at - time.time(), RETRY_AFTER))
        return lineup

    async def look(self, current: Lineup) -> Lineup | None:
        """What is to serve next, if that is settled."""
        entries = await self._services.publications.newest(2, "offered", "effective")
        effective = next((entry for entry in entries if entry.state == "effective"), None)
        if self._ready and self._ready.sequence not in (entry.sequence for entry in entries):
            self._ready.discard()
            self._ready = None
        if current.trial and effective and effective.sequence == current.sequence and effective.halted:
            current.trial.is_halted = True
        if not entries or entries[0].sequence == current.sequence:
            self._failure = None
            return None
        if self._ready and effective and self._ready.sequence == effective.sequence:
            return self._taken(effective, self._ready)
        lineup = await self._prepared(entries[0])
        return self._taken(entries[0], lineup) if entries[0] is effective else None

    def status(self, current: Lineup) -> Object:
        refusing = self._failure[0] if self._failure else None
        return {"sequence": current.sequence, "ready": self._ready and self._ready.sequence, "refusing": refusing}

    async def _prepared(self, entry: Entry) -> Lineup:
        if self._ready and self._ready.sequence == entry.sequence:
            return self._ready
        if self._failure and self._failure[0] == entry.sequence and time.monotonic() < self._failure[1]:
            raise self._failure[2].with_traceback(None)
        try:
            lineup = await self._build(entry)
        except BrokenWorkspace as broken:
            self._failure = entry.sequence, time.monotonic() + RETRY_AFTER, broken
            raise
        if self._ready:
            self._ready.discard()
        self._ready, self._failure = lineup, None
        return lineup

    async def _build(self, entry: Entry) -> Lineup:
        services = self._services
        trusted, highest = load_settings(services.workspace).releases.trusted_keys, self._highest()
        publication = entry.verified(trusted)
        if entry.sequence < highest:
            raise refused(f"publication {entry.sequence}", f"is older than number {highest}, which was served here")
        canary = None if entry.halted else publication.canary
        signed = [
            await services.publications.signed(each)
            for each in (publication.stable, *([canary.release] if canary else []))
        ]
        releases = [await asyncio.to_thread(each.verified, trusted) for each in signed]
        self.is_behind |= entry.state == "effective"
        stable = await self._builder.build(releases[0])
        try:
            trial = Trial(services, entry.sequence, canary, await self._builder.build(releases[1])) if canary else None
        except BaseException:
            stable.holding.release()
            raise
        return Lineup(stable, trial, entry.sequence)

    def _taken(self, entry: Entry, lineup: Lineup) -> Lineup:
        if entry.sequence > self._highest():
            replace_file(self._services.workspace, HIGHEST, str(entry.sequence))
        self._ready, self.is_behind = None, False
        return replace(lineup, begins_at=min(entry.effective_at or 0, time.time() + RETRY_AFTER))

    def _highest(self) -> int:
        path = self._services.workspace.root / HIGHEST
        return int(path.read_text()) if path.exists() else 0
