"""The limits step: how fast, and how many at once, for each caller, tenant and upstream."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from pratique.core.cache import Cache
from pratique.core.caller import Caller
from pratique.core.refusals import Refusal, RefusalType
from pratique.workspace.settings import Settings, Throttle

MAX_BUCKETS = 100_000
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

    def __init__(self) -> None:
        self.replicas = 1
        """Each of several replicas admits its share."""
        self._buckets: Cache[Hashable, tuple[float, float]] = Cache(MAX_BUCKETS)
        self._rooms: dict[Hashable, _Room] = {}

    def charge(self, limits: Iterable[_Limit]) -> None:
        """Take one from every bucket, or from none."""
        now = time.monotonic()
        levels = []
        for subject, key, throttle in limits:
            if throttle.rate is None:
                continue
            rate = throttle.rate.per_second / self.replicas
            most = max(1.0, (throttle.burst or throttle.rate.count) / self.replicas)
            level, then = self._buckets.get(key) or (most, now)
            level = min(most, level + (now - then) * rate)
            if level < 1:
                raise _limited(f"{subject} has made too many requests", (1 - level) / rate)
            levels.append((key, level - 1))
        for key, level in levels:
            self._buckets.put(key, (level, now))

    async def enter(self, limit: _Limit) -> None:
        subject, key, throttle = limit
        room = self._rooms.get(key) or self._rooms.setdefault(key, _Room())
        if room.inside < math.ceil((throttle.concurrency or 0) / self.replicas):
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


class Admission:
    """Holds an operation's places while it passes the gate and runs. The narrowest limit is met first."""

    def __init__(self, throttles: Throttles, settings: Settings, upstream: str, caller: Caller) -> None:
        self._throttles = throttles
        self._entered: list[Hashable] = []
        self._limits: list[_Limit] = [("This caller", caller.key, settings.limits.caller)]
        if caller.tenant is not None:
            self._limits.append(("This tenant", (caller.issuer, caller.tenant), settings.limits.tenant))
        self._limits.append((upstream, (upstream,), settings.upstreams[upstream].limits))

    def charge(self) -> None:
        self._throttles.charge(self._limits)

    async def enter(self) -> None:
        for limit in self._limits:
            if limit[2].concurrency:
                await self._throttles.enter(limit)
                self._entered.append(limit[1])

    def leave(self) -> None:
        while self._entered:
            self._throttles.leave(self._entered.pop())


def _limited(cause: str, seconds: float) -> Refusal:
    wait = math.ceil(seconds * 10) / 10
    return Refusal(RefusalType.RATE_LIMITED, f"{cause}. Try again in {wait:g} s.", retry_after=wait)
