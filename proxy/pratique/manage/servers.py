"""The processes that serve a workspace now."""

import asyncio
import time
from dataclasses import dataclass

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


async def live_servers(services: Services) -> list[Server]:
    announced = [(writer.started_at, writer.status) for writer in await live_writers(services.store)]
    return [
        Server(
            status.get("pid"),
            status.get("url"),
            started_at,
            status["release"],
            status.get("problem"),
            status.get("console"),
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
        servers = await live_servers(services)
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
