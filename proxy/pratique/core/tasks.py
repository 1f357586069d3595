"""Manages asynchronous work that is shared between requests, or outlives them."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Coroutine, Hashable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any, Generic, Protocol, TypeVar
from weakref import WeakValueDictionary

from pratique.core.refusals import Refusal

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Closable(Protocol):
    async def close(self) -> None: ...


C = TypeVar("C", bound=Closable)

LARGE = 1 << 18
"""From this many bytes, one pass over a message takes longer than a whole small call."""
PAUSE_PER_BYTE = 2e-9
"""The pause before a pass over a large message lasts about as long as the quickest pass."""
GRACE = 5.0

log = logging.getLogger(__name__)


class SingleFlight(Generic[K, V]):
    """Lets concurrent requests for one key share one task.

    A waiter that is cancelled leaves the task running.
    """

    def __init__(self) -> None:
        self._running: dict[K, asyncio.Task[V]] = {}

    async def run(self, key: K, work: Callable[[], Coroutine[Any, Any, V]]) -> V:
        task = self._running.get(key)
        if task is None or task.done():
            task = self._running[key] = asyncio.create_task(work())
            task.add_done_callback(lambda done: self._forget(key, done))
        return await asyncio.shield(task)

    async def close(self) -> None:
        await cancel(*self._running.values())

    def _forget(self, key: K, task: asyncio.Task[V]) -> None:
        if self._running.get(key) is task:
            del self._running[key]
        if not task.cancelled():
            task.exception()  # Its waiters have been told, or are gone.


class Turns:
    """Gives each owner a semaphore, which is forgotten when nobody holds or awaits it."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._in_use = WeakValueDictionary[str, asyncio.Semaphore]()

    def of(self, owner: str | None) -> asyncio.Semaphore:
        """With no owner, the semaphore is a new one, so there is no wait."""
        new = asyncio.Semaphore(self._most)
        return self._in_use.setdefault(owner, new) if owner else new


class TaskSet:
    """Owns tasks that nobody awaits, logs their faults, and ends them on `close`."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def __len__(self) -> int:
        return len(self._tasks)

    def start(self, work: Coroutine[Any, Any, V]) -> asyncio.Task[V]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._finish)
        return task

    async def wait(self, timeout: float | None = None) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=timeout)

    async def close(self) -> None:
        await cancel(*self._tasks)

    def _finish(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and task.exception():
            log.error("background work failed", exc_info=task.exception())


@contextmanager
def one_round() -> Iterator[None]:
    """Let repeated work go on after a round has failed. Any failure but a refusal is logged."""
    try:
        yield
    except Refusal:
        pass
    except Exception:
        log.exception("a round of background work failed")


async def give_way(size: int) -> None:
    """Let other calls run before a step that takes all of a large message at once."""
    if size > LARGE:
        await asyncio.sleep(size * PAUSE_PER_BYTE)


async def one_pass(size: int, work: Callable[[], V]) -> V:
    """Run a pass over a message.

    For a large one it runs on a thread, so it may change nothing that other calls use.
    """
    if size <= LARGE:
        return work()
    await give_way(size)
    return await asyncio.to_thread(work)


async def with_grace(work: Coroutine[Any, Any, V]) -> V:
    """Await `work`. If this is cancelled, `work` first gets a few seconds to end."""
    task = asyncio.create_task(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        with suppress(Exception):
            await asyncio.wait_for(task, GRACE)
        raise


async def cancel(*tasks: asyncio.Task[Any]) -> None:
    """Cancel the tasks, other than the one that asks, and wait until they have ended."""
    others = [task for task in tasks if task is not asyncio.current_task()]
    for task in others:
        task.cancel()
    await asyncio.gather(*others, return_exceptions=True)


@asynccontextmanager
async def closing(part: C) -> AsyncIterator[C]:
    try:
        yield part
    finally:
        await part.close()
