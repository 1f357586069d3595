"""The processes that serve a workspace now."""

import asyncio
import time
from dataclasses import dataclass, fields

from pratique.evidence.writers import live_writers
from pratique.runtime.services import Services
from pratique.workspace.load import load_release
from pratique.workspace.problems import BrokenWorkspace

PATIENCE = 10.0
"""Seconds that a command waits for the servers to take up its change."""


@dataclass(frozen=True)
class Server:
    pid: int | None
    url: str | None
    started_at: str
    release: str | None
    problem: str | None
    """Why it did not take up the last edit."""
    console: str | None = None
    sequence: int | None = None
    """Of the publication that it serves, unless it serves the files."""
    ready: int | None = None
    refusing: int | None = None


async def live_servers(services: Services) -> list[Server]:
    announced = [(writer.started_at, writer.status) for writer in await live_writers(services.store)]
    return [
        Server(
            started_at=started_at,
            **{field.name: status.get(field.name) for field in fields(Server) if field.name != "started_at"},
        )
        for started_at, status in announced
        if "release" in status
    ]


async def servers_behind(services: Services) -> list[Server]:
    """Wait until every server has the files' release, so that the next call sees it. Return those that don't."""
    give_up_at = time.monotonic() + PATIENCE
    seen: list[Server] = []
    behind: list[Server] = []
    while True:
        servers = [server for server in await live_servers(services) if server.sequence is None]
        if servers != seen:
            # The files are read again, because somebody else's later edit takes the servers past this one.
            try:
                wanted = load_release(services.workspace).digest
            except BrokenWorkspace:
                return servers
            seen = servers
            behind = [server for server in servers if server.release != wanted]
        if not behind or time.monotonic() >= give_up_at:
            return behind
        await asyncio.sleep(0.05)
