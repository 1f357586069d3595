"""Edits take effect without a restart, all at once, or not at all."""

import pytest

from tests.harness.waiting import eventually

SESSION = "2025-11-25"
DENY = 'package pratique\n\ndeny contains "edited" if input.target.effect == "read"\n'


async def test_an_edit_is_noticed_and_restarts_no_child(proxy, start_upstream):
    calendar = await proxy.add("calendar", await start_upstream("stdio"), approve=True)
    await proxy.call("calendar", "echo")

    proxy.write("policies/extra.rego", DENY)

    async def is_denied():
        return (await proxy.call("calendar", "echo")).refusal == "denied"

    await eventually(is_denied)
    await proxy.call("calendar", "create_event", title="x")
    assert len({call.connection for call in calendar.calls}) == 1


@pytest.mark.parametrize(
    ("file", "content", "said"),
    [
        ("pratique.yaml", "version: 1\nupstream: {}\n", "pratique.yaml:2"),
        ("pratique.yaml", "version: 1\npublic_url: https://gate.example.com\n", "in local mode"),
        ("policies/extra.rego", "package pratique\n\ndeny contains 1 if input.targt\n", "policies/extra.rego:3"),
        ("registry/calendar.json", "{", "registry/calendar.json"),
    ],
)
async def test_a_broken_edit_leaves_the_last_good_release_and_says_why(proxy, calendar, file, content, said):
    await proxy.approve("calendar")

    proxy.write(file, content)
    await proxy.reload()

    assert not (await proxy.call("calendar", "echo")).refusal
    status = await proxy.cli("status", "--json")
    assert status.status == 1
    assert said in status.json["servers"][0]["problem"]


async def test_a_running_call_ends_on_the_release_that_it_began_with(proxy, start_upstream):
    calendar = await proxy.add("calendar", await start_upstream("stdio"), approve=True)
    began_on = proxy.server.runtime.live
    host = await proxy.host("calendar")
    waiting = host.start(host.call("wait"))
    await eventually(lambda: calendar.blocked)

    await proxy.policy(DENY)
    await proxy.configure(upstreams={})
    assert began_on.policy.healthy()
    calendar.release()

    assert (await waiting).text == "Released"
    assert (await proxy.recorded(kind="receipt"))["release"] == began_on.gates.release.digest
    await eventually(lambda: not calendar.open_connections and not began_on.policy.healthy())


async def test_a_subscription_passes_each_new_policy(proxy, calendar, era):
    await proxy.approve("calendar")
    host = await proxy.host("calendar", era)
    await host.listen("calendar://today")

    await proxy.policy("# nothing new")
    await host.hears("resources/updated")
    await host.hears("tools/list_changed")

    await proxy.policy(DENY)
    assert (await proxy.recorded(kind="refusal", target="calendar://today"))["refusal"] == "denied"
    await eventually(lambda: not any(each.subscribed for each in calendar.open_connections))
    await eventually(lambda: not any("resourceSubscriptions" in each.granted for each in calendar.listeners))
