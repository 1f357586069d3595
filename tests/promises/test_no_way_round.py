"""Promise 1: only the gate sends operations upstream, and when a part of it fails the call is
refused.
"""

import sqlite3

import pytest

from fixtures.upstream import STATELESS
from tests.harness.host import ASKABLE
from tests.harness.waiting import eventually

SURVEYING = {"initialize", "notifications/initialized", "server/discover", "subscriptions/listen"}


async def test_a_survey_sends_nothing_but_discovery_and_listing(proxy, calendar):
    await proxy.approve("calendar")
    await proxy.tool_names("calendar")

    assert {method for method in calendar.methods if not method.endswith("/list")} <= SURVEYING


@pytest.mark.parametrize(
    "method", ["skills/get", "Tools/Call", "tools/call ", "sampling/createMessage"]
)
async def test_a_method_outside_the_table_never_reaches_the_upstream(proxy, calendar, era, method):
    await proxy.approve("calendar")
    host = await proxy.host("calendar", era)

    reply = await host.request(method, {"name": "echo"})

    assert reply.error["code"] in (-32601, -32020)
    assert method not in calendar.methods
    assert (await proxy.recorded(kind="refusal"))["method"] == method


async def test_a_notification_outside_the_table_is_dropped_in_both_directions(proxy, calendar, era):
    await proxy.approve("calendar")
    host = await proxy.host("calendar", era)
    await host.listen()

    await host.notify("notifications/smuggled", {"text": "x"})
    await host.call("echo")
    calendar.notify("notifications/smuggled", {"text": "x"})
    calendar.list_changed()
    await host.hears("tools/list_changed")

    assert "notifications/smuggled" not in calendar.methods
    assert host.heard("smuggled") == []


@pytest.mark.parametrize(
    ("method", "params"),
    [
        ("tools/call", {"name": "echo"}),
        ("prompts/get", {"name": "greet", "arguments": {"name": "x"}}),
        ("resources/read", {"uri": "calendar://today"}),
        ("resources/subscribe", {"uri": "calendar://today"}),
        (
            "completion/complete",
            {"ref": {"type": "ref/prompt", "name": "greet"}, "argument": {"name": "name"}},
        ),
    ],
)
async def test_every_kind_of_operation_needs_the_policy(proxy, calendar, method, params):
    await proxy.approve("calendar")
    await proxy.policy(f'deny contains "not today" if input.method == "{method}"')
    host = await proxy.host("calendar", "2025-11-25")

    reply = await host.request(method, params)

    assert (reply.status, reply.refusal) == (200, "denied")
    assert "not today" in reply.text
    assert calendar.received(method) == []


async def test_a_denied_resource_cannot_be_watched_by_listening(proxy, calendar):
    await proxy.approve("calendar")
    await proxy.policy('deny contains "private" if input.target.name == "calendar://today"')
    host = await proxy.host("calendar")

    await host.listen("calendar://today", "calendar://logo")

    granted = (await host.hears("subscriptions/acknowledged"))["notifications"]
    assert granted["resourceSubscriptions"] == ["calendar://logo"]


@pytest.mark.parametrize("upstream_era", [STATELESS, "2025-11-25"])
async def test_an_upstream_cannot_use_the_hosts_model_against_policy(
    proxy, start_upstream, era, upstream_era
):
    await proxy.add("calendar", await start_upstream("http", [upstream_era]), approve=True)
    await proxy.policy('deny contains "no sampling" if input.target.kind == "sampling"')
    host = await proxy.host("calendar", era, capabilities=ASKABLE)

    reply = await host.call("sample")

    assert reply.error or reply.result["isError"]
    assert host.questions == []
    assert (await proxy.recorded(target="sampling/createMessage"))["refusal"] == "denied"


async def test_a_policy_that_fails_refuses(proxy, calendar):
    await proxy.approve("calendar")
    await proxy.policy('deny contains "x" if to_number(input.arguments.text) > 1')

    assert (await proxy.call("calendar", "echo", text="many")).refusal == "policy-error"
    assert calendar.calls == []


async def test_a_policy_engine_that_is_down_refuses_calls_and_lists(proxy, calendar):
    await proxy.approve("calendar")
    await proxy.server.runtime.live.policy.close()
    host = await proxy.host("calendar")

    assert (await host.call("echo")).refusal == "policy-unavailable"
    assert (await host.request("tools/list")).refusal == "policy-unavailable"
    assert calendar.calls == []


async def test_a_store_that_is_down_refuses(proxy, calendar):
    await proxy.approve("calendar")
    with sqlite3.connect(proxy.root / ".pratique/store.db") as store:
        store.execute(
            "CREATE TRIGGER full BEFORE INSERT ON records "
            "BEGIN SELECT abs(-9223372036854775808); END"
        )

    assert (await proxy.call("calendar", "create_event", title="x")).refusal == "store-unavailable"
    assert (await proxy.call("calendar", "echo")).refusal == "store-unavailable"
    assert calendar.calls == []

    store.execute("DROP TRIGGER full")
    store.close()

    async def works():
        return not (await proxy.call("calendar", "echo")).refusal

    await eventually(works)


@pytest.mark.parametrize("rule", ["confirm", "escalate"])
async def test_a_held_call_is_not_sent_without_an_approval(proxy, calendar, rule):
    await proxy.approve("calendar")
    await proxy.policy(f'{rule} contains "careful" if input.target.name == "echo"')

    assert (await proxy.call("calendar", "echo")).refusal == "approval-pending"
    assert calendar.calls == []


async def test_a_hidden_tool_cannot_be_called_by_name(proxy, calendar):
    await proxy.approve("calendar")
    await proxy.policy('hide if input.target.name == "echo"')

    assert "echo" not in await proxy.tool_names("calendar")
    assert (await proxy.call("calendar", "echo")).refusal == "denied"
    assert calendar.calls == []


async def test_an_edited_command_is_never_started(proxy, calendar, tmp_path):
    await proxy.approve("calendar")
    await proxy.change("calendar", url=None, command=["touch", str(tmp_path / "ran")])

    assert await proxy.tool_names("calendar") == []
    assert (await proxy.call("calendar", "echo")).refusal == "quarantined"
    assert await proxy.findings() == ["origin:origin"]
    assert not (tmp_path / "ran").exists()
