"""The limits step: how fast, and how many at once, for each caller, tenant and upstream."""

import asyncio
import math
import secrets
import time
from collections import deque
from collections.abc import Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from pratique.core.cache import Cache
from pratique.core.caller import Caller
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.tasks import Background
from pratique.effects.quotas import Quotas
from pratique.workspace.settings import Settings, Throttle

MAX_BUCKETS = 100_000
CALLER_CONCURRENCY = 1024
"""Where none is stated. It only keeps one caller from filling one process, so replicas don't share it."""
LISTS = Throttle.model_validate({"rate": "100/s", "burst": 1000})
"""For one caller's lists of one upstream. Hosts list by themselves, so that does not count against their calls."""

_Limit = tuple[str, Hashable, Throttle]
"""What is limited, in words and as a key, and to what."""


@dataclass
class _Room:
    inside: int = 0
    queue: deque[asyncio.Future[None]] = field(default_factory=deque)


class Throttles:
    """Outlasts releases, so that an edit resets no count."""

    def __init__(self, quotas: Quotas) -> None:
        self.quotas = quotas
        self._leaving = Background()
        self._buckets: Cache[Hashable, tuple[float, float]] = Cache(MAX_BUCKETS)
        self._rooms: dict[Hashable, _Room] = {}

    def charge(self, limits: Iterable[_Limit]) -> None:
        """Take one from every bucket, or from none."""
        now = time.monotonic()
        levels = []
        for subject, key, throttle in limits:
            if throttle.rate is None:
                continue
            rate = throttle.rate.per_second
            most = float(throttle.burst or throttle.rate.count)
            level, then = self._buckets.get(key) or (most, now)
            level = min(most, level + (now - then) * rate)
            if level < 1:
                raise _limited(f"{subject} has made too many requests", (1 - level) / rate)
            levels.append((key, level - 1))
        for key, level in levels:
            self._buckets.put(key, (level, now))

    async def enter(self, limit: _Limit, most: int) -> None:
        subject, key, throttle = limit
        room = self._rooms.get(key) or self._rooms.setdefault(key, _Room())
        if room.inside < most:
            room.inside += 1
            return
        if len(room.queue) >= throttle.queue:
            raise _limited(f"{subject} has too many calls running", 1)
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        room.queue.append(turn)
        try:
            await asyncio.wait([turn], timeout=None if math.isinf(throttle.queue_wait) else throttle.queue_wait)
            if not turn.done():
                raise _limited(f"{subject} has too many calls running", 1)
        except BaseException:
            if turn.done():
                self.leave(key)
            with suppress(ValueError):
                room.queue.remove(turn)
            raise

    def leave(self, key: Hashable) -> None:
        room = self._rooms[key]
        if room.queue:
            room.queue.popleft().set_result(None)
            return
        room.inside -= 1
        if not room.inside:
            del self._rooms[key]

    def leave_shared(self, key: str, holder: str) -> None:
        async def leave() -> None:
            for pause in (0, 1, 5, 30):
                await asyncio.sleep(pause)
                with suppress(Refusal):
                    await self.quotas.leave(key, holder)
                    return

        self._leaving.start(leave())

    async def close(self) -> None:
        await self._leaving.close()


class Admission:
    """Holds an operation's places while it passes the gate and runs. The narrowest limit is met first."""

    def __init__(self, throttles: Throttles, settings: Settings, upstream: str, caller: Caller) -> None:
        self._throttles = throttles
        self._entered: list[Hashable] = []
        self._is_shared = settings.store.url is not None
        self._shared_places: list[tuple[str, str]] = []
        self._limits: list[_Limit] = [("This caller", caller.key, settings.limits.caller)]
        if caller.tenant is not None:
            self._limits.append(("This tenant", (caller.issuer, caller.tenant), settings.limits.tenant))
        self._limits.append((upstream, (upstream,), settings.upstreams[upstream].limits))

    async def charge(self) -> None:
        """This process counts first, so that a flood does not reach the store."""
        if not (rated := [limit for limit in self._limits if limit[2].rate]):
            return
        self._throttles.charge(rated)
        if self._is_shared:
            buckets = [
                (repr(key), each.rate.per_second, each.burst or each.rate.count) for _, key, each in rated if each.rate
            ]
            if empty := await self._throttles.quotas.charge(buckets):
                raise _limited(f"{rated[empty[0]][0]} has made too many requests", empty[1])

    async def enter(self, deadline: float) -> None:
        for limit, default in zip(self._limits, (CALLER_CONCURRENCY, None, None), strict=False):
            _, key, throttle = limit
            if most := throttle.concurrency or default:
                give_up_at = time.monotonic() + throttle.queue_wait
                await self._throttles.enter(limit, most)
                self._entered.append(key)
                if self._is_shared and throttle.concurrency:
                    await self._enter_shared(limit, give_up_at, deadline)

    def leave(self) -> None:
        while self._entered:
            self._throttles.leave(self._entered.pop())
        while self._shared_places:
            self._throttles.leave_shared(*self._shared_places.pop())

    async def _enter_shared(self, limit: _Limit, give_up_at: float, deadline: float) -> None:
        subject, key, throttle = limit
        place = repr(key), secrets.token_hex(8)
        self._shared_places.append(place)
        while not await self._throttles.quotas.enter(*place, throttle.concurrency or 0, min(deadline, 1e11)):
            if not throttle.queue or time.monotonic() >= give_up_at:
                raise _limited(f"{subject} has too many calls running", 1)
            await asyncio.sleep(0.1)


def _limited(cause: str, seconds: float) -> Refusal:
    wait = math.ceil(seconds * 10) / 10
    return Refusal(RefusalType.RATE_LIMITED, f"{cause}. Try again in {wait:g} s.", retry_after=wait)
