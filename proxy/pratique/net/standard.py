"""Reads this process's standard input and writes its standard output.

Threads do the work, because either may be a file, which an event loop cannot watch.
"""

import asyncio
import os
import threading
from collections.abc import Callable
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
        self._loop = asyncio.get_running_loop()
        self._jobs: SimpleQueue[tuple[Callable[[], Any], asyncio.Future[Any]]] = SimpleQueue()
        threading.Thread(target=self._work, daemon=True).start()

    async def run(self, job: Callable[[], T]) -> T:
        done: asyncio.Future[T | Exception] = self._loop.create_future()
        self._jobs.put((job, done))
        outcome = await done
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _work(self) -> None:
        while True:
            job, done = self._jobs.get()
            try:
                outcome = job()
            except Exception as error:
                outcome = error
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(_settle, done, outcome)


def _settle(done: asyncio.Future[Any], outcome: Any) -> None:
    if not done.cancelled():
        done.set_result(outcome)
