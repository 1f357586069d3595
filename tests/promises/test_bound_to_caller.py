"""Promise 5: whatever is held for one caller is out of every other's reach."""

import pytest

from fixtures.upstream import STATELESS
from tests.harness.host import ASKABLE
from tests.harness.waiting import eventually

SESSION = "2025-11-25"
TASKS = {"extensions": {"io.modelcontextprotocol/tasks": {}}}


@pytest.fixture
async def host_for(proxy, provider):
    await proxy.trust(provider, tenant_claim="org")

    async def host_for(subject, revision=STATELESS, org="north", route="calendar", **options):
        return await proxy.host(
            route, revision, token=await proxy.token(route, subject, org=org), **options
        )

    return host_for


@pytest.mark.parametrize(("subject", "org"), [("mallory", "north"), ("alice", "south")])
async def test_a_stolen_session_id_opens_nothing(proxy, calendar, host_for, subject, org):
    await proxy.approve("calendar")
    alice = await host_for("alice", SESSION)
    thief = await host_for(subject, SESSION, org)
    thief.session_id = alice.session_id

    assert (await thief.call("echo")).status == 404
    assert (await thief.send(None, verb="GET")).status == 404
    assert (await thief.end_session()).status == 404
    assert calendar.calls == []
    assert not (await alice.call("echo")).refusal


async def test_a_session_belongs_to_its_route(proxy, calendar, host_for):
    await proxy.approve("calendar")
    everywhere = await host_for("alice", SESSION, route=None)
    everywhere.session_id = (await host_for("alice", SESSION)).session_id

    assert (await everywhere.request("ping")).status == 404


@pytest.mark.parametrize("upstream_era", [STATELESS, SESSION])
async def test_request_state_is_good_once_for_one_caller_and_one_call(
    proxy, start_upstream, host_for, upstream_era
):
    await proxy.add("calendar", await start_upstream("http", [upstream_era]), approve=True)
    alice, mallory = [
        await host_for(subject, capabilities=ASKABLE) for subject in ("alice", "mallory")
    ]
    call = {"name": "elicit", "arguments": {"amount": 1}}
    retry = await alice.retry_fields((await alice.round("tools/call", call)).result)

    attempts = [
        await mallory.round("tools/call", call | retry),
        await alice.round("tools/call", call | retry | {"arguments": {"amount": 1000}}),
        await alice.round("tools/call", call | retry | {"name": "sample"}),
        await alice.round(
            "tools/call", call | retry | {"requestState": retry["requestState"][:-2] + "AA"}
        ),
    ]

    assert [attempt.error["code"] for attempt in attempts] == [-32602] * 4
    assert "fixture-state" not in retry["requestState"]
    assert "Ada" in (await alice.round("tools/call", call | retry)).text
    assert (await alice.round("tools/call", call | retry)).error["code"] == -32602


async def test_a_session_host_cannot_supply_an_upstreams_request_state(proxy, start_upstream):
    calendar = await proxy.add("calendar", await start_upstream("http", [STATELESS]), approve=True)
    host = await proxy.host("calendar", SESSION)

    await host.request(
        "tools/call", {"name": "echo", "requestState": "stolen", "inputResponses": {"q": {}}}
    )

    assert calendar.calls[0].params.keys().isdisjoint({"requestState", "inputResponses"})


async def test_callers_and_sessions_do_not_share_a_child(proxy, start_upstream, host_for):
    calendar = await proxy.add("calendar", await start_upstream("stdio"), approve=True)
    hosts = [
        ("alice", STATELESS),
        ("alice", STATELESS),
        ("bob", STATELESS),
        ("alice", SESSION),
        ("alice", SESSION),
    ]

    for subject, revision in hosts:
        await (await host_for(subject, revision)).call("echo")

    first, again, *others = [call.connection.pid for call in calendar.calls]
    assert first == again
    assert len({first, *others}) == 4


async def test_on_a_shared_child_nobody_gets_anothers_question_or_log(
    proxy, start_upstream, host_for
):
    calendar = await proxy.add(
        "calendar", await start_upstream("stdio", [SESSION]), shared=True, approve=True
    )
    alice, bob = [await host_for(subject, capabilities=ASKABLE) for subject in ("alice", "bob")]
    await bob.set_log_level("debug")
    waiting = bob.start(bob.call("wait"))
    await eventually(lambda: calendar.blocked)

    await alice.call("log")
    asked = await alice.call("elicit")
    calendar.release()
    await waiting

    assert "which host" in asked.text
    assert bob.questions == bob.heard("message") == []
    assert len({call.connection for call in calendar.calls}) == 1


async def start_task(host):
    params = {"name": "report", "arguments": {"wait": True}} | (
        {} if host.stateless else {"task": {}}
    )
    result = (await host.request("tools/call", params)).result
    return {"taskId": result.get("task", result)["taskId"]}


@pytest.mark.parametrize("route", ["calendar", None])
async def test_anothers_task_does_not_exist_even_after_a_restart(
    proxy, start_upstream, host_for, era, route
):
    calendar = await proxy.add(
        "calendar", await start_upstream(with_tasks=True), shared=True, approve=True
    )
    alice = await host_for("alice", era, capabilities=TASKS)
    task = await start_task(alice)
    await proxy.restart()
    alice, mallory = [
        await host_for(subject, era, route=route, capabilities=TASKS)
        for subject in ("alice", "mallory")
    ]

    for method in (
        "tasks/get",
        "tasks/cancel",
        "tasks/update" if era == STATELESS else "tasks/result",
    ):
        assert (await mallory.request(method, task)).refusal == "not-found"
        assert calendar.received(method) == []
    await alice.request("tasks/get", task)
    assert len(calendar.received("tasks/get")) == 1


async def test_anothers_task_is_not_listed_followed_or_joined(proxy, start_upstream, host_for):
    await proxy.add("calendar", await start_upstream(with_tasks=True), shared=True, approve=True)
    alice, mallory = [await host_for(subject, SESSION) for subject in ("alice", "mallory")]
    task = await start_task(alice)

    assert [one["taskId"] for one in (await alice.request("tasks/list")).result["tasks"]] == [
        task["taskId"]
    ]
    assert (await mallory.request("tasks/list")).result["tasks"] == []
    related = {"io.modelcontextprotocol/related-task": task}
    assert (
        await mallory.request("tools/call", {"name": "echo"}, meta=related)
    ).refusal == "not-found"

    followed = await start_task(await host_for("alice", capabilities=TASKS))
    listener = await host_for("mallory", capabilities=TASKS)
    await listener.listen(taskIds=[followed["taskId"]])
    assert (await listener.hears("subscriptions/acknowledged"))["notifications"] == {}


async def test_no_cursor_crosses_and_no_list_is_public(proxy, calendar):
    calendar.page_size = 2
    await proxy.approve("calendar")
    host = await proxy.host("calendar")

    listed = (await host.request("tools/list")).result

    assert (len(listed["tools"]), listed["cacheScope"]) == (len(calendar.tools), "private")
    assert "nextCursor" not in listed
    assert (await host.request("tools/list", {"cursor": "2"})).error["code"] == -32602
