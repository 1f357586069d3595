"""A host of the session era resumes a stream whose connection broke, and misses nothing."""

import asyncio
import contextlib
import json

import mcp
import pytest
from yarl import URL

from pratique.mcp.downstream import http, streams
from tests.harness.events import open_stream
from tests.harness.host import ASKABLE
from tests.harness.waiting import eventually

SESSION = "2025-11-25"
WAIT = {"name": "wait", "_meta": {"progressToken": "p"}}


@pytest.fixture
async def host(proxy, calendar):
    await proxy.approve("calendar")
    return await proxy.host("calendar", SESSION, capabilities=ASKABLE)


async def broken_call(host, calendar):
    """Start a call, hang up after its first message, and return the id of that event."""
    async with open_stream(host, host.message("tools/call", WAIT)) as stream:
        event = await stream.message()
    await eventually(lambda: calendar.blocked)
    return event["id"]


async def answered(proxy, calendar):
    calendar.release()
    await proxy.recorded(target="wait")


@contextlib.asynccontextmanager
async def unreliable_network(url):
    """Yield a URL that leads to `url`, and a function that breaks every open connection."""
    target, writers = URL(url), []

    async def copy(reader, writer):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(1 << 16):
                writer.write(data.replace(b"127.0.0.1:%d" % port, target.authority.encode()))

    async def relay(reader, writer):
        their_reader, their_writer = await asyncio.open_connection(target.host, target.port)
        writers.append(writer)
        await asyncio.gather(copy(reader, their_writer), copy(their_reader, writer))

    def cut():
        for writer in writers:
            writer.transport.abort()

    async with await asyncio.start_server(relay, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        yield str(target.with_port(port)), cut
        cut()


@pytest.mark.slow
async def test_the_official_client_gets_its_result_across_a_broken_connection(proxy, calendar):
    await proxy.approve("calendar")
    progressed = asyncio.Event()

    async def note(*_):
        progressed.set()

    async with (
        unreliable_network(await proxy.url("calendar")) as (url, cut),
        mcp.Client(url, mode="legacy") as client,
    ):
        calling = asyncio.create_task(client.call_tool("wait", {}, progress_callback=note))
        await progressed.wait()
        await eventually(lambda: calendar.blocked)
        cut()
        await answered(proxy, calendar)

        assert (await calling).content[0].text == "Released"
    assert len(calendar.calls) == 1


@pytest.mark.parametrize("revision", [SESSION, "2025-06-18", "2025-03-26"])
async def test_events_have_ids_and_only_the_newest_revision_is_primed(proxy, calendar, revision):
    await proxy.approve("calendar")
    host = await proxy.host("calendar", revision)
    call = host.message("tools/call", {"name": "count"}, meta={"progressToken": 1})

    async with open_stream(host, call) as stream:
        events = await stream.rest()
    async with open_stream(host, after=events[-3]["id"]) as stream:
        assert await stream.rest() == events[-2:]
    async with open_stream(host, after=events[-1]["id"]) as stream:
        assert stream.status == 204

    assert len({event["id"] for event in events}) == len(events)
    primed = [(event["data"], event["retry"]) for event in events[:-4]]
    assert primed == ([("", "1000")] if revision == SESSION else [])
    assert all(event["data"] for event in events[-4:])


async def test_a_silent_call_is_primed_and_a_resumption_replaces_its_connection(
    host, calendar, monkeypatch
):
    monkeypatch.setattr(streams, "PRIME_AFTER", 0.01)

    async with open_stream(host, host.message("tools/call", {"name": "wait"})) as first:
        priming = await first.event()
        async with open_stream(host, after=priming["id"]) as second:
            assert await first.rest() == []
            await host.request("tools/call", {"name": "count"}, meta={"progressToken": 1})
            await eventually(lambda: calendar.blocked)
            calendar.release()

            assert "Released" in (await second.message())["data"]
            assert await second.rest() == []


async def test_a_question_asked_while_the_host_is_away_is_replayed(proxy, calendar):
    @calendar.tool("ask_later")
    async def ask_later(call):
        await call.progress(1)
        await calendar.block(call)
        return (await call.elicit())["content"]["name"]

    await proxy.approve("calendar")
    host = await proxy.host("calendar", SESSION, capabilities=ASKABLE)
    async with open_stream(host, host.message("tools/call", WAIT | {"name": "ask_later"})) as one:
        last = await one.message()
    await eventually(lambda: calendar.blocked)
    calendar.release()

    async with open_stream(host, after=last["id"]) as stream:
        question = json.loads((await stream.message())["data"])
        answer = {"action": "accept", "content": {"name": "Ada"}}
        await host.send({"jsonrpc": "2.0", "id": question["id"], "result": answer})

        assert "Ada" in (await stream.message())["data"]


async def test_the_sessions_own_stream_replays_what_the_host_missed(host, calendar):
    await host.request("resources/subscribe", {"uri": "calendar://today"})
    async with open_stream(host) as stream:
        priming = await stream.event()
        calendar.update_resource("calendar://today", "Busy")
        missed = await stream.message()

    async with open_stream(host, after=priming["id"]) as stream:
        assert await stream.message() == missed
    async with open_stream(host, after="from-another-session") as stream:
        assert "list_changed" in (await stream.message())["data"]
    assert "resources/updated" in missed["data"]


async def test_events_are_replayed_only_in_their_session_to_their_caller(proxy, calendar, provider):
    await proxy.trust(provider)
    await proxy.approve("calendar")
    alice, alice_again, bob = [
        await proxy.host("calendar", SESSION, token=await proxy.token("calendar", name))
        for name in ("alice", "alice", "bob")
    ]
    last = await broken_call(alice, calendar)
    await answered(proxy, calendar)

    async def status(host):
        async with open_stream(host, after=last) as stream:
            return stream.status

    assert [await status(host) for host in (alice, alice_again, bob)] == [200, 400, 400]
    bob.session_id = alice.session_id
    assert await status(bob) == 404
    await proxy.server.runtime.services.revocations.bar("alice", "maintainer")
    assert await status(alice) == 403


@pytest.mark.parametrize(
    ("module", "limit", "value"),
    [(streams, "KEPT_FOR", 0), (streams, "SESSION_BYTES", 50_000), (http, "PROCESS_BYTES", 50_000)],
)
async def test_a_stream_whose_events_were_dropped_is_refused(
    proxy, calendar, monkeypatch, module, limit, value
):
    monkeypatch.setattr(module, limit, value)
    await proxy.approve("calendar")
    await proxy.restart()
    host, other = await proxy.host("calendar", SESSION), await proxy.host("calendar", SESSION)
    last = await broken_call(host, calendar)
    await answered(proxy, calendar)

    filler = other if limit == "PROCESS_BYTES" else host
    large = filler.message("tools/call", {"name": "large", "arguments": {"size": 48_000}})
    async with open_stream(filler, large, accept="text/event-stream") as stream:
        assert "x" * 48_000 in (await stream.message())["data"]

    async with open_stream(host, after=last) as stream:
        assert stream.status == 400


async def test_a_host_that_prefers_streams_is_disconnected_when_the_upstream_disconnects(
    proxy, start_upstream
):
    upstream = await start_upstream("http", [SESSION])

    @upstream.tool("poll")
    async def poll(call):
        await call.hang_up()
        await upstream.block(call)
        return "Polled"

    await proxy.add("polling", upstream, approve=True)
    host = await proxy.host("polling", SESSION)
    call = host.message("tools/call", {"name": "poll"})

    async with open_stream(host, call, accept="text/event-stream, application/json") as stream:
        *_, last = await stream.rest()
    await eventually(lambda: upstream.blocked)
    upstream.release()

    async with open_stream(host, after=last["id"]) as stream:
        assert "Polled" in (await stream.message())["data"]


@pytest.mark.parametrize("revision", ["2026-07-28", "2025-06-18"])
async def test_the_task_parameter_is_ignored_in_other_revisions(proxy, calendar, revision):
    await proxy.approve("calendar")
    host = await proxy.host("calendar", revision)

    for task in ({"ttl": 1000}, "not an object"):
        call = {"name": "echo", "arguments": {"text": "x"}, "task": task}
        assert (await host.request("tools/call", call)).text == "x"
        assert (await host.request("tools/call", call | {"name": "nothing"})).result["isError"]
