"""Tool sets, which serve a chosen part of the upstreams at `/mcp/NAME`."""

import json

import aiohttp
import pytest

from fixtures.upstream import STATELESS, offers
from pratique.core.caller import LOCAL_CALLER
from pratique.core.descriptors import Effect
from pratique.core.exchange import Target
from pratique.core.jsonrpc import without
from pratique.core.strictjson import dumps, loads
from pratique.policy.input import PolicyInput, encoded, input_document, with_toolset
from pratique.workspace.load import parse_settings
from pratique.workspace.problems import BrokenWorkspace
from tests.harness.waiting import eventually
from tests.promises.test_bound_to_caller import TASKS, start_task

slow = pytest.mark.slow
DESK = {"tools": ["calendar/*_event", "notes/*"], "exclude": ["*/delete_*"]}


@pytest.fixture
async def notes(proxy, calendar, start_upstream):
    notes = await start_upstream(defaults=False, instructions="Keeps notes.")
    notes.tool("echo", properties={"text": {"type": "string"}})(offers.echo)
    notes.resource("notes://first", "Milk")
    await proxy.approve("calendar")
    await proxy.add("notes", notes, approve=True)
    await proxy.configure(toolsets={"desk": DESK})
    return notes


async def read(host, uri):
    reply = await host.request("resources/read", {"uri": uri})
    return reply.refusal or reply.result["contents"][0]["text"]


@pytest.mark.parametrize("over", ["http", pytest.param("stdio", marks=slow)])
async def test_a_set_serves_its_tools_and_no_others(proxy, calendar, notes, era, over):
    await proxy.configure(toolsets={"desk": {**DESK, "rename": {"notes/echo": "say"}}})
    host = await proxy.host("desk", era, over=over)

    assert await host.tool_names() == ["calendar_create_event", "say"]
    assert (await host.call("say", text="x")).text == "x"
    outside = ["calendar_delete_event", "calendar_echo", "notes_echo", "echo", "no_such_tool"]
    replies = [await host.call(name, title="x") for name in outside]
    assert {(each.refusal, each.text) for each in replies} == {
        ("not-found", "The tool set desk has no such tool.")
    }
    assert (calendar.calls, [call.name for call in notes.calls]) == ([], ["echo"])


@slow
async def test_an_upstream_outside_the_set_is_not_mentioned_or_contacted(proxy, calendar, notes):
    await proxy.configure(toolsets={"desk": {"tools": ["*/*"], "exclude": ["calendar/*"]}})
    calendar.requests.clear()
    host = await proxy.host("desk")

    assert (await host.introduce())["instructions"] == "# notes\n\nKeeps notes."
    assert await host.tool_names() == ["notes_echo"]
    assert calendar.requests == []


@slow
async def test_policy_the_records_replay_and_explain_see_the_set(proxy, notes):
    await proxy.call("desk", "notes_echo", text="x")
    in_set = await proxy.recorded(kind="receipt")
    await proxy.call(None, "notes_echo", text="x")
    await proxy.policy(
        'deny contains "no" if [input.toolset, input.upstream.name, input.target.name] == '
        '["desk", "notes", "echo"]'
    )

    assert (await proxy.call("desk", "notes_echo", text="x")).refusal == "denied"
    assert (await proxy.call(None, "notes_echo", text="x")).text == "x"
    assert (await proxy.call("notes", "echo", text="x")).text == "x"
    assert (in_set["toolset"], in_set["upstream"]) == ("desk", "notes")
    [group] = (await proxy.cli("policy", "replay", "--json")).json["groups"]
    assert (group["after"], group["examples"]) == ("deny", [in_set["operation_id"]])
    for asked, verdict in [
        ([in_set["operation_id"]], "deny"),
        (["notes", "echo", "--toolset", "desk"], "deny"),
        (["notes", "echo"], "allow"),
    ]:
        assert (await proxy.cli("policy", "explain", *asked, "--json")).json["verdict"] == verdict


def test_an_input_from_before_tool_sets_is_replayed_with_none():
    asked = PolicyInput("mcp", STATELESS, "tools/call", LOCAL_CALLER, "notes", toolset="desk")
    today = encoded(input_document(asked, Target("tool", "echo", Effect.READ), {"toolset": "x"}))
    earlier = without(loads(today), "toolset")

    assert with_toolset(today) == today
    assert loads(with_toolset(dumps(earlier))) == {**earlier, "toolset": None}


@slow
async def test_prompts_resources_and_completions_are_no_way_round(proxy, calendar, notes, era):
    @notes.tool("link")
    async def link(call):
        return {"content": [{"type": "resource_link", "uri": "notes://first", "name": "1"}]}

    await proxy.approve("notes")
    host = await proxy.host("desk", era)
    await host.call("notes_link")
    argument = {"name": "name", "value": ""}
    references = [
        {"type": "ref/prompt", "name": "calendar_greet"},
        {"type": "ref/resource", "uri": "calendar://days/{day}"},
        {"type": "ref/resource", "uri": "calendar://today"},
    ]

    assert (await host.introduce())["capabilities"].keys() == {"tools", "logging"}
    assert [await host.list(kind) for kind in ("prompts", "resources")] == [[], []]
    assert (await host.request("resources/templates/list")).result["resourceTemplates"] == []
    assert {await read(host, uri) for uri in ("notes://first", "calendar://today")} == {"not-found"}
    assert (await host.request("prompts/get", {"name": "calendar_greet"})).refusal == "not-found"
    for ref in references:
        asked = await host.request("completion/complete", {"ref": ref, "argument": argument})
        assert asked.refusal == "not-found"
    if host.stateless:
        await host.listen("calendar://today")
        granted = (await host.hears("subscriptions/acknowledged"))["notifications"]
        assert "resourceSubscriptions" not in granted
    else:
        subscribed = await host.request("resources/subscribe", {"uri": "calendar://today"})
        assert subscribed.refusal == "not-found"
    reached = {*calendar.methods, *notes.methods}
    assert not reached & {"resources/read", "prompts/get", "completion/complete"}


@slow
async def test_a_set_has_the_prompts_and_resources_that_it_names(proxy, notes):
    named = {"prompts": ["calendar/greet"], "resources": ["notes"]}
    await proxy.configure(toolsets={"desk": DESK | named})
    host = await proxy.host("desk")

    assert [each["name"] for each in await host.list("prompts")] == ["calendar_greet"]
    assert [each["uri"] for each in await host.list("resources")] == ["notes://first"]
    greeting = {"name": "calendar_greet", "arguments": {"name": "Ada"}}
    assert (await host.request("prompts/get", greeting)).result["messages"]
    assert await read(host, "notes://first") == "Milk"
    assert "Nothing today" not in str(
        (await host.request("resources/read", {"uri": "calendar://today"})).body
    )


@slow
async def test_the_task_of_a_tool_outside_the_set_does_not_exist(proxy, start_upstream, era):
    calendar = await start_upstream(with_tasks=True)
    await proxy.add("calendar", calendar, shared=True, approve=True)
    sets = {"with": {"tools": ["calendar/report"]}, "without": {"tools": ["calendar/echo"]}}
    await proxy.configure(toolsets=sets)
    task = await start_task(await proxy.host("calendar", era, capabilities=TASKS))
    inside, outside = [await proxy.host(name, era, capabilities=TASKS) for name in sets]
    related = {"io.modelcontextprotocol/related-task": task}

    last = "tasks/update" if era == STATELESS else "tasks/result"
    for method in ("tasks/get", "tasks/cancel", last):
        assert (await outside.request(method, task)).refusal == "not-found"
        assert calendar.received(method) == []
    joined = await outside.request("tools/call", {"name": "calendar_echo"}, meta=related)
    assert joined.refusal == "not-found"
    assert (await outside.request("tasks/list")).refusal == "unsupported"
    assert (await inside.request("tasks/get", task)).result["taskId"] == task["taskId"]


@slow
async def test_a_host_hears_only_of_the_tasks_of_its_set(proxy, start_upstream):
    calendar = await start_upstream(revisions=["2025-11-25"], with_tasks=True)
    await proxy.add("calendar", calendar, approve=True)
    await proxy.configure(toolsets={"desk": {"tools": ["calendar/echo"]}})
    task = await start_task(await proxy.host("calendar", "2025-11-25"))
    hosts = [await proxy.host(name, "2025-11-25") for name in ("desk", None)]
    for host in hosts:
        await host.listen()
        await host.set_log_level("debug")
        await host.call("calendar_echo")
    await eventually(lambda: sum(bool(each.channel) for each in calendar.open_connections) >= 3)

    calendar.notify("notifications/tasks/status", {**task, "status": "completed"})
    calendar.notify("notifications/message", {"level": "error", "data": "later"})

    for host in hosts:
        await host.hears("message")
    assert [len(host.heard("tasks/status")) for host in hosts] == [0, 1]


@slow
async def test_a_call_that_waited_is_refused_if_its_tool_has_left_the_set(proxy, calendar, notes):
    await proxy.policy('confirm contains "ask" if input.target.name == "create_event"')
    await proxy.configure(approvals={"wait": "20s"})
    host = await proxy.host("desk")
    calling = host.start(host.call("calendar_create_event", title="x"))
    approval = await proxy.pending()

    await proxy.configure(toolsets={"desk": {"tools": ["calendar/echo"]}})
    await proxy.grant(approval)

    assert ((await calling).refusal, calendar.calls) == ("not-found", [])


@slow
async def test_an_edit_of_the_set_reaches_its_hosts_and_the_evidence(proxy, notes, era):
    host = await proxy.host("desk", era)
    await host.listen()

    await proxy.configure(toolsets={"desk": {"tools": ["notes/*"]}})

    await host.hears("tools/list_changed")
    assert await host.tool_names() == ["notes_echo"]

    async def is_recorded():
        return "toolsets.desk.exclude is removed" in json.dumps(await proxy.records(loads=True))

    await eventually(is_recorded)
    await proxy.configure(toolsets=None)
    assert (await host.call("notes_echo")).status == 404


@slow
async def test_a_token_or_a_session_for_one_set_works_nowhere_else(proxy, notes, provider):
    await proxy.configure(toolsets={"desk": DESK, "other": DESK})
    await proxy.trust(provider)
    routes = ["desk", "other", "notes", None]
    tokens = {route: await proxy.token(route) for route in routes}

    for audience, token in tokens.items():
        for route in routes:
            reply = await (await proxy.host(route, token=token)).request("tools/list")
            assert reply.status == (200 if route == audience else 401)
    metadata = f"{proxy.server.url}/.well-known/oauth-protected-resource/mcp/desk"
    async with aiohttp.request("GET", metadata) as response:
        assert (await response.json())["resource"] == await proxy.url("desk")
    first, *others = [await proxy.host(each, "2025-11-25", token=tokens[each]) for each in routes]
    for host in others:
        host.session_id = first.session_id
        assert (await host.request("tools/list")).status == 404


@slow
async def test_check_fails_on_a_pattern_that_matches_nothing_and_on_a_taken_name(proxy, notes):
    assert (await proxy.cli("check", "--no-survey")).status == 0
    desk = {
        "tools": ["calendar/*_event", "notes/ecko"],
        "exclude": ["calendar/echo"],
        "rename": {"calendar/create_event": "calendar_delete_event", "calendar/*": "x"},
        "search": True,
        "favourites": ["calendar/count"],
        "prompts": ["notes/*"],
        "resources": ["x*"],
    }
    await proxy.configure(toolsets={"desk": desk})

    done = await proxy.cli("check", "--no-survey", "--json")

    problems = {each["subject"]: each["problems"] for each in done.json["checks"]}
    assert done.status == 1
    assert [each.split()[0].removeprefix("toolsets.desk.") for each in problems["tool sets"]] == [
        *("tools", "exclude", "rename", "favourites", "prompts", "resources")
    ]
    assert problems["tool sets"][0].endswith('no approved tool. Did you mean "notes/echo"?')
    assert "On /mcp/desk" in problems["names"][0]


@pytest.mark.parametrize(
    ("toolsets", "complaint"),
    [
        ("{Mail: {tools: [mail/*]}}", "is the name of an upstream too"),
        ("{a: {tools: [mail]}}", "must be UPSTREAM/NAME"),
        ("{a: {tools: []}}", "must not be empty"),
        ("{a: {tools: [mail/*], exclude: [mali/send]}}", "does not name one of the MCP upstreams"),
        ("{a: {tools: [mail/*], favourites: [mail/read]}}", "needs search: true"),
        ("{a: {tools: [mail/*], rename: {mail/a: x, mail/b: x}}}", "new name of another tool"),
        ("{a: {tools: [mail/*], rename: {mail/a: a b}}}", "letters, digits"),
        ("{a: {tools: [mail/*], search: true, rename: {mail/a: search_tools}}}", "search's own"),
    ],
)
def test_a_set_that_cannot_work_is_refused(toolsets, complaint):
    with pytest.raises(BrokenWorkspace, match=complaint):
        parse_settings(f"version: 1\nupstreams: {{mail: {{command: [x]}}}}\ntoolsets: {toolsets}\n")
