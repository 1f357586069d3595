"""Edits take effect without a restart, all at once, or not at all."""

import pytest

from pratique.workspace.problems import BrokenWorkspace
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
        (
            "policies/extra.rego",
            "package pratique\n\ndeny contains 1 if input.targt\n",
            "policies/extra.rego:3",
        ),
        ("registry/calendar.json", "{", "registry/calendar.json"),
    ],
)
async def test_a_broken_edit_leaves_the_last_good_release_and_says_why(
    proxy, calendar, file, content, said
):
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
    await eventually(
        lambda: not any("resourceSubscriptions" in each.granted for each in calendar.listeners)
    )


async def test_a_reload_never_switches_auth_off(proxy, calendar, provider):
    await proxy.trust(provider)
    await proxy.approve("calendar")

    await proxy.configure(auth=None)

    assert "has no auth" in proxy.server.runtime.problem
    assert (await (await proxy.host("calendar")).call("echo")).status == 401
    await proxy.restart()
    assert (await (await proxy.host("calendar")).call("echo", text="x")).text == "x"


EARLIER_STARTER = """
allow if permitted
permitted if not has_roles
permitted if data.lib.roles.permits(data.roles, input)
has_roles if not_empty(data.roles)
not_empty(value) if not value in {null, {}, []}
"""


@pytest.mark.parametrize("is_earlier", [False, True])
async def test_removing_the_last_role_permits_nobody_new(proxy, calendar, is_earlier):
    if is_earlier:
        proxy.write("policies/data.yaml", "roles:\n")
        await proxy.policy(EARLIER_STARTER, file="main.rego")
    await proxy.approve("calendar")
    assert not (await proxy.call("calendar", "echo")).refusal

    for roles in ("{dev: {groups: [dev], upstreams: [calendar], effects: [read]}}", ""):
        proxy.write("policies/data.yaml", f"roles: {roles}\n")
        await proxy.reload()
        assert (await proxy.call("calendar", "echo")).refusal == "denied"
    assert ("no roles left" in (proxy.server.runtime.problem or "")) == is_earlier


async def test_the_earlier_starter_does_not_start_once_its_roles_are_gone(proxy, calendar):
    proxy.write(
        "policies/data.yaml",
        "roles: {dev: {groups: [dev], upstreams: [calendar], effects: [read]}}",
    )
    await proxy.policy(EARLIER_STARTER, file="main.rego")
    await proxy.approve("calendar")
    assert (await proxy.call("calendar", "echo")).refusal == "denied"
    proxy.write("policies/data.yaml", "roles:\n")

    with pytest.raises(BrokenWorkspace, match="no roles left"):
        await proxy.restart()
