"""Sends the questions that are asked in one turn of the event loop as a single query.

Most of the cost of a query to OPA or to the store is the round trip, which the questions then
share. No question waits for others to arrive, and no answer is reused.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Generic, TypeAlias, TypeVar

from pratique.core.refusals import Refusal
from pratique.core.tasks import TaskSet

Q = TypeVar("Q")
A = TypeVar("A")
_Waiter: TypeAlias = tuple[Q, asyncio.Future[A | None]]

MAX_BATCH = 32


class Batches(Generic[Q, A]):
    def __init__(self, answer_each: Callable[[list[Q]], Awaitable[Sequence[A]]]) -> None:
        self._answer_each = answer_each
        self._waiting: list[_Waiter[Q, A]] = []
        self._background = TaskSet()

    async def answer(self, question: Q, *, is_small: bool) -> A:
        """Return the answer. A large question is sent alone, so that it delays no small one."""
        answer = await self.shared_answer(question) if is_small else None
        if answer is None:
            [answer] = await self._answer_each([question])
        return answer

    async def close(self) -> None:
        await self._background.wait()

    def shared_answer(self, question: Q) -> asyncio.Future[A | None]:
        """Join the next batch. None means to ask alone: no other joined, or it was refused."""
        loop = asyncio.get_running_loop()
        future: asyncio.Future[A | None] = loop.create_future()
        if not self._waiting:
            loop.call_soon(self._flush)
        self._waiting.append((question, future))
        return future

    def _flush(self) -> None:
        waiting, self._waiting = self._waiting, []
        for start in range(0, len(waiting), MAX_BATCH):
            batch = waiting[start : start + MAX_BATCH]
            if len(batch) == 1:
                _settle(batch, [None])
            else:
                self._background.start(self._send(batch))

    async def _send(self, batch: list[_Waiter[Q, A]]) -> None:
        answers: Sequence[A | None] = [None] * len(batch)
        try:
            with suppress(Refusal):
                answers = await self._answer_each([question for question, _ in batch])
        finally:
            _settle(batch, answers)


def _settle(batch: list[_Waiter[Q, A]], answers: Sequence[A | None]) -> None:
    for (_, future), answer in zip(batch, answers, strict=True):
        if not future.done():
            future.set_result(answer)
