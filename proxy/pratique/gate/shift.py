"""The time during which a gate is in service. An operation ends on the release that it began with."""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from pratique.core.refusals import Refusal, RefusalType


def until(deadline: float) -> asyncio.Timeout:
    """`deadline` is in seconds since the epoch."""
    return asyncio.timeout(None if math.isinf(deadline) else deadline - time.time())


class Shift:
    def __init__(self) -> None:
        self._working = 0
        self._idle = asyncio.Event()
        self._streams: set[asyncio.Timeout] = set()

    def __enter__(self) -> None:
        """Work that the shift waits for when it is drained."""
        self._working += 1

    def __exit__(self, *_: object) -> None:
        self._working -= 1
        if not self._working:
            self._idle.set()

    @asynccontextmanager
    async def streaming(self, deadline: float) -> AsyncIterator[None]:
        """Like `until`, for what also ends with the shift."""
        timeout = until(deadline)
        try:
            async with timeout:
                self._streams.add(timeout)
                yield
        except TimeoutError:
            raise Refusal(RefusalType.LAPSED, "The stream has ended. Open it again.", sent=True) from None
        finally:
            self._streams.discard(timeout)

    def end(self) -> None:
        for timeout in self._streams:
            if not timeout.expired():
                timeout.reschedule(0)

    async def drained(self) -> None:
        while self._working:
            self._idle.clear()
            await self._idle.wait()
