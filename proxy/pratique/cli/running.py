"""Runs one management operation, with the workspace's store and keys open for its duration."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

from pratique.cli.output import warn
from pratique.cli.workspace import find_workspace
from pratique.manage.diagnose.servers import RunningServer
from pratique.runtime.services import Services, open_services
from pratique.runtime.state import OpenState, Permit, open_state

P = ParamSpec("P")
S = TypeVar("S")
T = TypeVar("T")


def run_within(opened: AbstractAsyncContextManager[S], work: Callable[[S], Awaitable[T]]) -> T:
    """Enter `opened` in a new event loop, and return what `work` makes of its value."""

    async def run() -> T:
        async with opened as value:
            return await work(value)

    return asyncio.run(run())


def with_services(
    workspace: Path | None,
    work: Callable[Concatenate[Services, P], Awaitable[T]],
    /,
    *args: P.args,
    **kwargs: P.kwargs,
) -> T:
    """Return the result of `work(services, *args, **kwargs)`."""
    opened = open_services(find_workspace(workspace), "command")
    return run_within(opened, lambda services: work(services, *args, **kwargs))


def with_state(
    workspace: Path | None, work: Callable[[OpenState], Awaitable[T]], permit: Permit | None = None
) -> T:
    """Return the result of `work`, which gets only the store and the keys."""
    return run_within(open_state(find_workspace(workspace), permit), work)


def warn_of_servers(behind: Iterable[RunningServer]) -> None:
    """Warn about each running server that has not loaded the edited files."""
    for server in behind:
        cause = (server.problem or "see pratique status").split("\n")[0]
        warn(f"The server with process id {server.pid} has not loaded the changed files: {cause}")
