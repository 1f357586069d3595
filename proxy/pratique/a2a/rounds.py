"""Work that waits in the store until it is due. Any process that serves agents may take it."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, Generic, TypeVar

from pratique.core.refusals import Refusal
from pratique.core.tasks import Background
from pratique.gate.gates import Gates

T = TypeVar("T")

LOOK_EVERY = 1.0
AT_ONCE = 32


class Rounds(Generic[T]):
    """`take` gives at most so many things that are due. Work that the store refuses is taken again later."""

    def __init__(
        self,
        current: Callable[[], Gates],
        take: Callable[[int], Awaitable[list[T]]],
        work: Callable[[T], Coroutine[Any, Any, None]],
    ) -> None:
        self._current = current
        self._take = take
        self._work = work
        self._woken = asyncio.Event()
        self._working = Background()

    def wake(self) -> None:
        self._woken.set()

    async def run(self) -> None:
        try:
            while True:
                self._woken.clear()
                with suppress(Refusal):
                    for due in await self._take(AT_ONCE - len(self._working)) if self._current().agents else ():
                        self._working.start(self._one(due)).add_done_callback(lambda _: self.wake())
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._woken.wait(), LOOK_EVERY)
        finally:
            await self._working.close()

    async def _one(self, due: T) -> None:
        with suppress(Refusal):
            await self._work(due)
