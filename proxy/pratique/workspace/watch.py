"""Notices edits by checking each file's status a few times a second.

The files are few, and polling sees what change notifications miss: a replaced folder, a swapped
link, and a volume that is mounted from another machine.
"""

import asyncio
import os
from collections.abc import AsyncGenerator
from contextlib import suppress

from pratique.workspace.files import policy_files
from pratique.workspace.folder import Workspace
from pratique.workspace.problems import BrokenWorkspace

INTERVAL = 0.15
"""Seconds between checks. The files have settled when two checks in a row agree."""


async def changes(workspace: Workspace) -> AsyncGenerator[None, None]:
    """Yield at once, and then whenever the files have changed and settled."""
    reported = previous = await asyncio.to_thread(_look, workspace)
    yield
    while True:
        await asyncio.sleep(INTERVAL)
        current = await asyncio.to_thread(_look, workspace)
        if current != previous:
            # Report again even if the files change back, because a reader may have seen them in
            # between.
            reported = {}
        elif current != reported:
            reported = current
            yield
        previous = current


def _look(workspace: Workspace) -> dict[str, object]:
    files = ["pratique.yaml"]
    seen: dict[str, object] = {}
    try:
        files += policy_files(workspace)
    except (BrokenWorkspace, OSError) as error:
        seen["policies"] = str(error)
    with suppress(OSError):
        files += [
            f"registry/{name}" for name in os.listdir(workspace.registry) if name.endswith(".json")
        ]
    for file in files:
        try:
            status = os.stat(workspace.root / file)
            seen[file] = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        except OSError as error:
            seen[file] = error.errno
    return seen
