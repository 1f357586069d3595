"""Follows the published releases.

A server builds a publication when it is offered, and switches to it when all servers do.
"""

import asyncio
import time
from dataclasses import replace

from pratique.core.strictjson import Object
from pratique.releases.publications import PublicationRow
from pratique.runtime.building import Builder
from pratique.runtime.canary import CanaryRun
from pratique.runtime.deployment import Deployment
from pratique.runtime.services import Services
from pratique.workspace.files import replace_file
from pratique.workspace.load import load_settings
from pratique.workspace.problems import BrokenWorkspace
from pratique.workspace.reloading import require_safe_reload
from pratique.workspace.settings import Settings

RETRY_AFTER = 5.0
HIGHEST = ".pratique/sequence"
"""The file with the number of the newest publication that was served from this folder.

It protects against a store that is put back to an older state.
"""


class Follower:
    INTERVAL = 0.25

    def __init__(self, services: Services, builder: Builder, settings: Settings) -> None:
        self.settings = settings
        """This server's own `pratique.yaml`, as it was when it could last be read."""
        self.is_behind = False
        """Whether a valid publication is in effect that this server could not load."""
        self._services = services
        self._builder = builder
        self._ready: Deployment | None = None
        self._failure: tuple[int, float, BrokenWorkspace] | None = None

    async def first(self) -> Deployment:
        entries = await self._services.publications.newest(1, "effective")
        if not entries:
            raise BrokenWorkspace.at(
                "releases.trusted_keys",
                "is set, and nothing is published. Run: pratique release publish",
            )
        deployment = self._taken(entries[0], await self._build(entries[0]))
        await asyncio.sleep(min(deployment.begins_at - time.time(), RETRY_AFTER))
        return deployment

    async def look(self, current: Deployment) -> Deployment | None:
        """Return the deployment that is to serve next, if that has been settled."""
        entries = await self._services.publications.newest(2, "offered", "effective")
        effective = next((entry for entry in entries if entry.state == "effective"), None)
        if self._ready and self._ready.sequence not in (entry.sequence for entry in entries):
            self._ready.discard()
            self._ready = None
        if (
            current.canary_run
            and effective
            and effective.sequence == current.sequence
            and effective.halted
        ):
            current.canary_run.is_halted = True
        if not entries or entries[0].sequence == current.sequence:
            self._failure = None
            return None
        if self._ready and effective and self._ready.sequence == effective.sequence:
            return self._taken(effective, self._ready)
        deployment = await self._prepared(entries[0], current)
        return self._taken(entries[0], deployment) if entries[0] is effective else None

    def settings_problem(self) -> str | None:
        """Read `settings` again, and return why they can't be read, if they can't."""
        try:
            self.settings = load_settings(self._services.workspace)
        except BrokenWorkspace as broken:
            return str(broken)
        return None

    def status(self, current: Deployment) -> Object:
        refusing = self._failure[0] if self._failure else None
        return {
            "sequence": current.sequence,
            "ready": self._ready and self._ready.sequence,
            "refusing": refusing,
        }

    async def _prepared(self, entry: PublicationRow, current: Deployment) -> Deployment:
        if self._ready and self._ready.sequence == entry.sequence:
            return self._ready
        if (
            self._failure
            and self._failure[0] == entry.sequence
            and time.monotonic() < self._failure[1]
        ):
            raise self._failure[2].with_traceback(None)
        try:
            deployment = await self._build(entry, current)
        except BrokenWorkspace as broken:
            self._failure = entry.sequence, time.monotonic() + RETRY_AFTER, broken
            raise
        if self._ready:
            self._ready.discard()
        self._ready, self._failure = deployment, None
        return deployment

    async def _build(self, entry: PublicationRow, current: Deployment | None = None) -> Deployment:
        services = self._services
        self.settings = load_settings(services.workspace)
        trusted, highest = self.settings.releases.trusted_keys, self._highest()
        publication = entry.verified(trusted)
        if entry.sequence < highest:
            raise BrokenWorkspace.at(
                f"publication {entry.sequence}",
                f"is older than number {highest}, which was served here",
            )
        canary = None if entry.halted else publication.canary
        signed = [
            await services.publications.signed(each)
            for each in (publication.stable, *([canary.release] if canary else []))
        ]
        releases = [await asyncio.to_thread(each.verified, trusted) for each in signed]
        self.is_behind |= entry.state == "effective"
        if current:
            for release in releases:
                require_safe_reload(current.stable.release, release)
        stable = await self._builder.build(releases[0])
        try:
            canary_run = (
                CanaryRun(services, entry.sequence, canary, await self._builder.build(releases[1]))
                if canary
                else None
            )
        except BaseException:
            stable.uses.close()
            raise
        return Deployment(stable, canary_run, entry.sequence)

    def _taken(self, entry: PublicationRow, deployment: Deployment) -> Deployment:
        if entry.sequence > self._highest():
            replace_file(self._services.workspace, HIGHEST, str(entry.sequence))
        self._ready, self.is_behind = None, False
        return replace(
            deployment, begins_at=min(entry.effective_at or 0, time.time() + RETRY_AFTER)
        )

    def _highest(self) -> int:
        path = self._services.workspace.root / HIGHEST
        return int(path.read_text()) if path.exists() else 0
