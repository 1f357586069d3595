"""Caches in memory: a bounded one, and one for a value that is read from the store."""

import asyncio
import math
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from itertools import islice
from typing import Generic, TypeVar

from pratique.core.tasks import SingleFlight

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Cache(Generic[K, V]):
    """Holds each value until its own expiry, and drops the least recently used when full."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._entries: OrderedDict[K, tuple[V, float]] = OrderedDict()

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: K) -> V | None:
        value, expires_at = self._entries.get(key, (None, 0))
        if time.time() >= expires_at:
            self.discard(key)
            return None
        self._entries.move_to_end(key)
        return value

    def peek(self, key: K) -> V | None:
        """Do what `get` does, but change nothing, so that another thread may call it."""
        value, expires_at = self._entries.get(key, (None, 0))
        return value if time.time() < expires_at else None

    def put(self, key: K, value: V, expires_at: float = math.inf) -> None:
        self._entries[key] = (value, expires_at)
        self._entries.move_to_end(key)
        # Dropping two for each that is added keeps expired values from filling the cache.
        for oldest, (_, ends_at) in list(islice(self._entries.items(), 2)):
            if len(self._entries) > self._capacity or ends_at <= time.time():
                del self._entries[oldest]

    def discard(self, key: K) -> None:
        self._entries.pop(key, None)

    def clear(self) -> None:
        self._entries.clear()


FRESH_FOR = 0.25
"""A process trusts what it has read for this many seconds."""


class Recent(Generic[V]):
    """Holds the result of a read, and reads again when that is older than `FRESH_FOR`."""

    _value: V

    def __init__(self, read: Callable[[], Awaitable[V]]) -> None:
        self._read = read
        self._reading: SingleFlight[None, None] = SingleFlight()
        self._read_at = -math.inf

    async def value(self) -> V:
        """Return the value, or raise what the read raised. An older value is never used instead."""
        oldest = time.monotonic() - FRESH_FOR
        # The read that is under way may itself have begun too long ago.
        while self._read_at <= oldest:
            await self._reading.run(None, self._refresh)
        return self._value

    async def _refresh(self) -> None:
        began = time.monotonic()
        self._value = await self._read()
        self._read_at = began


async def until_seen_everywhere() -> None:
    """Wait until every process has stopped trusting what it read before now."""
    await asyncio.sleep(FRESH_FOR)
