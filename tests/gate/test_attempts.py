"""Each attempt stands alone, the breaker hears only of the upstream, and waiting is bounded."""

import asyncio
import contextlib
import json
import time
from datetime import datetime

import aiohttp
import pytest

from fixtures.agent import Agent
from fixtures.upstream.wire import RpcError
from pratique.limits import throttles
from pratique.store import approvals
from tests.harness.delegator import message
from tests.harness.host import ASKABLE
from tests.harness.waiting import eventually


async def test_a_slow_body_is_decided_by_the_release_that_serves_when_it_has_arrived(proxy):
    async with Agent() as agent:
        await proxy.add("planner", agent, approve=True)
        await proxy.policy('deny contains "no" if input.method == "SendMessage"')
        await proxy.configure(mode="observe")
        asked = len(agent.requests)
        request = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage"}
        body = json.dumps(request | {"params": {"message": message("hi")}}).encode()

        async def slowly():
            yield body[:10]
            await asyncio.sleep(0.2)
            await proxy.configure(mode="enforce")
            yield body[10:]

        headers = {"content-type": "application/json", "a2a-version": "1.0"}
        url = await proxy.url("planner")
        async with aiohttp.request("POST", url, data=slowly(), headers=headers) as answer:
            assert "Policy denies this" in (await answer.json())["error"]["message"]

        assert all(each.method == "GET" for each in agent.requests[asked:])


async def test_a_call_that_is_no_longer_held_cites_no_approval(proxy, calendar):
    await proxy.approve("calendar")

    async def remove_the_rule(method, params):
        await proxy.policy("allow := true", file="main.rego")
        raise RpcError(-32603, "There is nobody to ask.")

    host = await proxy.host("calendar", "2025-11-25", capabilities=ASKABLE, answer=remove_the_rule)

    assert (await host.call("delete_event", title="x")).text == "Deleted x"

    records = await proxy.records(target="delete_event")
    assert [(each["kind"], each.get("approval")) for each in records] == [
        ("intent", None),
        ("receipt", None),
    ]


async def test_unanswered_prompts_do_not_open_the_breaker(proxy, calendar, era):
    await proxy.change("calendar", breaker={"failures": 2, "pause": "1h"}, deadline="0.3s")
    await proxy.approve("calendar")
    never = asyncio.Event()
    host = await proxy.host("calendar", era, capabilities=ASKABLE, answer=lambda *_: never.wait())

    for _ in range(3):
        host.start(host.call("elicit"))

    async def all_have_timed_out():
        return len(await proxy.records(kind="receipt", target="elicit")) == 3

    await eventually(all_have_timed_out)
    assert not (await proxy.call("calendar", "echo")).refusal


async def test_a_replayed_result_does_not_close_the_breaker(proxy, calendar):
    await proxy.change("calendar", breaker={"failures": 2, "pause": "1h"}, retries=0)
    await proxy.approve("calendar")
    keyed = await proxy.host("calendar", headers={"idempotency-key": "k"})
    await keyed.call("create_event", title="x")
    calendar.down = True

    assert (await proxy.call("calendar", "echo")).refusal == "upstream-unavailable"
    assert not (await keyed.call("create_event", title="x")).refusal
    assert (await proxy.call("calendar", "echo")).refusal == "upstream-unavailable"

    assert (await proxy.call("calendar", "echo")).refusal_details["breaker"] == "open"


async def test_waiters_are_bounded_and_share_one_query(proxy, calendar, monkeypatch):
    monkeypatch.setattr(throttles, "CALLER_WAITERS", 10)
    asked, still_pending = [], approvals.still_pending
    monkeypatch.setattr(
        approvals, "still_pending", lambda tx, ids: asked.append(ids) or still_pending(tx, ids)
    )
    await proxy.configure(approvals={"wait": "45s"})
    await proxy.approve("calendar")
    host = await proxy.host("calendar")

    calls = [host.start(host.call("delete_event", title=str(number))) for number in range(12)]

    await eventually(lambda: sum(call.done() for call in calls) == 2)
    assert {call.result().refusal for call in calls if call.done()} == {"approval-pending"}
    seen = len(asked) + 1
    await eventually(lambda: len(asked) > seen + 1)
    assert {len(ids) for ids in asked[seen:]} == {10}
    await proxy.grant(asked[-1][0])
    await eventually(lambda: calendar.effects)


@pytest.mark.parametrize("resources", [(), ("calendar://today",)])
async def test_a_callers_streams_are_bounded(proxy, provider, calendar, monkeypatch, resources):
    """A stream takes one slot, and each subscription on it takes another."""
    monkeypatch.setattr(throttles, "CALLER_STREAMS", 1 + len(resources))
    await proxy.trust(provider)
    await proxy.approve("calendar")
    alice, bob = [
        await proxy.host("calendar", token=await proxy.token("calendar", name))
        for name in ("alice", "bob")
    ]
    stream = await alice.listen(*resources)

    wanted = {"notifications": {"toolsListChanged": True}}
    assert (await alice.request("subscriptions/listen", wanted)).refusal == "rate-limited"
    assert not (await alice.call("echo")).refusal
    await bob.listen(*resources)

    stream.cancel()

    async def listens_again():
        with contextlib.suppress(AssertionError):
            return await alice.listen(*resources)

    await eventually(listens_again)


async def test_a_queued_call_is_decided_by_the_release_that_serves_when_its_turn_comes(
    proxy, calendar
):
    await proxy.change("calendar", limits={"concurrency": 1})
    await proxy.approve("calendar")
    host = await proxy.host("calendar")
    host.start(host.call("wait"))
    await eventually(lambda: calendar.blocked)
    queued = host.start(host.call("create_event", title="x"))
    await asyncio.sleep(0.1)

    await proxy.policy('deny contains "no" if input.target.name == "create_event"')
    calendar.release()

    assert (await queued).refusal == "denied"
    assert calendar.effects == []


async def test_a_question_is_decided_by_the_newest_release(proxy, calendar):
    @calendar.tool("late")
    async def late(call):
        await proxy.policy('deny contains "no" if input.target.kind == "elicitation"')
        return str(await call.elicit())

    await proxy.approve("calendar")
    host = await proxy.host("calendar", capabilities=ASKABLE)

    assert (await host.call("late")).refusal == "denied"
    assert host.questions == []


@pytest.mark.slow
async def test_a_slow_confirmation_takes_no_time_from_the_upstream(proxy, calendar):
    await proxy.change("calendar", deadline="60s")
    await proxy.approve("calendar")

    async def accept_later(method, params):
        await asyncio.sleep(2)
        return {"action": "accept"}

    host = await proxy.host("calendar", capabilities=ASKABLE, answer=accept_later)
    began = time.time()

    await host.call("delete_event", title="x")

    deadline = datetime.fromisoformat(calendar.calls[0].meta["pratique/deadline"])
    assert deadline.timestamp() > began + 61


@pytest.mark.parametrize("why", ["no slot", "dismissed", "declined"])
async def test_a_request_that_is_left_waiting_is_announced(
    proxy, calendar, monkeypatch, caplog, why
):
    monkeypatch.setattr(throttles, "CALLER_WAITERS", why != "no slot")
    await proxy.approve("calendar")
    answer = {"action": "decline" if why == "declined" else "cancel"}
    host = await proxy.host("calendar", capabilities=ASKABLE, answer=lambda *_: answer)

    assert (await host.call("delete_event", title="x")).refusal

    assert ("waits for approval" in caplog.text) == (why != "declined")
