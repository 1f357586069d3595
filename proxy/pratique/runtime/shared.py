"""Parts that several live releases can share. Each is closed when the last release that holds it has drained."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from contextlib import asynccontextmanager
from typing import Any, TypeVar, cast

from pratique.core.tasks import Background, Closable

C = TypeVar("C", bound=Closable)


class SharedParts:
    def __init__(self) -> None:
        self.parts: dict[Hashable, Any] = {}
        self.holders: Counter[Hashable] = Counter()
        self._closing = Background()

    @asynccontextmanager
    async def holding(self) -> AsyncIterator["Holding"]:
        """The holding outlasts the block, unless that fails."""
        holding = Holding(self)
        try:
            yield holding
        except BaseException:
            holding.release()
            raise

    def let_go(self, key: Hashable) -> None:
        self.holders[key] -= 1
        if not self.holders[key]:
            del self.holders[key]
            self._closing.start(self.parts.pop(key).close())

    async def close(self) -> None:
        await asyncio.gather(*(part.close() for part in self.parts.values()), self._closing.wait())


class Holding:
    """What one release holds. A key says everything that the part was built from."""

    def __init__(self, shared: SharedParts) -> None:
        self._shared = shared
        self._keys: list[Hashable] = []

    def make(self, key: Hashable, build: Callable[[], C]) -> C:
        if key not in self._shared.parts:
            self._shared.parts[key] = build()
        self._shared.holders[key] += 1
        self._keys.append(key)
        return cast(C, self._shared.parts[key])

    async def open(self, key: Hashable, build: Callable[[], Awaitable[C]]) -> C:
        part = self._shared.parts.get(key) or await build()
        return self.make(key, lambda: cast(C, part))

    def release(self) -> None:
        while self._keys:
            self._shared.let_go(self._keys.pop())
