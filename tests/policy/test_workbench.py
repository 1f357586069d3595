"""`pratique policy`, and observing."""

import json

import pytest

pytestmark = pytest.mark.slow

RULE = """deny contains "no secrets" if {
	input.target.name == "echo"
	contains(object.get(input.arguments, "text", ""), "secret")
}"""


async def test_tests_run_with_coverage_and_a_failure_names_its_place(proxy):
    await proxy.policy('deny contains "never" if input.caller.subject == "nobody"')
    passing = (await proxy.cli("policy", "test", "--json")).succeeded().json
    assert {"file": "policies/extra.rego", "covered": 0, "lines": 1, "missed": [[3, 3]]} in passing[
        "coverage"
    ]
    assert (await proxy.cli("policy", "test", "--min-coverage", "100")).status == 1

    proxy.write("policies/my_test.rego", "\ufeffpackage my_test\r\n\r\ntest_wrong if 1 == 2\r\n")
    failing = await proxy.cli("policy", "test")
    proxy.write("policies/my_test.rego", "package my_test\n\ntest_broken if {")
    broken = await proxy.cli("policy", "test")

    assert failing.status == 1 and "policies/my_test.rego:3: test_wrong" in failing.stdout
    assert broken.status == 1 and "my_test.rego:3" in broken.stderr


async def test_a_rule_that_can_never_fire_is_reported(proxy, calendar):
    await proxy.approve("calendar")
    rules = [
        'deny contains "a" if input.target.name in {"echo", "delete_evnt"}',
        'deny contains "b" if { "echo" == input.target.name; input.arguments.title == "x" }',
        'deny contains "c" if { input.upstream.name == "calender"; object.get(input.arguments, '
        '"txt", "") == "" }',
        'deny contains "d" if { input.target.name != "echo"; input.arguments["title"] == "x" }',
        'deny contains "e" if { input.target.kind == "sampling"; input.arguments.maxTokens > 9 }',
        'deny contains "f" if input.target.name == "calendar://today"',
    ]
    await proxy.policy("\n".join(rules))

    done = await proxy.cli("policy", "test", "--json")

    assert done.status == 1 and done.json["unknown_names"] == [
        'policies/extra.rego:3: no approved tool or prompt is called "delete_evnt". '
        'Did you mean "delete_event"?',
        'policies/extra.rego:4: no argument of echo is called "title".',
        'policies/extra.rego:5: no upstream is called "calender". Did you mean "calendar"?',
        'policies/extra.rego:5: no argument of any tool is called "txt". Did you mean "text"?',
    ]


async def test_explain_gives_the_exact_input_and_the_rules_that_fired(proxy, calendar):
    await proxy.approve("calendar")
    await proxy.policy(RULE)
    operation = (await proxy.call("calendar", "echo", text="a secret")).refusal_details[
        "operation_id"
    ]

    recorded = (await proxy.cli("policy", "explain", operation, "--json")).json
    typed = (
        await proxy.cli("policy", "explain", "calendar", "echo", '{"text": "a secret"}', "--json")
    ).json
    harmless = await proxy.cli("policy", "explain", "calendar", "echo", "--group", "ops")

    fired = [
        (rule["name"], rule["file"], rule["line"]) for rule in recorded["rules"] if rule["decides"]
    ]
    assert fired == [("deny", "policies/extra.rego", 3), ("allow", "policies/main.rego", 5)]
    assert recorded["input"] == await (await proxy.services()).payloads.get(operation, "input")
    # A made-up call comes from no host, so it carries no host's metadata.
    client = {"client_info": {"name": "harness", "version": "1.0.0"}}
    assert (typed["input"]["metadata"], recorded["input"]["metadata"]) == ({}, client)
    assert {**typed["input"], "time": 0, "metadata": client} == {**recorded["input"], "time": 0}
    assert typed["verdict"] == "deny"
    assert (
        harmless.stdout.startswith("allow")
        and "extra.rego" not in harmless.stdout
        and calendar.calls == []
    )
    assert (await proxy.cli("policy", "explain", "calendar", "echo", "[1]")).status == 2


async def test_replay_groups_what_would_change_and_counts_what_it_can_not_see(
    either_store, proxy, calendar
):
    await proxy.approve("calendar")
    for text in ("secret 1", "secret 2", "secret 3", "plain"):
        await proxy.call("calendar", "echo", text=text)
    await proxy.call("calendar", "create_event", title="x")
    await proxy.call("calendar", "no_such_tool")
    await (await proxy.services()).payloads.erase(
        (await proxy.records(kind="receipt"))[0]["operation_id"]
    )
    assert (
        "0 of 4 decisions would change" in (await proxy.cli("policy", "replay")).succeeded().stdout
    )

    await proxy.policy(RULE + '\n\ndeny contains "x" if to_number(input.arguments.title) > 1')
    done = await proxy.cli("policy", "replay", "--json")

    assert done.status == 1 and done.json["not_replayed"] == {"undecided": 1, "not_kept": 1}
    changes = [
        (each["target"], each["before"], each["after"], each["count"])
        for each in done.json["groups"]
    ]
    assert changes == [("echo", "allow", "deny", 2), ("create_event", "allow", "policy-error", 1)]


async def test_observing_records_and_lets_through_but_pins_and_tokens_hold(
    proxy, calendar, provider
):
    await proxy.approve("calendar")
    await proxy.policy(RULE + '\n\nhide if input.target.name == "count"')
    await proxy.configure(mode="observe")
    await proxy.trust(provider)
    calendar.redescribe("create_event", "Changed.")

    assert (await proxy.call("calendar", "echo", text="secret")).text == "secret"
    assert (await proxy.call("calendar", "delete_event", title="x")).refusal is None
    assert [each["observed"] for each in await proxy.records(kind="receipt")] == ["deny", "confirm"]
    assert "count" in await proxy.tool_names("calendar")
    assert (await proxy.call("calendar", "create_event", title="x")).refusal == "quarantined"
    assert (await (await proxy.host("calendar")).call("echo")).status == 401
    assert (
        "OBSERVE ONLY" in (await proxy.cli("status")).stdout
        and "would deny" in (await proxy.cli("log")).stdout
    )
    assert json.loads((await proxy.cli("status", "--json")).stdout)["mode"] == "observe"
