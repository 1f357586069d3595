"""Parts that several releases share, such as a child process or OPA."""

import asyncio
from collections import Counter
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from typing import Any, TypeVar, cast

from pratique.core.tasks import TaskSet

T = TypeVar("T")


class SharedParts:
    """Each part is kept under a key that says everything it was built from."""

    def __init__(self) -> None:
        self.parts: dict[Hashable, Any] = {}
        self._users: Counter[Hashable] = Counter()
        self._closing = TaskSet()

    def use(self, uses: ExitStack, key: Hashable, build: Callable[[], T]) -> T:
        """Return a part, building it if need be. It is closed when its last `uses` has been."""
        if key not in self.parts:
            self.parts[key] = build()
        self._users[key] += 1
        uses.callback(self._give_up, key)
        return cast(T, self.parts[key])

    async def close(self) -> None:
        closing = [part.close() for part in self.parts.values() if hasattr(part, "close")]
        await asyncio.gather(*closing, self._closing.wait())

    def _give_up(self, key: Hashable) -> None:
        self._users[key] -= 1
        if not self._users[key]:
            del self._users[key]
            if hasattr(part := self.parts.pop(key), "close"):
                self._closing.start(part.close())
