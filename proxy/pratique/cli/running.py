"""Running one piece of management work against a workspace."""

from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from pratique.cli.options import find_workspace
from pratique.cli.output import warn
from pratique.workspace.folder import Workspace

if TYPE_CHECKING:
    from pratique.manage.servers import Server
    from pratique.runtime.services import Services
    from pratique.store.store import Store

T = TypeVar("T")


def with_services(workspace: Workspace, work: Callable[["Services"], Awaitable[T]]) -> T:
    import asyncio

    from pratique.runtime.services import open_services

    async def run() -> T:
        async with open_services(workspace, "command") as services:
            return await work(services)

    return asyncio.run(run())


def warn_of_servers(behind: Iterable["Server"]) -> None:
    for server in behind:
        cause = (server.problem or "see pratique status").split("\n")[0]
        warn(f"The server with process id {server.pid} has not loaded the changed files: {cause}")


def with_store(workspace: Path | None, work: Callable[["Store"], Awaitable[T]]) -> T:
    import asyncio

    from pratique.store.store import Store
    from pratique.workspace.location import locate_store

    async def run() -> T:
        store = await Store.open(locate_store(find_workspace(workspace)))
        try:
            return await work(store)
        finally:
            await store.close()

    return asyncio.run(run())
