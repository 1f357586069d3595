"""Another upstream answers for one that is down, if that neither acts twice nor allows more."""

import asyncio
import json

import pytest

from tests.harness.waiting import eventually

pytestmark = pytest.mark.slow

ANSWERED_BY = "pratique/answered-by"


@pytest.fixture
async def spare(proxy, start_upstream):
    await proxy.policy("allow := true", file="main.rego")
    return await proxy.add("spare", await start_upstream(), approve=True)


@pytest.fixture
async def main(proxy, start_upstream, spare):
    return await proxy.add("main", await start_upstream(), fallback=["spare"], approve=True)


def create(host, key="k1", tool="create_event"):
    call = {"name": tool, "arguments": {"title": "lunch"}}
    return host.request("tools/call", call, meta=key and {"pratique/idempotency-key": key})


def cut_during(upstream, tool, *, progress=False):
    async def cut(call):
        if progress:
            await call.progress(1)
            await upstream.block(call)
        upstream.crash()
        await asyncio.Future()

    upstream.tool_handlers[tool] = cut


@pytest.mark.parametrize("route", ["main", None])
async def test_a_dead_primary_is_served_by_its_fallback(proxy, main, spare, era, route):
    await main.stop()
    host, tool = await proxy.host(route, era), "create_event" if route else "main_create_event"

    assert tool in await host.tool_names()
    reply = await create(host, tool=tool)

    assert (reply.text, reply.result["_meta"][ANSWERED_BY]) == ("Created lunch", "spare")
    assert (len(main.effects), len(spare.effects)) == (0, 1)
    refused = await proxy.recorded(upstream="main", target="create_event")
    receipt = await proxy.recorded(upstream="spare", outcome="ok")
    assert (refused["refusal"], refused["attempts"]) == ("upstream-unavailable", 0)
    assert receipt["fallback_for"] == {"upstream": "main", "operation_id": refused["operation_id"]}


async def test_a_primary_that_answers_or_refuses_is_left_to_it(proxy, main, spare):
    assert ANSWERED_BY not in (await proxy.call("main", "echo")).result.get("_meta", {})
    assert (await proxy.call("main", "fail")).result["isError"]
    main.redescribe("echo", "Something else.")
    await eventually(lambda: proxy.findings("main"))

    assert (await proxy.call("main", "echo")).refusal == "quarantined"
    assert not spare.calls


async def test_a_call_that_may_have_been_sent_does_not_fall_back(proxy, main, spare):
    cut_during(main, "create_event")
    cut_during(main, "echo")
    host = await proxy.host("main")

    assert (await create(host)).refusal == "outcome-unknown"
    assert (await host.call("echo")).refusal == "upstream-unavailable"
    await main.stop()
    assert (await create(host)).refusal == "outcome-unknown"
    assert (await create(await proxy.host("spare"))).refusal == "outcome-unknown"
    assert not spare.calls


async def test_a_refusal_says_that_the_fallback_was_tried_only_if_it_was(proxy, main, spare):
    await proxy.change("main", breaker={"failures": 1, "pause": "1m"})
    cut_during(spare, "create_event")
    await main.stop()
    host = await proxy.host("main")

    first, repeat = await create(host), await create(host)

    assert (first.refusal, repeat.refusal, len(spare.calls)) == (*["outcome-unknown"] * 2, 1)
    assert first.text.startswith("main is unavailable, so its fallback spare was tried.")
    assert repeat.text.startswith(
        "main is unavailable, and this call was not sent to its fallback spare. The same call was"
    )


async def test_a_repeatable_read_falls_back_unless_it_gave_output(proxy, main, spare):
    await proxy.change("main", retries=0)
    await proxy.approve("main", "echo", "count", labels=["repeatable"])
    cut_during(main, "echo")
    cut_during(main, "count", progress=True)
    host = await proxy.host("main")

    counting = host.start(host.request("tools/call", {"name": "count"}, meta={"progressToken": 1}))
    await eventually(lambda: host.notifications)
    main.release()

    assert (await counting).refusal == "upstream-unavailable"
    assert (await host.call("echo", text="hi")).result["_meta"][ANSWERED_BY] == "spare"
    assert [call.params["name"] for call in spare.calls] == ["echo"]


async def test_a_repeat_of_a_key_never_runs_at_both(
    either_store, proxy, main, spare, start_upstream
):
    await proxy.change("main", breaker={"failures": 0})
    host = await proxy.host("main")
    assert not (await create(host, "k1")).refusal
    await main.stop()

    repeat, *racing = await asyncio.gather(
        create(host, "k1"), *(create(host, "k2") for _ in range(5))
    )
    back = await start_upstream(port=int(main.url.split(":")[2].split("/")[0]))
    await eventually(lambda: answers_itself(host))
    late = await create(host, "k2")

    assert repeat.text == "Created lunch" and ANSWERED_BY not in repeat.result.get("_meta", {})
    assert {each.result["_meta"][ANSWERED_BY] for each in (*racing, late)} == {"spare"}
    assert [len(each.effects) for each in (main, spare, back)] == [1, 1, 0]


async def answers_itself(host):
    return ANSWERED_BY not in (await host.call("echo")).result.get("_meta", {})


async def test_one_key_that_races_at_both_has_one_effect(proxy, main, spare):
    hosts = [await proxy.host("main"), await proxy.host("spare")]
    await asyncio.gather(*(host.call("echo") for host in hosts))

    replies = await asyncio.gather(*(create(hosts[number % 2]) for number in range(10)))

    assert {reply.text for reply in replies} == {"Created lunch"}
    assert len(main.effects) + len(spare.effects) == 1


async def test_only_the_same_tool_falls_back_and_check_lists_the_others(proxy, main, spare):
    spare.redescribe("create_event", "Other words, and the same schema.")
    spare.redescribe("echo", inputSchema={"type": "object"})
    spare.redescribe("count", outputSchema={"type": "object"})
    await proxy.revoke("spare", "echo", "count", "large")
    await proxy.approve("spare", "create_event", "echo", "count")
    await proxy.approve("spare", "log", effect="write")
    report = json.loads((await proxy.cli("check", "--json")).stdout)
    await main.stop()

    for tool in ("echo", "count", "log", "large"):
        assert (await proxy.call("main", tool)).refusal == "upstream-unavailable"
    assert not spare.calls
    assert (await proxy.call("main", "create_event", title="x")).text == "Created x"
    assert [each for each in report["warnings"] if "fall back" in each] == [
        "count of main can't fall back to spare: its output schema differs.",
        "echo of main can't fall back to spare: its input schema differs.",
        "large of main can't fall back to spare: no tool of that name is approved.",
        "log of main can't fall back to spare: its effect is write, and not read.",
    ]


async def test_a_fallback_that_is_unusable_is_passed_over(proxy, main, spare, start_upstream):
    third = await proxy.add("third", await start_upstream(), approve=True)
    await proxy.change("main", fallback=["spare", "third"])
    # Both forms are approved, and the one that is on offer is not the primary's.
    spare.redescribe("echo", inputSchema={"type": "object"})
    await proxy.approve("spare")
    await main.stop()

    assert (await proxy.call("main", "echo")).result["_meta"][ANSWERED_BY] == "third"
    await third.stop()
    assert (await proxy.call("main", "echo")).refusal == "upstream-unavailable"
    assert not spare.calls


@pytest.mark.parametrize(
    ("denied", "refusal"), [("main", "upstream-unavailable"), ("spare", "denied")]
)
async def test_policy_must_allow_the_call_at_both(proxy, main, spare, denied, refusal):
    await proxy.policy(f'deny contains "no" if input.upstream.name == "{denied}"')
    await main.stop()

    assert (await proxy.call("main", "echo")).refusal == refusal
    assert not spare.calls


async def test_a_tool_that_is_revoked_at_the_primary_does_not_fall_back(proxy, main, spare):
    await proxy.change("main", breaker={"failures": 1, "pause": "1m"})
    await proxy.revoke("main", "echo")
    await main.stop()
    await proxy.call("main", "count")

    assert (await proxy.call("main", "echo")).refusal == "upstream-unavailable"
    assert [call.params["name"] for call in spare.calls] == ["count"]


async def test_an_approval_for_the_primary_is_needed_again_for_the_fallback(proxy, main, spare):
    await proxy.policy('confirm contains "careful" if input.upstream.name == "main"')
    host = await proxy.host("main")
    first = (await create(host)).refusal_details
    await proxy.grant(first["approval_id"])
    await main.stop()

    second = (await create(host)).refusal_details

    assert (second["type"], second["fallback"]) == ("approval-pending", "spare")
    assert second["approval_id"] != first["approval_id"] and not spare.calls
    await proxy.grant(second["approval_id"])
    assert (await create(host)).text == "Created lunch"


@pytest.mark.parametrize("held_at", ["main", "spare"])
async def test_a_denial_holds_at_both(proxy, main, spare, held_at):
    await proxy.policy(f'confirm contains "careful" if input.upstream.name == "{held_at}"')
    hosts = [await proxy.host(name) for name in (held_at, "main", "spare")]
    held = await create(hosts[0])
    (await proxy.cli("approvals", "deny", held.refusal_details["approval_id"])).succeeded()

    assert [(await create(host)).refusal for host in hosts] == ["denied"] * 3
    await main.stop()
    assert (await create(hosts[1])).refusal == "denied"
    assert not (main.calls or spare.calls)


@pytest.mark.parametrize(
    ("at_spare", "approvers"),
    [(["ops"], None), (["ops", "finance"], ["finance"]), ([], ["finance"])],
)
async def test_only_the_primarys_approvers_can_approve(proxy, main, spare, at_spare, approvers):
    groups = json.dumps({"main": ["finance"], "spare": at_spare})
    await proxy.policy(
        'escalate contains "costly"\n\n'
        f"groups := {groups}\n\n"
        "approvers contains group if some group in groups[input.upstream.name]"
    )
    await main.stop()

    reply = await create(await proxy.host("main"))

    assert reply.refusal == ("approval-pending" if approvers else "upstream-unavailable")
    pending = await (await proxy.services()).approvals.listed("pending")
    assert [each.request["approvers"] for each in pending] == ([approvers] if approvers else [])


async def test_a_fallback_must_taint_history_as_the_primary_would(proxy, main, spare):
    await proxy.change("main", labels=["private"])
    await main.stop()

    assert (await create(await proxy.host("main"))).refusal == "upstream-unavailable"
    assert "it lacks the label private" in (await proxy.cli("check", "--no-survey")).stderr


async def test_a_tool_set_gets_the_fallback_of_its_tool_and_no_more(proxy, main, spare):
    await proxy.configure(toolsets={"desk": {"tools": ["main/create_event"]}})
    await main.stop()
    host = await proxy.host("desk")

    assert (await create(host, tool="main_create_event")).text == "Created lunch"
    assert (await create(host, "k2", "spare_create_event")).refusal == "not-found"


async def test_the_fallback_gets_its_own_credential(proxy, main, spare):
    for name in ("main", "spare"):
        headers = {"authorization": f"Bearer key-of-{name}"}
        await proxy.change(name, credential={"type": "static", "headers": headers})
    await main.stop()

    await proxy.call("main", "echo")

    assert spare.calls[0].headers["authorization"] == "Bearer key-of-spare"


async def test_a_fallback_begins_no_task_that_the_host_could_not_follow(proxy, start_upstream):
    await proxy.add("spare", await start_upstream(with_tasks=True), approve=True)
    main = await start_upstream(with_tasks=True)
    await proxy.add("main", main, fallback=["spare"], approve=True)
    host = await proxy.host(
        "main", capabilities={"extensions": {"io.modelcontextprotocol/tasks": {}}}
    )
    assert (await host.call("report")).result["resultType"] == "task"
    await main.stop()

    assert (await host.call("report")).text == "Report for everybody"


async def test_a_host_on_stdio_that_is_given_one_upstream_gets_its_fallback(proxy, main, spare):
    await main.stop()
    host = await proxy.host("main", "2025-11-25", over="stdio")

    assert "echo" in await host.tool_names()
    assert (await host.call("echo")).result["_meta"][ANSWERED_BY] == "spare"
