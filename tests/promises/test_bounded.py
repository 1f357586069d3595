"""Promise 8: nothing that a host, an upstream or a stranger does makes the proxy grow or wait
without limit.
"""

import asyncio
import gc

import aiohttp
import pytest

from fixtures.upstream import STATELESS
from pratique.core import strictjson
from pratique.core.exchange import Operation
from pratique.mcp.downstream import rounds
from tests.harness.host import ASKABLE
from tests.harness.waiting import eventually

SESSION = "2025-11-25"


@pytest.mark.parametrize("over", ["http", "stdio"])
async def test_a_request_past_the_limit_is_refused(proxy, calendar, over):
    await proxy.configure(limits={"request_size": "2KiB"})
    await proxy.approve("calendar")
    host = await proxy.host("calendar", over=over)

    assert (await host.call("echo", text="x" * 2048)).refusal == "too-large"
    assert (await host.call("echo", text="x")).text == "x"


async def test_large_calls_that_are_refused_do_not_pile_up_in_memory(
    proxy, calendar, monkeypatch, request
):
    await proxy.approve("calendar")
    host = await proxy.host("calendar")
    monkeypatch.setattr(strictjson, "COLLECT_AFTER", 1 << 20)
    gc.disable()
    request.addfinalizer(gc.enable)

    for _ in range(12):
        assert (await host.call("absent", text="x" * 200_000)).refusal == "unapproved"

    assert sum(type(each) is Operation and each.name == "absent" for each in gc.get_objects()) <= 6


async def test_a_huge_body_is_refused_before_it_has_arrived(proxy, calendar):
    server = await proxy.start()
    reader, writer = await asyncio.open_connection("127.0.0.1", server.url.rpartition(":")[2])
    head = "POST /mcp/calendar HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n"
    writer.write(f"{head}content-length: {1 << 40}\r\n\r\n".encode())

    assert b" 413 " in await reader.readline()
    writer.close()


@pytest.mark.parametrize(
    ("transport", "streams"), [("http", False), ("http", True), ("stdio", False)]
)
async def test_a_result_past_the_limit_is_refused(proxy, start_upstream, transport, streams):
    await proxy.configure(limits={"result_size": "100KiB"})
    await proxy.add("calendar", await start_upstream(transport, streams=streams), approve=True)

    assert (await proxy.call("calendar", "large", size=102_400)).refusal == "too-large"
    assert not (await proxy.call("calendar", "large", size=90_000)).refusal


@pytest.mark.parametrize("repeats", [True, False])
async def test_a_list_that_never_ends_is_refused(proxy, calendar, repeats):
    await proxy.configure(limits={"descriptors": 30})
    await proxy.approve("calendar")

    @calendar.on("tools/list")
    async def endless(call):
        return {"tools": [], "nextCursor": "again" if repeats else str(len(calendar.requests))}

    assert (await (await proxy.host("calendar")).request("tools/list")).refusal == "too-large"


async def test_an_upstream_cannot_ask_for_ever(proxy, calendar, era):
    @calendar.tool("nag")
    async def nag(call):
        while True:
            await call.elicit()

    await proxy.configure(limits={"rounds": 3})
    await proxy.change("calendar", revisions=[STATELESS])
    await proxy.approve("calendar")
    host = await proxy.host("calendar", era, capabilities=ASKABLE)

    assert (await host.call("nag")).refusal == "unanswered"
    assert len(host.questions) == 3


async def test_a_hung_call_ends_at_its_deadline_and_is_cancelled_upstream(proxy, calendar, era):
    await proxy.change("calendar", deadline="0.5s")
    await proxy.approve("calendar")

    assert (await (await proxy.host("calendar", era)).call("wait")).refusal == "deadline-exceeded"
    await eventually(lambda: not calendar.blocked)


async def test_an_abandoned_round_expires(proxy, start_upstream):
    calendar = await proxy.add(
        "calendar", await start_upstream("http", [SESSION]), deadline="0.5s", approve=True
    )
    host = await proxy.host("calendar", capabilities=ASKABLE)
    retry = await host.retry_fields((await host.round("tools/call", {"name": "elicit"})).result)

    await eventually(lambda: calendar.cancelled)

    assert (
        await host.round("tools/call", {"name": "elicit", **retry})
    ).refusal == "deadline-exceeded"


async def test_parked_operations_are_capped(proxy, calendar, monkeypatch):
    monkeypatch.setattr(rounds, "MAX_PARKED_PER_CALLER", 2)
    await proxy.approve("calendar")
    host = await proxy.host("calendar", capabilities=ASKABLE)
    asked = [(await host.round("tools/call", {"name": "elicit"})).result for _ in range(3)]

    replies = [
        await host.round("tools/call", {"name": "elicit", **await host.retry_fields(one)})
        for one in asked
    ]

    assert [bool(reply.error) for reply in replies] == [True, False, False]


async def test_a_caller_who_floods_sessions_loses_only_their_own(proxy, provider, calendar):
    await proxy.configure(limits={"sessions": 4})
    await proxy.trust(provider)
    alice = await proxy.host("calendar", SESSION, token=await proxy.token("calendar", "alice"))
    token = await proxy.token("calendar", "mallory")

    flood = [await proxy.host("calendar", SESSION, token=token) for _ in range(6)]

    assert [(await host.request("ping")).status for host in (alice, *flood)] == [
        200,
        404,
        404,
        404,
        200,
        200,
        200,
    ]


async def test_children_are_capped(proxy, start_upstream):
    calendar = await proxy.add(
        "calendar", await start_upstream("stdio"), max_connections=2, approve=True
    )
    hosts = [await proxy.host("calendar", SESSION) for _ in range(3)]
    await eventually(lambda: len(calendar.open_connections) == 2)
    for host in hosts[1:]:
        host.start(host.call("wait"))
    await eventually(lambda: len(calendar.blocked) == 2)

    assert (await hosts[0].call("echo")).refusal == "rate-limited"
    assert len(calendar.open_connections) == 2


async def test_a_stranger_can_store_nothing(proxy, provider, calendar):
    await proxy.trust(provider)
    before = await proxy.records()

    for token in (None, "nonsense", provider.token("alice", "elsewhere")):
        host = await proxy.host("calendar", token=token)
        assert (await host.call("echo")).status == (await host.send(b"{")).status == 401

    assert await proxy.records() == before


@pytest.mark.parametrize("transport", ["http", "stdio"])
async def test_a_slow_reader_slows_the_upstream(proxy, start_upstream, transport):
    calendar = await start_upstream(transport)
    sent = []

    @calendar.tool("flood")
    async def flood(call):
        for step in range(2000):
            await call.progress(step, message="x" * 100_000)
            sent.append(step)
        return "Done"

    await proxy.add("calendar", calendar, approve=True)
    host = await proxy.host("calendar")
    message = host.message("tools/call", {"name": "flood"}, meta={"progressToken": 1})
    headers = {name: value for name, value in host.headers_for(message).items() if value}

    async with aiohttp.request("POST", host.wire.url, json=message, headers=headers) as response:

        async def has_stalled():
            before = len(sent)
            await asyncio.sleep(0.3)
            return len(sent) == before

        await eventually(has_stalled)
        stalled_at = len(sent)
        assert stalled_at < 500
        await response.content.readexactly(100_000 * (stalled_at + 10))
        assert len(sent) > stalled_at
    await eventually(lambda: calendar.cancelled)
