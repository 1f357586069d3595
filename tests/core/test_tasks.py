import asyncio

import pytest

from pratique.core.refusals import Refusal, RefusalType
from pratique.core.tasks import SingleFlight, TaskSet, cancel, one_round


async def test_waiter_that_leaves_does_not_cancel_shared_work():
    shared = SingleFlight()
    started = asyncio.Queue()
    finish = asyncio.Event()

    async def work():
        started.put_nowait(None)
        await finish.wait()
        return "done"

    leaver, stayer = (asyncio.create_task(shared.run("key", work)) for _ in range(2))
    await started.get()
    await cancel(leaver)
    finish.set()

    assert await stayer == "done"
    assert started.empty()


async def test_failure_is_not_kept_for_the_next_request():
    shared = SingleFlight()
    with pytest.raises(TimeoutError):
        await shared.run("key", lambda: asyncio.wait_for(asyncio.Event().wait(), 0))
    assert await shared.run("key", lambda: asyncio.sleep(0, "fresh")) == "fresh"


async def test_background_logs_faults_and_ends_the_rest(caplog):
    async def fail():
        raise RuntimeError("broken")

    background = TaskSet()
    endless = background.start(asyncio.Event().wait())
    await asyncio.wait([background.start(fail())])
    await background.close()

    assert endless.cancelled()
    assert len(background) == 0
    assert "RuntimeError: broken" in caplog.text


def test_a_failed_round_ends_no_loop_and_only_a_fault_is_logged(caplog):
    for failure in (Refusal(RefusalType.STORE_UNAVAILABLE, "down"), KeyError("a fault")):
        with one_round():
            raise failure

    assert [each.exc_info[0] for each in caplog.records] == [KeyError]
