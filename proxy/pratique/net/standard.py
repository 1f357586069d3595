"""This process's standard input and output. Threads serve them, because they may be files, which no loop can watch."""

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
    """Takes both for itself. Whatever else prints from now on goes to stderr."""

    def __init__(self) -> None:
        self._input = os.fdopen(os.dup(0), "rb")
        self._output = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)
        self._reader = _Worker()
        self._writer = _Worker()

    async def read(self, limit: int) -> bytes:
        """The next line, or nothing at the end. A longer line is dropped whole: `TooLarge`."""
        return await self._reader.run(lambda: self._read(limit))

    async def write(self, data: bytes) -> None:
        """If the reader has gone, the input will end too."""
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
    """Unlike an executor's thread, this one can be left blocked when the process ends."""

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
