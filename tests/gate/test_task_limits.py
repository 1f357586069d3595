"""Budgets for one task, which is one trace of one caller, and the currency of prices."""

import asyncio
import time

import pytest

from pratique.limits import budgets
from pratique.workspace.load import parse_settings
from pratique.workspace.problems import BrokenWorkspace
from tests.harness.host import ASKABLE
from tests.harness.sql import sql

TASK = {"per": "trace", "period": "month"}


async def call(host, trace, tool="echo", **arguments):
    meta = {"traceparent": f"00-{trace:032x}-{time.time_ns():016x}-01"} if trace else {}
    return await host.request("tools/call", {"name": tool, "arguments": arguments}, meta=meta)


async def test_a_looping_task_is_stopped_and_no_other(proxy, calendar, provider):
    await proxy.configure(budgets={"task": TASK | {"calls": 2}})
    await proxy.approve("calendar")
    await proxy.trust(provider)
    alice, bob = [
        await proxy.host("calendar", token=await proxy.token("calendar", name))
        for name in ("alice", "bob")
    ]

    *allowed, stopped = [await call(alice, 1) for _ in range(3)]

    assert [reply.refusal for reply in allowed] == [None, None] and len(calendar.calls) == 2
    assert (stopped.refusal, stopped.refusal_details["budget"]) == ("budget-exceeded", "task")
    assert "no more than 2 calls for one task. It may be looping." in stopped.text
    assert not (await call(alice, 2)).refusal
    assert not (await call(bob, 1)).refusal


@pytest.mark.parametrize(
    ("per", "trace", "retry"), [("trace", 1, False), ("trace", None, False), ("caller", 1, True)]
)
async def test_a_task_that_is_told_to_stop_is_not_told_to_retry(proxy, calendar, per, trace, retry):
    await proxy.configure(budgets={"task": TASK | {"per": per, "calls": 0}})
    await proxy.approve("calendar")

    refusal = (await call(await proxy.host("calendar"), trace)).refusal_details

    assert (refusal["type"], refusal["retry"]) == ("budget-exceeded", retry)
    assert (refusal["retry_after"] is not None) is retry


async def test_calls_without_a_trace_are_one_task_even_if_telemetry_traces_them(
    proxy, calendar, receiver
):
    await proxy.configure(budgets={"task": TASK | {"calls": 1}}, telemetry={"otlp": receiver.url})
    await proxy.approve("calendar")
    host = await proxy.host("calendar")

    assert not (await call(host, None)).refusal
    assert "sends no trace" in (await call(host, None)).text
    assert not (await call(host, 1)).refusal
    await proxy.stop()


async def test_a_call_that_was_never_sent_is_not_counted(proxy, calendar):
    await proxy.configure(budgets={"task": TASK | {"calls": 2}})
    await proxy.change("calendar", retries=0)
    await proxy.approve("calendar")
    host = await proxy.host("calendar")
    await call(host, 1)
    await calendar.stop()
    await asyncio.sleep(0.1)

    assert [(await call(host, 1)).refusal for _ in range(2)] == ["upstream-unavailable"] * 2


async def test_a_caller_cannot_fill_the_store_with_traces(proxy, calendar, monkeypatch):
    monkeypatch.setattr(budgets, "MAX_TRACES", 3)
    await proxy.configure(budgets={"task": TASK | {"calls": 5}})
    await proxy.approve("calendar")
    host = await proxy.host("calendar")

    refusals = [(await call(host, trace)).refusal for trace in (1, 2, 3, 4, 5, 1)]

    assert refusals == [None, None, None, "budget-exceeded", "budget-exceeded", None]
    rows = sql(proxy, "SELECT expires_at FROM spending")
    assert len(rows) == 4 and all(row[0] < time.time() + 32 * 86400 for row in rows)


@pytest.mark.slow
async def test_replicas_share_a_tasks_calls(either_store, proxy, calendar):
    await proxy.configure(budgets={"task": TASK | {"calls": 7}})
    await proxy.approve("calendar")
    hosts = [await proxy.host("calendar")]
    await proxy.serve()
    hosts.append(await proxy.host("calendar"))

    replies = await asyncio.gather(*(call(hosts[number % 2], 1) for number in range(30)))

    assert len(calendar.calls) == 7
    assert [reply.refusal for reply in replies].count("budget-exceeded") == 23


async def test_a_price_has_its_currency_wherever_it_is_shown(proxy, calendar):
    await proxy.configure(budgets={"task": TASK | {"amount": "0.5"}})
    await proxy.change("calendar", prices={"*": "0.2"}, currency="eur")
    await proxy.approve("calendar")
    host = await proxy.host("calendar", capabilities=ASKABLE)

    await call(host, 1, "delete_event", title="x")
    await call(host, 1)

    assert "Price: 0.2 EUR" in host.questions[0]["params"]["message"]
    assert "costs 0.2 EUR, more than is left" in (await call(host, 1)).text
    await proxy.change("calendar", currency="USD")
    await call(host, 2)
    totals = (await proxy.cli("usage", "--by", "upstream", "--json")).json["totals"]
    assert [(each["cost"], each["currency"]) for each in totals] == [(0.4, "EUR"), (0.2, "USD")]


@pytest.mark.parametrize(
    ("budget", "fault"),
    [
        ("amount: 5", "would add up prices in EUR and no currency"),
        ("upstreams: [a]", "needs amount, calls or both"),
    ],
)
def test_a_budget_that_cannot_be_counted_is_refused(budget, fault):
    text = """version: 1
upstreams:
  a: {command: [a], prices: {x: 1}, currency: EUR}
  b: {command: [b], prices: {x: 1}}
budgets:
  fine: {per: caller, period: day, amount: 5, upstreams: [a]}
  task: {per: trace, period: day, %s}
"""
    with pytest.raises(BrokenWorkspace, match=f"^pratique.yaml:7: .*{fault}"):
        parse_settings(text % budget)
