"""Runs one management operation, with the workspace's store and keys open for its duration."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Concatenate, ParamSpec, TypeVar

from pratique.cli.output import warn
from pratique.cli.workspace import find_workspace
from pratique.keys.keyring import key_path
from pratique.manage.diagnose.servers import RunningServer
from pratique.runtime.services import Services, open_services
from pratique.runtime.state import OpenState, Permit, open_state
from pratique.workspace.edit import create_workspace
from pratique.workspace.references import References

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


def with_files(workspace: Path | None, work: Callable[[Services], Awaitable[T]]) -> T:
    """Like `with_services`, but a workspace with no keys, such as a clone, gets an empty store.

    That store is temporary, so the workspace's own needs no secret and is not contacted.
    """
    found = find_workspace(workspace)
    if key_path(found.root / ".pratique").exists():
        return with_services(workspace, work)
    with TemporaryDirectory(prefix="pratique-") as folder:
        opened = open_services(create_workspace(Path(folder)), "command")
        references = References(found.root)
        return run_within(
            opened, lambda services: work(replace(services, workspace=found, references=references))
        )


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
