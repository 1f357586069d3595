"""Decisions that are asked for in the same turn of the event loop go to OPA in one query.

Most of a query's cost is HTTP and set-up, which they then share. Each is still evaluated by itself, and none waits
for others to arrive.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import TypeAlias

from pratique.core.refusals import Refusal
from pratique.core.strictjson import Object
from pratique.core.tasks import Background

MAX_BATCH = 32
MAX_SHARED_INPUT = 16 << 10
"""A larger input goes alone, so that small ones don't wait for it."""
PATIENCE = 0.25
"""Seconds after which a batch is taken to hold a slow decision."""

Decide: TypeAlias = Callable[[list[bytes], float], Awaitable[list[Object]]]
"""Given input documents and a timeout, returns an answer for each, or raises `Refusal`."""
_Waiter: TypeAlias = tuple[bytes, asyncio.Future[Object | None]]


class Batches:
    def __init__(self, decide: Decide, timeout: float) -> None:
        self._decide = decide
        self._timeout = timeout
        self._waiting: list[_Waiter] = []
        self._background = Background()

    async def answer(self, document: bytes) -> Object:
        answer = await self._shared_answer(document) if len(document) <= MAX_SHARED_INPUT else None
        if answer is None:
            [answer] = await self._decide([document], self._timeout)
        return answer

    async def close(self) -> None:
        await self._background.wait()

    def _shared_answer(self, document: bytes) -> asyncio.Future[Object | None]:
        """None tells the caller to ask alone: it has no company, or somebody in its batch failed."""
        loop = asyncio.get_running_loop()
        future: asyncio.Future[Object | None] = loop.create_future()
        if not self._waiting:
            loop.call_soon(self._flush)
        self._waiting.append((document, future))
        return future

    def _flush(self) -> None:
        waiting, self._waiting = self._waiting, []
        if len(waiting) == 1:
            _settle(waiting, [None])
            return
        for start in range(0, len(waiting), MAX_BATCH):
            self._background.start(self._send(waiting[start : start + MAX_BATCH]))

    async def _send(self, batch: list[_Waiter]) -> None:
        answers: Sequence[Object | None] = [None] * len(batch)
        try:
            with suppress(Refusal):
                answers = await self._decide([document for document, _ in batch], min(PATIENCE, self._timeout))
        finally:
            _settle(batch, answers)


def _settle(batch: list[_Waiter], answers: Sequence[Object | None]) -> None:
    for (_, future), answer in zip(batch, answers, strict=True):
        if not future.done():
            future.set_result(answer)
