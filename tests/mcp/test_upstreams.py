"""What real upstreams do, from their start to their end."""

import asyncio
import signal
import sys

import psutil
import pytest

from fixtures.upstream import STATELESS
from fixtures.upstream.call import text_result
from tests.harness.waiting import eventually

pytestmark = pytest.mark.slow

SESSION = "2025-11-25"


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def test_banners_long_lines_and_a_flood_on_stderr_do_no_harm(proxy, start_upstream):
    banner = b'Listening!\n\n{"level":"info"}\n[INFO] ready \xff\n'
    calendar = await proxy.add(
        "calendar", await start_upstream("stdio", banner=banner), approve=True
    )
    await proxy.call("calendar", "echo")

    calendar.stderr(b"noise " * 200_000 + b"\n")

    assert len((await proxy.call("calendar", "large", size=5 << 20)).text) == 5 << 20


@pytest.mark.parametrize("transport", ["http", "sse"])
async def test_a_line_separator_in_a_stream_stays_text(proxy, start_upstream, transport):
    await proxy.add(
        "calendar", await start_upstream(transport, ["2024-11-05"], streams=True), approve=True
    )

    assert (
        await proxy.call("calendar", "echo", text="a\u2028b\u0085c\x0c")
    ).text == "a\u2028b\u0085c\x0c"


async def test_progress_arrives_while_the_call_still_runs(proxy, calendar, era):
    await proxy.approve("calendar")
    host = await proxy.host("calendar", era)

    waiting = host.start(host.request("tools/call", {"name": "wait"}, meta={"progressToken": 7}))

    assert (await host.hears("progress"))["progressToken"] == 7
    assert not waiting.done()


async def test_a_stream_that_the_upstream_hangs_up_is_resumed(proxy, start_upstream):
    calendar = await start_upstream("http", [SESSION], streams=True)

    @calendar.tool("poll", effect="write")
    async def poll(call):
        await call.hang_up()
        return "Later"

    await proxy.add("calendar", calendar, approve=True)

    assert (await proxy.call("calendar", "poll")).text == "Later"
    assert len(calendar.calls) == 1


@pytest.mark.parametrize("transport", ["http", "stdio", "sse"])
async def test_a_session_outlives_its_upstream_and_is_told_once(proxy, start_upstream, transport):
    calendar = await proxy.add("calendar", await start_upstream(transport, [SESSION]), approve=True)
    host = await proxy.host("calendar", SESSION)
    await host.listen("calendar://today")
    await host.call("echo")

    calendar.drop_sessions()
    await host.hears("resources/updated")
    reply = await host.call("create_event", title="x")

    assert reply.result["content"][0]["text"] == "Created x"
    assert reply.result["_meta"]["pratique/notice"]["type"] == "state-lost"
    assert "restarted" in reply.result["content"][1]["text"]
    assert (await proxy.recorded(kind="receipt", target="create_event"))["reconnected"] is True
    assert "_meta" not in (await host.call("echo")).result
    assert len(calendar.effects) == 1
    calendar.update_resource("calendar://today", "Lunch")
    await host.hears("resources/updated", 2)


async def test_a_forgotten_session_is_found_out_by_the_call_and_costs_no_second_effect(
    proxy, start_upstream
):
    calendar = await proxy.add(
        "calendar", await start_upstream("http", [SESSION], get_stream=False), approve=True
    )
    await proxy.call("calendar", "echo")
    calendar.drop_sessions()

    assert (await proxy.call("calendar", "create_event", title="x")).text.startswith("Created x")
    assert len(calendar.effects) == 1


async def test_a_listen_that_the_upstream_ends_is_opened_again_and_the_gap_announced(
    proxy, start_upstream, era
):
    calendar = await proxy.add("calendar", await start_upstream("http", [STATELESS]), approve=True)
    host = await proxy.host("calendar", era)
    await host.listen()
    calendar.redescribe("echo", "Changed in the gap.", notify=False)

    calendar.end_listens()

    await host.hears("tools/list_changed")
    assert await proxy.findings() == ["tool:echo"]


async def test_a_crashing_command_is_not_started_for_every_request(proxy, start_upstream):
    calendar = await proxy.add("calendar", await start_upstream("stdio", [SESSION]), approve=True)
    calendar.down = True
    before = len(calendar.connections)

    replies = [
        await (await proxy.host("calendar", SESSION, initialize=False)).initialize()
        for _ in range(12)
    ]

    assert {reply.refusal for reply in replies} == {"upstream-unavailable"}
    assert "exited with status" in replies[-1].text
    assert len(calendar.connections) - before <= 7
    calendar.recover()

    async def works():
        return not (await proxy.call("calendar", "echo")).refusal

    await eventually(works)


async def test_a_slow_first_start_is_waited_for_and_delays_nobody_else(
    proxy, calendar, start_upstream
):
    slow = await proxy.add("slow", await start_upstream("stdio"), approve=True)
    await proxy.approve("calendar")
    slow.hang()
    host = await proxy.host("slow")
    calling = host.start(host.call("echo", text="late"))

    assert not (await proxy.call("calendar", "echo")).refusal
    slow.recover()
    assert (await calling).text == "late"


async def test_a_start_that_never_ends_is_an_outage(proxy, start_upstream):
    slow = await proxy.add("slow", await start_upstream("stdio", [SESSION]), approve=True)
    await proxy.change("slow", startup="0.3s")
    slow.hang()

    assert "did not introduce itself within 0.3 s" in (await proxy.call("slow", "echo")).text
    await eventually(lambda: not slow.open_connections)


@pytest.mark.parametrize(("idle", "children"), [("0.2s", 2), ("never", 1)])
async def test_an_idle_child_is_closed_unless_it_must_stay(proxy, start_upstream, idle, children):
    calendar = await proxy.add("calendar", await start_upstream("stdio"), idle=idle, approve=True)
    host = await proxy.host("calendar", SESSION)
    await host.listen()
    await host.call("echo")

    await (
        asyncio.sleep(0.5) if idle == "never" else eventually(lambda: not calendar.open_connections)
    )

    assert not (await host.call("echo")).refusal
    assert len({call.connection for call in calendar.calls}) == children


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
async def test_no_process_is_left_behind(proxy, start_upstream, how):
    calendar = await start_upstream("stdio")
    stubborn = "trap '' TERM; sleep 600 & exec \"$@\""
    await proxy.add(
        "calendar", command=["sh", "-c", stubborn, "sh", *calendar.command], approve=True
    )
    served = await proxy.serve()
    host = await proxy.host("calendar", SESSION)
    await host.listen()
    await host.call("echo")
    family = psutil.Process(served.process.pid).children(recursive=True)
    assert {"sleep", "opa"} <= {process.name() for process in family}

    status = await served.stop(how)

    await eventually(lambda: not any(map(is_alive, family)), "every descendant to end")
    assert status == (0 if how == signal.SIGTERM else -how)
    assert "Traceback" not in served.output


async def test_a_child_starts_in_an_empty_folder_or_under_stdio_in_the_hosts(
    proxy, start_upstream, tmp_path
):
    calendar = await proxy.add("calendar", await start_upstream("stdio"), approve=True)
    (tmp_path / "project").mkdir()

    await proxy.call("calendar", "echo")
    await (await proxy.host("calendar", over="stdio", cwd=tmp_path / "project")).call("echo")

    private, hosts = (call.connection.cwd for call in calendar.calls)
    assert "pratique-" in private
    assert str(proxy.root) not in private
    assert hosts == str(tmp_path / "project")


async def test_a_missing_program_is_named(proxy):
    await proxy.add("ghost", command=["no-such-program-anywhere"])

    done = await proxy.cli("approve", "ghost", "--yes")

    assert done.status == 1
    assert "no-such-program-anywhere can't be started" in done.stderr


async def test_what_a_failing_child_printed_is_shown_to_the_maintainer(proxy):
    await proxy.add(
        "broken", command=[sys.executable, "-c", "raise SystemExit('No repository at /srv/app')"]
    )

    done = await proxy.cli("check")

    assert done.status == 1
    assert "exited with status 1" in done.stdout
    assert "No repository at /srv/app" in done.stdout


async def test_schemas_from_the_wild_are_enforced_in_their_own_dialect(proxy, calendar):
    node = {
        "type": "object",
        "properties": {"next": {"$ref": "#/definitions/node"}, "n": {"type": "integer"}},
    }
    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "type": "object",
        "definitions": {"node": node},
        "properties": {
            "tree": {"$ref": "#/definitions/node"},
            "pair": {"items": [{"type": "string"}, {"type": "integer"}]},
            "id": {"type": "integer", "maximum": 9223372036854775807},
            "name": {"type": "string", "pattern": "^(?!admin)"},
        },
    }

    @calendar.tool("wild", inputSchema=schema)
    async def wild(call):
        return text_result("Taken")

    await proxy.approve("calendar")
    good = {"tree": {"next": {"n": 1}}, "pair": ["a", 1], "id": 2**63 - 1, "name": "ada"}

    assert (await proxy.call("calendar", "wild", **good)).text == "Taken"
    for bad in ({"tree": {"next": {"n": "x"}}}, {"pair": [1, 1]}, {"id": 2**63}, {"name": "admin"}):
        assert (await proxy.call("calendar", "wild", **bad)).refusal == "invalid-arguments", bad


async def test_a_header_that_the_upstream_misses_has_its_tools_checked_again(proxy, start_upstream):
    shop = await start_upstream("http", [STATELESS])

    def offer(**annotation):
        @shop.tool("refund", properties={"shop": {"type": "string", **annotation}}, notify=False)
        async def refund(call):
            return text_result("Refunded")

    offer()
    await proxy.add("shop", shop, recheck="1h", approve=True)
    assert (await proxy.call("shop", "refund", shop="a")).text == "Refunded"
    offer(**{"x-mcp-header": "Shop"})

    assert (await proxy.call("shop", "refund", shop="a")).error["code"] == -32020
    assert (await proxy.call("shop", "refund", shop="a")).refusal == "quarantined"
