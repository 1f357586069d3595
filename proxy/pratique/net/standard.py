"""Reads this process's standard input and writes its standard output.

Threads do the work, because either may be a file, which an event loop cannot watch.
"""

import asyncio
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

from pratique.net.http import TooLarge

T = TypeVar("T")


class StandardStreams:
    """Takes over stdin and stdout. Whatever else prints from then on goes to stderr."""

    def __init__(self) -> None:
        self._input = os.fdopen(os.dup(0), "rb")
        self._output = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)
        self._reader = _Worker()
        self._writer = _Worker()

    async def read(self, limit: int) -> bytes:
        """Return the next line, or no bytes at the end of input.

        A line over `limit` is dropped whole, and raises `TooLarge`.
        """
        return await self._reader.run(lambda: self._read(limit))

    async def write(self, data: bytes) -> None:
        """Write to stdout. A failure is ignored, since stdin ends too when the host has gone."""
        with suppress(OSError):
            await self._writer.run(lambda: self._write(data))

    def _read(self, limit: int) -> bytes:
        line = self._input.readline(limit + 1)
        if len(line) <= limit or line.endswith(b"\n"):
            return line
        while line and not line.endswith(b"\n"):
            line = self._input.readline(1 << 20)
        raise TooLarge(limit)

    def _write(self, data: bytes) -> None:
        self._output.write(data)
        self._output.flush()


class _Worker:
    """Runs jobs on a thread that, unlike an executor's, may stay blocked at the process's exit."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = SimpleQueue()
        threading.Thread(target=self._work, daemon=True).start()

    async def run(self, job: Callable[[], T]) -> T:
        done: Future[T] = Future()
        done.set_running_or_notify_cancel()  # The job runs even if this wait is cancelled.
        self._jobs.put((job, done))
        return await asyncio.wrap_future(done)

    def _work(self) -> None:
        for job, done in iter(self._jobs.get, None):
            try:
                done.set_result(job())
            except Exception as error:
                done.set_exception(error)
