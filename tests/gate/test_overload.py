"""Limits, the breaker, retries and budgets."""

import asyncio
from datetime import UTC, datetime

import pytest

from fixtures.upstream import Raw
from pratique.limits.budgets import period_of
from tests.harness.waiting import eventually


@pytest.fixture
async def host_for(proxy, provider):
    await proxy.trust(provider, tenant_claim="org")

    async def host_for(subject, org):
        return await proxy.host("calendar", token=await proxy.token("calendar", subject, org=org))

    return host_for


async def test_a_flooding_tenant_is_refused_while_another_is_served(proxy, calendar, host_for):
    await proxy.configure(limits={"tenant": {"rate": "10/h"}})
    await proxy.change("calendar", limits={"rate": "15/h"})
    await proxy.approve("calendar")
    flooders = [await host_for(subject, "north") for subject in ("alice", "bob")]

    replies = await asyncio.gather(*(flooders[number % 2].call("echo") for number in range(60)))

    refused = [reply for reply in replies if reply.refusal == "rate-limited"]
    assert (len(refused), len(calendar.calls)) == (50, 10)
    assert 300 < int(refused[0].headers["retry-after"]) <= 360
    other = await host_for("carol", "south")
    assert [(await other.call("echo")).refusal for _ in range(6)] == [None] * 5 + ["rate-limited"]


async def test_concurrency_has_a_bounded_queue_and_spares_other_callers(proxy, calendar, host_for):
    await proxy.configure(limits={"caller": {"concurrency": 2, "queue": 1}})
    await proxy.approve("calendar")
    alice = await host_for("alice", "north")
    calls = [alice.start(alice.call("wait")) for _ in range(5)]

    await eventually(lambda: len(calendar.blocked) == 2 and sum(call.done() for call in calls) == 2)
    assert not (await (await host_for("bob", "north")).call("echo")).refusal
    calendar.release()
    await eventually(lambda: sum(call.done() for call in calls) == 4 and calendar.blocked)
    calendar.release()

    assert (
        sorted(str(reply.refusal) for reply in await asyncio.gather(*calls))
        == ["None"] * 3 + ["rate-limited"] * 2
    )


async def test_a_place_is_given_up_by_a_call_that_times_out_is_cancelled_or_waits_for_approval(
    proxy, calendar
):
    await proxy.configure(approvals={"wait": "45s"})
    await proxy.change("calendar", limits={"concurrency": 1, "queue_wait": "0.2s"})
    await proxy.approve("calendar")
    host = await proxy.host("calendar")
    host.start(host.call("delete_event", title="x"))
    await proxy.pending()
    running = host.start(host.call("wait"))
    await eventually(lambda: calendar.blocked)

    assert (await host.call("echo")).refusal == "rate-limited"
    running.cancel()
    await eventually(lambda: not calendar.blocked)
    assert not (await host.call("echo")).refusal


async def test_the_breaker_opens_and_closes_after_a_good_trial(proxy, calendar):
    await proxy.change("calendar", breaker={"failures": 2, "pause": "1s"})
    await proxy.approve("calendar")
    await proxy.call("calendar", "echo")
    calendar.down = True

    replies = [await proxy.call("calendar", "echo") for _ in range(4)]

    assert [reply.refusal_details.get("breaker") for reply in replies] == [
        None,
        None,
        "open",
        "open",
    ]
    assert len(calendar.calls) == 3
    calendar.recover()
    await asyncio.sleep(1)
    assert [(await proxy.call("calendar", "echo")).refusal for _ in range(2)] == [None, None]


def offer_flaky(upstream, effect="read", speaks=False, failures=2):
    @upstream.tool("flaky", effect=effect)
    async def flaky(call):
        if len(upstream.calls) > failures:
            return "At last"
        if not speaks:
            return Raw(b"", 502, {})
        await call.progress(1)
        await asyncio.sleep(0.1)
        return upstream.crash()


@pytest.mark.parametrize(
    ("effect", "labels", "speaks", "attempts"),
    [
        ("read", ["repeatable"], False, 3),
        ("read", [], False, 1),
        ("write", ["repeatable"], False, 1),
        ("read", ["repeatable"], True, 1),
    ],
)
async def test_only_a_repeatable_read_is_sent_again_and_never_after_output(
    proxy, calendar, effect, labels, speaks, attempts
):
    offer_flaky(calendar, effect, speaks)
    await proxy.change("calendar", prices={"*": "0.5"})
    await proxy.approve("calendar", labels=labels)

    reply = await (await proxy.host("calendar")).request(
        "tools/call", {"name": "flaky"}, meta={"progressToken": 1}
    )

    receipt = await proxy.recorded(kind="receipt")
    assert (
        len(calendar.calls)
        == receipt["attempts"]
        == len(receipt.get("retries", [])) + 1
        == attempts
    )
    assert receipt["cost"] * 2 == attempts
    assert (reply.text == "At last") == (attempts == 3)


async def test_retries_stop_when_their_budget_is_spent(proxy, calendar):
    offer_flaky(calendar, failures=1000)
    await proxy.change("calendar", breaker={"failures": 0})
    await proxy.approve("calendar", labels=["repeatable"])

    await asyncio.gather(*(proxy.call("calendar", "flaky") for _ in range(30)))

    assert len(calendar.calls) == 40


async def test_a_write_that_could_not_connect_is_tried_again_and_costs_nothing(proxy, calendar):
    await proxy.configure(budgets={"daily": {"per": "caller", "period": "day", "amount": 1}})
    await proxy.change("calendar", prices={"create_event": 1}, breaker={"failures": 0})
    await proxy.approve("calendar")
    await proxy.call("calendar", "echo")
    await calendar.stop()
    await asyncio.sleep(0.1)

    assert [
        (await proxy.call("calendar", "create_event", title="x")).refusal for _ in range(2)
    ] == ["upstream-unavailable"] * 2

    receipt = await proxy.recorded(kind="receipt")
    assert (len(receipt["retries"]), receipt["attempts"], receipt["cost"]) == (2, 0, 0)


@pytest.mark.slow
async def test_racing_calls_do_not_overspend(either_store, proxy, calendar, host_for):
    await proxy.configure(
        budgets={"monthly": {"per": "tenant", "period": "month", "amount": "1.00"}}
    )
    await proxy.change("calendar", prices={"create_event": "0.1"})
    await proxy.approve("calendar")
    hosts = [await host_for("alice", "north")]
    await proxy.serve()
    hosts.append(await host_for("bob", "north"))

    replies = await asyncio.gather(
        *(hosts[number % 2].call("create_event", title="x") for number in range(50))
    )

    assert len(calendar.effects) == 10
    assert [reply.refusal for reply in replies].count("budget-exceeded") == 40
    assert not (await hosts[0].call("echo")).refusal
    assert not (await (await host_for("carol", "south")).call("create_event", title="x")).refusal
    assert (await proxy.cli("usage", "--by", "tenant", "--json")).json["totals"] == [
        {"name": "north", "currency": None, "calls": 11, "attempts": 11, "cost": 1.0},
        {"name": "south", "currency": None, "calls": 1, "attempts": 1, "cost": 0.1},
    ]


async def test_a_refusal_by_the_budget_uses_up_no_approval_and_no_key(proxy, calendar):
    budget = {"per": "caller", "period": "day", "amount": 1}
    await proxy.configure(budgets={"daily": budget})
    await proxy.change("calendar", prices={"delete_event": 2})
    await proxy.approve("calendar")
    host = await proxy.host("calendar", headers={"idempotency-key": "k1"})
    await proxy.grant((await host.call("delete_event", title="x")).refusal_details["approval_id"])

    assert (await host.call("delete_event", title="x")).refusal == "budget-exceeded"
    assert await proxy.records(kind="intent") == []
    await proxy.configure(budgets={"daily": budget | {"amount": 2}})
    assert (await host.call("delete_event", title="x")).text == "Deleted x"


def test_periods_follow_the_calendar():
    now = datetime(2026, 12, 31, 23, 59, tzinfo=UTC)

    spans = {
        period: [f"{edge:%m-%d %H}" for edge in period_of(period, now)]
        for period in ("hour", "week", "month")
    }

    assert spans == {
        "hour": ["12-31 23", "01-01 00"],
        "week": ["12-28 00", "01-04 00"],
        "month": ["12-01 00", "01-01 00"],
    }
