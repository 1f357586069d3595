"""What real hosts do, and what they need."""

import asyncio
import time
from datetime import datetime

import aiohttp
import mcp
import pytest

from fixtures.upstream import SESSION_REVISIONS, STATELESS
from fixtures.upstream.wire import VERSION
from tests.harness.host import ASKABLE
from tests.harness.waiting import eventually

SESSION = "2025-11-25"


@pytest.mark.parametrize("revision", SESSION_REVISIONS)
async def test_initialize_is_answered_in_the_hosts_own_revision(proxy, calendar, revision):
    await proxy.approve("calendar")
    host = await proxy.host("calendar", revision)

    assert host.introduction["protocolVersion"] == revision
    assert host.introduction["serverInfo"] == calendar.info
    assert (await host.call("echo", text="x")).text == "x"


async def test_initialize_is_never_answered_with_the_stateless_revision(proxy, calendar):
    host = await proxy.host("calendar", SESSION, initialize=False)

    reply = await host.send(
        host.message("initialize", {"protocolVersion": STATELESS, "capabilities": {}})
    )

    assert reply.result["protocolVersion"] == SESSION


@pytest.mark.parametrize("state", ["approved", "unapproved", "only the session era"])
@pytest.mark.parametrize("route", ["calendar", None])
async def test_the_official_client_is_not_silently_downgraded(proxy, calendar, state, route):
    if state == "only the session era":
        calendar.revisions = (SESSION,)
    if state != "unapproved":
        await proxy.approve("calendar")

    async with mcp.Client(await proxy.url(route)) as client:
        assert client.protocol_version == STATELESS
        result = await client.call_tool("echo" if route else "calendar_echo", {"text": "x"})

    assert result.is_error == (state == "unapproved")


async def test_a_refusal_is_a_result_that_the_model_can_read_and_no_login_loop(
    proxy, calendar, era
):
    await proxy.approve("calendar")
    await proxy.policy('deny contains "titles are lower case" if input.arguments.title == "X"')

    reply = await (await proxy.host("calendar", era)).call("create_event", title="X")

    assert (reply.status, reply.result["isError"]) == (200, True)
    assert "titles are lower case" in reply.text
    record = await proxy.recorded(kind="refusal")
    assert record["decision"]["deny"] == ["titles are lower case"]
    assert reply.refusal_details == {
        "type": "denied",
        "operation_id": record["operation_id"],
        "retry": False,
        "retry_after": None,
        "may_have_been_sent": False,
    }


async def test_a_paged_list_comes_in_one_page_with_names_unchanged(proxy, calendar, era):
    calendar.page_size = 1
    calendar.tool("a.Long-name_" + "x" * 52)(calendar.tool_handlers["echo"])
    await proxy.approve("calendar")

    listed = (await (await proxy.host("calendar", era)).request("tools/list")).result

    assert [tool["name"] for tool in listed["tools"]] == list(calendar.tools)
    assert "nextCursor" not in listed


async def test_ids_tokens_and_cancellations_do_not_collide_on_a_shared_connection(
    proxy, start_upstream
):
    calendar = await proxy.add(
        "calendar", await start_upstream("stdio", [SESSION]), shared=True, approve=True
    )
    first, second = [await proxy.host("calendar", SESSION) for _ in range(2)]
    calls = [
        host.start(host.request("tools/call", {"name": "wait"}, meta={"progressToken": id}, id=id))
        for host, id in [(first, 1), (first, "1"), (second, 1)]
    ]
    await eventually(
        lambda: len(calendar.blocked) == 3 and len(first.notifications + second.notifications) == 3
    )

    calls[0].cancel()
    await eventually(lambda: len(calendar.blocked) == 2)
    calendar.release()

    assert [(await call).body["id"] for call in calls[1:]] == ["1", 1]
    assert {params["progressToken"] for params in first.heard("progress")} == {1, "1"}
    assert len({call.connection for call in calendar.calls}) == 1
    assert calendar.violations == []


async def test_after_a_restart_of_the_proxy_an_old_session_gets_404(proxy, calendar):
    await proxy.approve("calendar")
    host = await proxy.host("calendar", SESSION)
    await proxy.restart()

    assert (await host.call("echo")).status == 404
    await host.initialize()
    assert not (await host.call("echo")).refusal


async def test_ending_a_session_ends_the_upstreams(proxy, calendar):
    await proxy.approve("calendar")
    host = await proxy.host("calendar", SESSION)
    await host.call("echo")

    assert (await host.end_session()).status == 200

    await eventually(lambda: not calendar.open_connections)
    assert (await host.call("echo")).status == 404


async def test_a_large_result_is_plain_json_even_if_the_upstream_streamed_it(proxy, calendar):
    calendar.streams = True
    await proxy.approve("calendar")

    async with mcp.Client(await proxy.url("calendar")) as client:
        result = await client.call_tool("large", {"size": 3 << 20})

    assert len(result.content[0].text) == 3 << 20


async def test_the_deadline_is_configured_shown_and_passed_upstream(proxy, calendar):
    await proxy.change("calendar", deadline="2h")
    await proxy.approve("calendar")

    await proxy.call("calendar", "echo")

    deadline = datetime.fromisoformat(calendar.calls[0].meta["pratique/deadline"]).timestamp()
    assert 7100 < deadline - time.time() <= 7200
    assert "deadline 2h" in (await proxy.cli("status", "--full")).stdout


async def test_published_urls_come_from_public_url(proxy, provider, calendar):
    await proxy.trust(provider)
    await proxy.configure(public_url="https://gate.example.com")
    await proxy.approve("calendar")
    balanced = {
        "host": "gate.example.com",
        "x-forwarded-host": "evil.example",
        "x-forwarded-proto": "gopher",
    }
    metadata = "/.well-known/oauth-protected-resource/mcp/calendar"

    challenged = await (await proxy.host("calendar", headers=balanced)).call("echo")
    async with aiohttp.request("GET", proxy.server.url + metadata, headers=balanced) as response:
        document = await response.json()

    assert (
        challenged.headers["www-authenticate"]
        == f'Bearer resource_metadata="https://gate.example.com{metadata}"'
    )
    assert document["resource"] == "https://gate.example.com/mcp/calendar"
    assert document["authorization_servers"] == [provider.url]
    assert not (await proxy.call("calendar", "echo")).refusal


async def test_a_trailing_slash_is_the_same_route(proxy, provider, calendar, start_host):
    await proxy.trust(provider)
    await proxy.approve("calendar")

    host = await start_host(await proxy.url("calendar") + "/", token=await proxy.token("calendar"))

    assert (await host.call("echo", text="x")).text == "x"


async def test_a_disconnect_cancels_nothing_in_the_session_era(proxy, calendar):
    await proxy.approve("calendar")
    host = await proxy.host("calendar", SESSION)
    sending = host.start(host.send(host.message("tools/call", {"name": "wait"})))
    await eventually(lambda: calendar.blocked)

    sending.cancel()
    await asyncio.sleep(0.2)
    calendar.release()

    assert (await proxy.recorded(kind="receipt"))["outcome"] == "ok"


@pytest.mark.parametrize(
    ("meta", "status", "code"),
    [({VERSION: None}, 400, -32602), ({VERSION: "2099-01-01"}, 400, -32022)],
)
async def test_a_stateless_request_must_name_a_served_version(proxy, calendar, meta, status, code):
    host = await proxy.host("calendar")

    reply = await host.request(
        "tools/list", meta=meta, headers={"mcp-protocol-version": meta[VERSION] or STATELESS}
    )

    assert (reply.status, reply.error["code"]) == (status, code)


async def test_a_missing_capability_keeps_its_status(proxy, calendar):
    await proxy.approve("calendar")

    reply = await proxy.call("calendar", "sample")

    assert (reply.status, reply.error["code"]) == (400, -32021)


@pytest.mark.slow
async def test_a_stream_ends_with_its_token(proxy, provider, calendar, era):
    await proxy.trust(provider)
    await proxy.approve("calendar")
    host = await proxy.host(
        "calendar", era, token=await proxy.token("calendar", exp=int(time.time()) + 3)
    )

    stream = await host.listen()

    assert (await stream).status == 200


@pytest.mark.parametrize("upstream_era", [STATELESS, SESSION])
async def test_several_questions_in_several_rounds_cross_the_bridge(
    proxy, start_upstream, era, upstream_era
):
    calendar = await start_upstream("stdio", [upstream_era])

    @calendar.tool("plan")
    async def plan(call):
        form = {"message": "?", "requestedSchema": {"type": "object", "properties": {}}}
        both = await call.ask(
            {key: {"method": "elicitation/create", "params": form} for key in "ab"}
        )
        return f"{sorted(both)} {(await call.sample())['content']['text']}"

    await proxy.add("calendar", calendar, approve=True)
    host = await proxy.host("calendar", era, capabilities=ASKABLE)

    assert (await host.call("plan")).text == "['a', 'b'] Teal."
    assert len(host.questions) == 3
    assert [record["kind"] for record in await proxy.records(target="sampling/createMessage")] == [
        "intent",
        "receipt",
    ]


@pytest.mark.parametrize("transport", ["http", "stdio"])
async def test_a_session_upstream_can_ask_outside_a_call_and_hears_of_new_roots(
    proxy, start_upstream, transport
):
    calendar = await proxy.add("calendar", await start_upstream(transport), approve=True)
    host = await proxy.host("calendar", SESSION, capabilities=ASKABLE)
    await host.listen()

    assert (await calendar.ask("roots/list"))["roots"][0]["uri"] == "file:///project"
    assert await calendar.ask("ping") == {}
    await host.notify("notifications/roots/list_changed")
    await eventually(lambda: calendar.received("notifications/roots/list_changed"))


async def test_a_task_runs_to_its_result_with_its_question(proxy, start_upstream, era):
    await proxy.add("calendar", await start_upstream(with_tasks=True), approve=True)
    capabilities = {**ASKABLE, "extensions": {"io.modelcontextprotocol/tasks": {}}}
    host = await proxy.host("calendar", era, capabilities=capabilities)
    params = {"name": "report", "arguments": {"ask": True}} | (
        {} if host.stateless else {"task": {}}
    )
    created = (await host.request("tools/call", params)).result
    task = {"taskId": created.get("task", created)["taskId"]}

    async def reaches(status):
        found = (await host.request("tasks/get", task)).result
        return found["status"] == status and found

    if host.stateless:
        asking = await eventually(lambda: reaches("input_required"))
        await host.request("tasks/update", task | await host.retry_fields(asking))
        result = (await eventually(lambda: reaches("completed")))["result"]
    else:
        result = (await host.request("tasks/result", task)).result

    assert result["content"][0]["text"] == "Report for Ada"


async def test_a_subscription_is_dropped_upstream_when_its_last_host_leaves(proxy, start_upstream):
    calendar = await proxy.add("calendar", await start_upstream("http", [SESSION]), approve=True)
    first, second = [await proxy.host("calendar") for _ in range(2)]
    streams = [await host.listen("calendar://today") for host in (first, second)]

    streams[0].cancel()
    await proxy.recorded(outcome="cancelled")
    calendar.update_resource("calendar://today", "Lunch")
    await second.hears("resources/updated")
    assert calendar.received("resources/unsubscribe") == []

    streams[1].cancel()
    await eventually(lambda: calendar.received("resources/unsubscribe"))
