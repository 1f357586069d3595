"""Runs further processes that accept hosts' connections on the same socket as the first.

Each is a replica: it shares the store, and forwards a request whose session another one holds.
"""

import asyncio
import io
import logging
import socket
import sys
from collections.abc import Sequence
from subprocess import PIPE
from typing import NamedTuple

from pratique.core.tasks import TaskSet
from pratique.net.pipes import LineReader

RESTART_PAUSE = 1

log = logging.getLogger(__name__)


class Inherited(NamedTuple):
    """What a worker takes over from the first process."""

    hosts: socket.socket
    console: str


class Workers:
    def __init__(self, count: int, options: Sequence[str], inherited: Inherited) -> None:
        """Start `count` workers with these options of `serve`, and replace any that ends."""
        self._socket = inherited.hosts.fileno()
        handed_over = "--worker", str(self._socket), inherited.console
        self._command = sys.executable, "-P", "-m", "pratique", "serve", *options, *handed_over
        self._processes: set[asyncio.subprocess.Process] = set()
        self._background = TaskSet()
        for _ in range(count):
            self._background.start(self._keep_running())

    async def stop(self) -> None:
        """Tell every worker to stop, as SIGTERM would."""
        await self._background.close()
        for process in self._processes:
            assert process.stdin
            process.stdin.close()

    async def ended(self) -> None:
        await asyncio.gather(*(process.wait() for process in self._processes))

    async def _keep_running(self) -> None:
        while True:
            try:
                process = await asyncio.create_subprocess_exec(
                    *self._command, stdin=PIPE, pass_fds=[self._socket]
                )
            except OSError as error:
                log.error("a worker can't be started: %s", error.strerror)
            else:
                self._processes.add(process)
                status = await process.wait()
                self._processes.remove(process)
                log.warning("a worker ended with status %d, and is being replaced", status)
            await asyncio.sleep(RESTART_PAUSE)


async def until_dismissed() -> None:
    """Wait in a worker until the first process closes its input, as it also does when killed."""
    lines = await LineReader.open(io.FileIO(sys.stdin.fileno(), closefd=False))
    await lines.read(1)
