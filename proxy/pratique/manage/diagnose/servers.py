"""Finds the server processes of a workspace, and waits for them to load an edit."""

import asyncio
import time
from dataclasses import dataclass, fields

from pratique.runtime.services import Services
from pratique.store.writers import live_writers
from pratique.workspace.load import load_release
from pratique.workspace.problems import BrokenWorkspace

TIMEOUT = 10.0
"""How many seconds a command waits for the servers to load its change."""


@dataclass(frozen=True)
class RunningServer:
    """Holds the status that a server process last wrote to the store."""

    pid: int | None
    url: str | None
    started_at: str
    release: str | None
    problem: str | None
    """Why the server could not load the last edit."""
    console: str | None = None
    sequence: int | None = None
    """The number of the publication that it serves, or None if it serves the files."""
    ready: int | None = None
    """The number of the offered publication that it has built and can switch to."""
    refusing: int | None = None
    """The number of the offered publication that it could not build."""


async def live_servers(services: Services) -> list[RunningServer]:
    names = [field.name for field in fields(RunningServer) if field.name != "started_at"]
    return [
        RunningServer(started_at=each.started_at, **{name: each.status.get(name) for name in names})
        for each in await live_writers(services.store, services.proofs)
        if "release" in each.status
    ]


async def servers_behind(services: Services) -> list[RunningServer]:
    """Wait for every server to load the current files, and return those that did not.

    Commands wait so that the user's next call sees the change.
    """
    deadline = time.monotonic() + TIMEOUT
    seen: list[RunningServer] = []
    behind: list[RunningServer] = []
    while True:
        servers = [server for server in await live_servers(services) if server.sequence is None]
        if servers != seen:
            # The files are read again, since the servers may have loaded somebody's later edit.
            try:
                wanted = load_release(services.workspace).digest
            except BrokenWorkspace:
                return servers
            seen = servers
            behind = [server for server in servers if server.release != wanted]
        if not behind or time.monotonic() >= deadline:
            return behind
        await asyncio.sleep(0.05)
