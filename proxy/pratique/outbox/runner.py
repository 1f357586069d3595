"""Runs jobs that wait in the store until they are due. Any process may take any job."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Generic, TypeVar

from pratique.core.refusals import Refusal
from pratique.core.tasks import TaskSet, one_round
from pratique.net.http import Fetched, retry_after
from pratique.store.store import Store
from pratique.store.transactions import Transaction

Job = TypeVar("Job")

POLL_INTERVAL = 1.0
MAX_RUNNING = 32
LEASE = 30
"""Seconds for which a delivery belongs to the process that took it."""
RETRY_DELAYS = (1, 2, 5, 15, 60, 300, 900, 3600)
"""Seconds to wait after each failure in a row. After one more failure, a delivery is dropped."""
LONGEST_PAUSE = 3600
"""The most seconds for which a `Retry-After` is honoured."""


def next_attempt(failures: int) -> float | None:
    """Return when to retry a delivery that has failed this often in a row, or None to give up."""
    return time.time() + RETRY_DELAYS[failures - 1] if failures <= len(RETRY_DELAYS) else None


def requested_pause(answer: Fetched) -> float:
    """Return the seconds in a receiver's `Retry-After`, or 0 if it names none."""
    return min(retry_after(answer.headers) or 0, LONGEST_PAUSE)


class JobRunner(Generic[Job]):
    """Polls the store for one kind of job, while `is_needed` says that there can be any.

    `due` lists up to a given number of jobs. In the same transaction, `claim` postpones each one,
    so that no other process takes it. `work` then runs the job and records the result. If `work`
    is refused or its process dies, the job becomes due again by itself.
    """

    def __init__(
        self,
        store: Store,
        due: Callable[[Transaction, int], list[Job]],
        claim: Callable[[Transaction, Job], None],
        work: Callable[[Job], Awaitable[None]],
        is_needed: Callable[[], bool] = lambda: True,
    ) -> None:
        self._store = store
        self._due = due
        self._claim = claim
        self._work = work
        self._is_needed = is_needed
        self._woken = asyncio.Event()
        self._running = TaskSet()

    def wake(self) -> None:
        """Look for jobs now, without waiting for the next poll."""
        self._woken.set()

    async def run(self) -> None:
        try:
            while True:
                self._woken.clear()
                await self._start_due()
                with suppress(TimeoutError):
                    async with asyncio.timeout(POLL_INTERVAL):
                        await self._woken.wait()
        finally:
            await self._running.close()

    async def drain(self, timeout: float) -> None:
        """Start the jobs that are due, and give all running jobs `timeout` seconds to end."""
        await self._start_due()
        await self._running.wait(timeout)

    async def _start_due(self) -> None:
        room = MAX_RUNNING - len(self._running)

        def take(tx: Transaction) -> list[Job]:
            jobs = self._due(tx, room)
            for job in jobs:
                self._claim(tx, job)
            return jobs

        with one_round():
            # Reading first means that an idle process never takes the write lock.
            if room > 0 and self._is_needed() and await self._store.read(self._any_due):
                for job in await self._store.write(take):
                    self._running.start(self._run_one(job)).add_done_callback(lambda _: self.wake())

    def _any_due(self, tx: Transaction) -> bool:
        return bool(self._due(tx, 1))

    async def _run_one(self, job: Job) -> None:
        with suppress(Refusal):
            await self._work(job)
