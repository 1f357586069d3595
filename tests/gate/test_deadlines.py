"""A host can shorten a call's deadline, and every proxy on the way keeps to it."""

import contextlib
from datetime import UTC, datetime, timedelta, timezone

import pytest

from tests.harness.proxy import Proxy
from tests.harness.waiting import eventually


def within(seconds, zone=UTC):
    return datetime.now(zone) + timedelta(seconds=seconds)


async def call(host, tool, deadline, **arguments):
    text = deadline.isoformat() if isinstance(deadline, datetime) else deadline
    params = {"name": tool, "arguments": arguments}
    return await host.request("tools/call", params, meta={"pratique/deadline": text})


def passed_on(upstream):
    return datetime.fromisoformat(upstream.calls[-1].meta["pratique/deadline"])


async def test_a_host_can_shorten_the_deadline_and_cannot_lengthen_it(proxy, calendar, era):
    await proxy.approve("calendar")
    host, soon = await proxy.host("calendar", era), within(60, timezone(timedelta(hours=-5)))

    await call(host, "echo", soon)
    assert passed_on(calendar) == soon

    await call(host, "echo", within(86400))
    assert within(500) < passed_on(calendar) < within(600)


async def test_a_late_or_malformed_deadline_sends_nothing(proxy, calendar):
    await proxy.approve("calendar")
    host = await proxy.host("calendar")

    for late in (within(-0.001), "0001-01-01t00:00:00z"):
        reply = await call(host, "create_event", late, title="x")
        assert reply.refusal == "deadline-exceeded" and "the host set" in reply.text
        assert not reply.refusal_details["may_have_been_sent"]
    for malformed in ("30s", 1798000000, "2999-01-01T00:00:00", "2999-13-01T00:00:00Z", ""):
        reply = await call(host, "create_event", malformed, title="x")
        assert reply.refusal == "invalid-arguments"
    assert calendar.calls == []


async def test_short_deadlines_do_not_open_the_breaker_for_others(proxy, calendar):
    await proxy.change("calendar", breaker={"failures": 1, "pause": "1h"})
    await proxy.approve("calendar")
    host = await proxy.host("calendar")
    await host.call("echo")

    reply = await call(host, "wait", within(0.7))

    assert reply.refusal == "deadline-exceeded" and reply.refusal_details["may_have_been_sent"]
    assert not (await host.call("echo")).refusal


async def test_the_time_for_an_approval_does_not_move_the_hosts_deadline(proxy, calendar):
    await proxy.configure(approvals={"wait": "30s"})
    await proxy.approve("calendar")
    host, deadline = await proxy.host("calendar"), within(60)

    held = host.start(call(host, "delete_event", deadline, title="x"))
    await proxy.grant(await proxy.pending())

    assert (await held).text == "Deleted x"
    assert passed_on(calendar) == deadline


@pytest.mark.slow
@pytest.mark.parametrize("whose", ["the host's", "the outer proxy's"])
async def test_chained_proxies_stop_together(proxy, calendar, tmp_path, whose):
    await proxy.approve("calendar")
    async with contextlib.aclosing(Proxy(tmp_path / "outer")) as outer:
        await outer.add("inner", url=await proxy.url("calendar"), approve=True)
        host = await outer.host("inner")
        await host.call("echo")
        if whose == "the outer proxy's":
            await outer.change("inner", deadline="1.5s")
        earliest = within(1.5)

        reply = await call(host, "wait", earliest if whose == "the host's" else None)

        assert earliest <= passed_on(calendar) < within(0.01)
        assert reply.result["isError"]
        await eventually(lambda: not calendar.blocked)
        for each in (outer, proxy):
            receipt = await each.recorded(kind="receipt", target="wait")
            assert (receipt["attempts"], receipt["outcome"] != "ok") == (1, True)
