"""How fast operations may come, and how many may run, stream or wait at once."""

import asyncio
import math
import secrets
import time
from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from pratique.core.backoff import Backoff
from pratique.core.cache import Cache
from pratique.core.caller import Caller
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.tasks import TaskSet
from pratique.store import quotas
from pratique.store.store import Store
from pratique.workspace.settings import ThrottleSettings

MAX_BUCKETS = 100_000

# These keep one caller from filling one process, so replicas don't share them.
CALLER_CONCURRENCY = 1024
"""The calls that a caller may have running, where the settings state no number."""
CALLER_STREAMS = 4096
CALLER_WAITERS = 256
"""The calls that a caller may have waiting for an approval, a sign-in or an earlier call."""
ALL_WAITERS = 10_000
LISTS = ThrottleSettings.model_validate({"rate": "100/s", "burst": 1000})
"""The rate of one caller's lists of one upstream. Hosts list by themselves, so no call counts."""
LARGE_RATE = 20 << 20
"""One caller's large requests are taken up at this many bytes a second."""
LARGE_WAIT = 10


class Limit(NamedTuple):
    subject: str
    """What is limited, in words that begin a refusal."""
    key: Hashable
    settings: ThrottleSettings
    default_concurrency: int | None = None


@dataclass
class _Semaphore:
    taken: int = 0
    most: int = 0
    """The limit that the newest call came with, since an edit may change it."""
    queue: deque[asyncio.Future[None]] = field(default_factory=deque)


class Throttles:
    """The counts of one process. They outlast releases, so that an edit resets none."""

    def __init__(self, store: Store, writer: str, is_shared: bool) -> None:
        """`writer` names this process, whose shared slots come free when its lease ends.

        With `is_shared`, other processes serve too, so the limits that are set count in the store.
        """
        self._is_shared = is_shared
        self._store = store
        self._writer = writer
        self._leaving = TaskSet()
        self._buckets: Cache[Hashable, tuple[float, float]] = Cache(MAX_BUCKETS)
        self._next_large: Cache[str, float] = Cache(MAX_BUCKETS)
        self._semaphores: dict[Hashable, _Semaphore] = defaultdict(_Semaphore)
        self._counts: Counter[tuple[str, str]] = Counter()

    async def charge(self, limits: Iterable[Limit]) -> None:
        """Take one from each rate. This process counts first, to keep floods from the store."""
        rated = [(limit, limit.settings.rate) for limit in limits if limit.settings.rate]
        if not rated:
            return
        self._charge_here(limit for limit, _ in rated)
        if self._is_shared:
            buckets = [
                (repr(limit.key), rate.per_second, limit.settings.burst or rate.count)
                for limit, rate in rated
            ]
            if empty := await self._store.write(lambda tx: quotas.charge(tx, buckets)):
                index, seconds = empty
                raise _limited(f"{rated[index][0].subject} has made too many requests", seconds)

    async def pace(self, caller: Caller, size: int) -> None:
        """Wait for a large request's turn. One caller's are kept apart, so others get between."""
        now = time.time()
        turn = self._next_large.get(caller.key) or now
        if turn > now + LARGE_WAIT:
            raise _limited("This caller has sent too many large requests", LARGE_WAIT)
        self._next_large.put(caller.key, turn + size / LARGE_RATE, turn + size / LARGE_RATE)
        await asyncio.sleep(turn - now)

    def charge_list(self, caller: Caller, upstream: str) -> None:
        self._charge_here([Limit("This caller", (caller.key, upstream, "lists"), LISTS)])

    async def take_slots(self, held: ExitStack, limits: Iterable[Limit], deadline: float) -> None:
        """Take a slot under each limit. Closing `held` gives back those that were taken."""
        for limit in limits:
            settings = limit.settings
            if not (most := settings.concurrency or limit.default_concurrency):
                continue
            give_up_at = time.monotonic() + settings.queue_wait
            await self._enter(limit, most)
            held.callback(self._leave, limit.key)
            if self._is_shared and settings.concurrency:
                slot = repr(limit.key), secrets.token_hex(8)
                held.callback(self._leave_shared, *slot, deadline)
                take = partial(quotas.take_slot, *slot, self._writer, most, min(deadline, 1e11))
                while not await self._store.write(take):
                    if not settings.queue or time.monotonic() >= give_up_at:
                        raise _too_many_running(limit)
                    await asyncio.sleep(0.1)

    @contextmanager
    def stream_slot(self, caller: Caller) -> Iterator[None]:
        with self._counted(("streams", caller.key)) as count:
            if count > CALLER_STREAMS:
                raise _limited(f"This caller has {CALLER_STREAMS} streams open", 5)
            yield

    @contextmanager
    def waiter_slot(self, caller: Caller) -> Iterator[bool]:
        """Count a waiting call, and yield whether there is room for it."""
        with self._counted(("waiters", caller.key)) as own, self._counted(("waiters", "")) as total:
            yield own <= CALLER_WAITERS and total <= ALL_WAITERS

    @contextmanager
    def _counted(self, key: tuple[str, str]) -> Iterator[int]:
        self._counts[key] += 1
        try:
            yield self._counts[key]
        finally:
            self._counts[key] -= 1
            if not self._counts[key]:
                del self._counts[key]

    async def _enter(self, limit: Limit, most: int) -> None:
        """Take one of `most` slots, waiting in the limit's queue if they are all taken."""
        semaphore = self._semaphores[limit.key]
        semaphore.most = most
        if semaphore.taken < most:
            semaphore.taken += 1
            return
        if len(semaphore.queue) >= limit.settings.queue:
            raise _too_many_running(limit)
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        semaphore.queue.append(turn)
        try:
            longest = limit.settings.queue_wait
            await asyncio.wait([turn], timeout=None if math.isinf(longest) else longest)
            if not turn.done():
                raise _too_many_running(limit)
        except BaseException:
            if turn.done():
                self._leave(limit.key)
            with suppress(ValueError):
                semaphore.queue.remove(turn)
            raise

    def _leave(self, key: Hashable) -> None:
        semaphore = self._semaphores[key]
        if semaphore.queue and semaphore.taken <= semaphore.most:
            semaphore.queue.popleft().set_result(None)
            return
        semaphore.taken -= 1
        if not semaphore.taken:
            del self._semaphores[key]

    def _leave_shared(self, key: str, holder: str, deadline: float) -> None:
        """Give a slot back to the store in the background. At its deadline it is free anyway."""

        async def leave() -> None:
            backoff = Backoff()
            while time.time() < deadline:
                with suppress(Refusal):
                    await self._store.write(lambda tx: quotas.free_slot(tx, key, holder))
                    return
                backoff.fail()
                await asyncio.sleep(backoff.remaining)

        self._leaving.start(leave())

    async def close(self) -> None:
        await self._leaving.close()

    def _charge_here(self, limits: Iterable[Limit]) -> None:
        """Take one from every token bucket, or from none."""
        now = time.monotonic()
        levels = []
        for subject, key, settings, _ in limits:
            assert settings.rate
            most, per_second = settings.burst or settings.rate.count, settings.rate.per_second
            level, then = self._buckets.get(key) or (most, now)
            level = min(most, level + (now - then) * per_second)
            if level < 1:
                raise _limited(f"{subject} has made too many requests", (1 - level) / per_second)
            levels.append((key, level - 1))
        for key, level in levels:
            self._buckets.put(key, (level, now))


def _too_many_running(limit: Limit) -> Refusal:
    return _limited(f"{limit.subject} has too many calls running", 1)


def _limited(cause: str, seconds: float) -> Refusal:
    wait = math.ceil(seconds * 10) / 10
    return Refusal(RefusalType.RATE_LIMITED, f"{cause}. Try again in {wait:g} s.", retry_after=wait)
