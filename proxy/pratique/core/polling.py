"""Waiting for a change in the store, which another process may make."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress

from pratique.core.refusals import Refusal

INTERVAL = 0.1


class Poller:
    """Serves any number of waiters with one query in each interval."""

    def __init__(self, unchanged: Callable[[list[str]], Awaitable[Collection[str]]]) -> None:
        """`unchanged` is given the ids that are waited for, and returns those that still are."""
        self._unchanged = unchanged
        self._waiters: dict[asyncio.Future[None], str] = {}
        self._polling: asyncio.Task[None] | None = None

    async def wait(self, id: str, timeout: float | None = None) -> None:
        """Return when the thing has changed, the store has failed, or the time is over."""
        changed = asyncio.get_running_loop().create_future()
        self._waiters[changed] = id
        if self._polling is None or self._polling.done():
            self._polling = asyncio.create_task(self._poll())
        try:
            await asyncio.wait([changed], timeout=timeout)
        finally:
            self._waiters.pop(changed, None)

    async def _poll(self) -> None:
        while waiters := dict(self._waiters):
            unchanged: Collection[str] = ()
            with suppress(Refusal):
                unchanged = await self._unchanged(list(set(waiters.values())))
            for changed, id in waiters.items():
                if id not in unchanged and changed in self._waiters:
                    del self._waiters[changed]
                    changed.set_result(None)
            await asyncio.sleep(INTERVAL)
