"""Promise 8, between callers: one caller's or one upstream's excess costs only themselves."""

import asyncio
import logging
from collections import Counter, defaultdict

import pytest

from benchmarks.stage import STUB
from pratique.limits import throttles
from pratique.mcp.upstream import stdio
from pratique.net.sse import read_events
from pratique.policy import engine
from pratique.policy.managed import ManagedServer
from tests.harness.waiting import eventually

SESSION = "2025-11-25"


async def host_of(proxy, subject):
    return await proxy.host("calendar", SESSION, token=await proxy.token("calendar", subject))


@pytest.mark.parametrize("is_busy", [False, pytest.param(True, marks=pytest.mark.slow)])
async def test_one_caller_cannot_take_every_connection(proxy, provider, calendar, is_busy):
    await proxy.change("calendar", max_connections=6)
    await proxy.approve("calendar")
    await proxy.trust(provider)
    bob = await host_of(proxy, "bob")
    assert (await bob.call("echo", text="x")).text == "x"

    mallory = await proxy.token("calendar", "mallory")
    for number in range(8):
        host = await proxy.host("calendar", SESSION, token=mallory, initialize=False)
        refusal = (await host.initialize()).refusal
        assert refusal == ("rate-limited" if is_busy and number >= 4 else None)
        if is_busy and not refusal:
            host.start(host.call("wait"))
            await eventually(lambda n=number: len(calendar.blocked) > n)

    carol = await host_of(proxy, "carol")
    # A result after a lost connection would have a notice.
    assert [(await each.call("echo", text="x")).text for each in (carol, bob)] == ["x", "x"]


@pytest.mark.slow
async def test_a_stopped_child_is_replaced_and_pauses_no_other_session(proxy, monkeypatch):
    monkeypatch.setattr(stdio, "PING_TIMEOUT", 1)
    monkeypatch.setattr(stdio, "MAX_UNREAD", 1 << 20)
    breaker = {"failures": 1, "pause": "1s"}
    await proxy.add("stub", command=[*STUB, "stdio"], deadline="3s", breaker=breaker, approve=True)
    healthy, stopped = [await proxy.host("stub", SESSION) for _ in range(2)]
    assert (await healthy.call("read", text="x")).text == "x"

    first = stopped.start(stopped.call("read", text="", fault="stop"))
    await asyncio.sleep(0.5)
    later = await asyncio.gather(*(stopped.call("read", text="x" * 600_000) for _ in range(4)))

    assert (await first).refusal == "deadline-exceeded"
    assert "rate-limited" in [each.refusal for each in later]
    assert (await healthy.call("read", text="x")).text == "x"

    async def answers():
        return (await stopped.call("read", text="x")).refusal is None

    await eventually(answers)


@pytest.mark.slow
async def test_a_child_that_only_left_a_cancelled_call_unanswered_is_kept(
    proxy, start_upstream, monkeypatch, era
):
    monkeypatch.setattr(stdio, "PING_TIMEOUT", 1)
    await proxy.add("calendar", await start_upstream("stdio"), deadline="2s", approve=True)
    host = await proxy.host("calendar", era)
    assert (await host.call("wait")).refusal
    await asyncio.sleep(2.5)
    assert (await host.call("echo", text="x")).text == "x"


@pytest.mark.slow
async def test_a_flood_on_stderr_is_cut_short_in_the_log(proxy, caplog):
    caplog.set_level(logging.INFO)
    await proxy.add("stub", command=[*STUB, "stdio"], approve=True)
    assert (await proxy.call("stub", "read", text="x", fault="flood")).text == "x"
    assert "prints too much" in caplog.text
    assert 1000 < caplog.text.count("Still working") < 20_000


async def test_other_tasks_run_during_a_flood_of_comments():
    async def chunks():
        yield b":\n" * 20_000 + b"data: last\n\n"

    has_run = asyncio.Event()
    asyncio.get_running_loop().call_soon(has_run.set)
    assert [each.data async for each in read_events(chunks(), 100)] == [b"last"]
    assert has_run.is_set()


async def test_one_callers_slow_decisions_leave_opa_to_others(
    proxy, provider, calendar, monkeypatch
):
    await proxy.policy('deny contains "never" if input.arguments.text == "unused"')
    await proxy.approve("calendar")
    await proxy.trust(provider)
    mallory, bob = [
        await proxy.host("calendar", token=await proxy.token("calendar", each))
        for each in ("mallory", "bob")
    ]
    ask, running, go = ManagedServer.ask, [], asyncio.Event()

    async def slowly(self, rule, body):
        if b"slow" in body:
            running.append(body)
            try:
                await go.wait()
            finally:
                running.remove(body)
        return await ask(self, rule, body)

    monkeypatch.setattr(ManagedServer, "ask", slowly)
    calls = asyncio.gather(*(mallory.call("echo", text="slow") for _ in range(20)))
    await eventually(lambda: [each.count(b"slow") for each in running] == [1, 1])
    assert (await bob.call("echo", text="x")).text == "x"
    assert len(running) == 2
    go.set()
    assert {each.text for each in await calls} == {"slow"}


async def test_after_a_slow_decision_its_caller_has_one_query_at_a_time(monkeypatch):
    running, most = [], Counter()

    class Slow(ManagedServer):
        def __init__(self): ...

        async def ask(self, rule, body):
            running.append(body)
            most[body] = max(most[body], running.count(body))
            await asyncio.sleep(2 * engine.SLOW)
            running.remove(body)
            return [defaultdict(list, contained=[[]])]

    monkeypatch.setattr(engine, "MAX_SHARED_INPUT", 0)
    asked = engine.Engine(Slow(), 5)
    await asked.decide_on(b"0", "mallory")
    await asyncio.gather(*(asked.decide_on(b"1", "mallory") for _ in range(4)))
    await asyncio.gather(*(asked.decide_on(b"2", "bob") for _ in range(2)))
    assert list(most.values()) == [1, 1, 2]


async def test_large_requests_wait_their_turn_and_can_be_cancelled_meanwhile(
    proxy, provider, calendar, monkeypatch, era
):
    monkeypatch.setattr(throttles, "LARGE_RATE", 40_000)
    await proxy.approve("calendar")
    await proxy.trust(provider)
    mallory, bob = [
        await proxy.host("calendar", era, token=await proxy.token("calendar", each))
        for each in ("mallory", "bob")
    ]
    text = "x" * 300_000
    assert (await mallory.call("echo", text=text)).text == text

    waiting = mallory.start(mallory.call("create_event", title=text))
    await asyncio.sleep(0.5)
    assert (await mallory.call("echo", text=text)).refusal == "rate-limited"
    assert (await mallory.call("echo", text="small")).text == "small"
    assert (await bob.call("echo", text=text)).text == text
    waiting.cancel()

    assert (await proxy.recorded(outcome="cancelled"))["attempts"] == 0
    assert calendar.effects == []
