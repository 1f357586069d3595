"""Keeps a stream that never pauses from holding up every other call, or from filling the log."""

import asyncio
import time
from collections.abc import Callable

SLICE = 0.0005
"""A reader may keep the event loop for this many seconds, and then pauses for twice as long."""
LOG_PERIOD = 10
MAX_LOGGED = 1 << 18
"""The most characters of one program's output that are logged in each period."""
_LINE_PREFIX = 60


class Pace:
    """Notices that its reader has gone on for a while without letting the event loop turn."""

    def __init__(self) -> None:
        self._began: float | None = None

    async def keep(self) -> None:
        if self._began is None:
            self._began = time.perf_counter()
            asyncio.get_running_loop().call_soon(self._note_turn)
        elif time.perf_counter() - self._began > SLICE:
            await asyncio.sleep(2 * SLICE)

    def _note_turn(self) -> None:
        self._began = None


class LimitedLog:
    """Passes lines on until there are too many, and then says that the rest are left out."""

    def __init__(self, log: Callable[[str], None]) -> None:
        self._log = log
        self._period_ends = 0.0
        self._left = 0

    def has_room(self) -> bool:
        if (now := time.monotonic()) >= self._period_ends:
            self._period_ends, self._left = now + LOG_PERIOD, MAX_LOGGED
        return self._left > 0

    def __call__(self, line: str) -> None:
        if self.has_room():
            self._log(line)
            self._left -= len(line) + _LINE_PREFIX
            if self._left <= 0:
                self._log(f"(It prints too much. Up to {LOG_PERIOD} s of its output are left out.)")
