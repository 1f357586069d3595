"""A limit on concurrency holds when it is edited, and when the store fails."""

import asyncio
import math
from contextlib import ExitStack

from pratique.core import backoff
from pratique.limits.throttles import Limit, Throttles
from pratique.store.store import unavailable
from pratique.workspace.settings import ThrottleSettings
from tests.harness.waiting import eventually


def at_most(calls):
    return [Limit("It", "key", ThrottleSettings(concurrency=calls, queue=100))]


async def test_a_lowered_limit_holds_for_the_calls_that_queue():
    throttles, running = Throttles(None, "writer", is_shared=False), ExitStack()
    for _ in range(5):
        await throttles.take_slots(running, at_most(5), math.inf)
    queued = [
        asyncio.create_task(throttles.take_slots(ExitStack(), at_most(1), math.inf))
        for _ in range(5)
    ]
    await asyncio.sleep(0)

    running.close()

    admitted, waiting = await asyncio.wait(queued, timeout=0.05)
    assert len(admitted) == 1
    for task in waiting:
        task.cancel()


async def test_a_shared_slot_is_given_back_after_a_long_outage(proxy, monkeypatch):
    services = await proxy.services()
    await services.ledger.announce({})
    throttles, failures = Throttles(services.store, services.ledger.writer_id, is_shared=True), []
    monkeypatch.setattr(backoff, "LONGEST", 0.001)
    write = services.store.write

    async def fail_ten_times(*arguments):
        if len(failures) < 10:
            failures.append(arguments)
            raise unavailable("it is down")
        return await write(*arguments)

    with ExitStack() as running:
        await throttles.take_slots(running, at_most(1), math.inf)
        monkeypatch.setattr(services.store, "write", fail_ten_times)
    await eventually(lambda: len(failures) == 10)

    async with asyncio.timeout(10):
        await throttles.take_slots(ExitStack(), at_most(1), math.inf)
