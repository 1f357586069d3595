"""A trial gives the answer that the same call would get."""

import pytest

POLICY = """
deny contains "no secrets" if contains(object.get(input.arguments, "text", ""), "secret")

deny contains "never" if to_number(object.get(input.arguments, "title", "1")) == 0
"""
AS_REFUSAL = {"allow": None, "confirm": "approval-pending"}


async def tried(proxy, tool, arguments, **fields):
    body = {"upstream": "calendar", "tool": tool, "arguments": arguments, **fields}
    status, answer = await proxy.api("/policy", body, role="VIEWER")
    assert status == 200, answer
    return answer["explained"]


async def agreed(proxy, tool, **arguments):
    """Try a call and then make it. Return the refusal, which must be the same."""
    trial = await tried(proxy, tool, arguments)
    refusal = (await proxy.call("calendar", tool, **arguments)).refusal
    foretold = trial["refusal"]["type"] if trial["refusal"] else AS_REFUSAL[trial["verdict"]]
    assert foretold == refusal
    return refusal


async def test_a_trial_and_the_call_agree_at_every_check(proxy, calendar):
    calendar.tool("write_file")(calendar.tool_handlers["echo"])
    await proxy.approve("calendar")
    await proxy.policy(POLICY)

    assert await agreed(proxy, "echo", text="hello") is None
    assert await agreed(proxy, "echo", text="a secret") == "denied"
    assert await agreed(proxy, "create_event") == "invalid-arguments"
    assert await agreed(proxy, "create_event", title="no number") == "policy-error"
    assert await agreed(proxy, "write_file", path=f"{proxy.root}/pratique.yaml") == "protected"
    assert await agreed(proxy, "write_file", path="~/.bashrc") == "approval-pending"
    await proxy.api(f"/approvals/{await proxy.pending()}/deny", {})
    assert await agreed(proxy, "write_file", path="~/.bashrc") == "denied"

    await proxy.configure(mode="observe")
    assert await agreed(proxy, "echo", text="a secret") is None
    assert "Policy would deny" in (await tried(proxy, "echo", {"text": "a secret"}))["note"]
    await proxy.configure(mode=None)

    calendar.redescribe("echo", "Changed.")
    await proxy.tool_names("calendar")
    assert await agreed(proxy, "echo", text="hello") == "quarantined"


@pytest.mark.slow
async def test_a_trial_has_the_callers_history_unless_labels_are_given(proxy, calendar):
    await proxy.approve("calendar")
    await proxy.approve("calendar", "echo", labels=["pii"])
    await proxy.policy('deny contains "after pii" if "pii" in input.history.labels')

    assert (await tried(proxy, "echo", {}, history=["pii"]))["verdict"] == "deny"
    assert [await agreed(proxy, "echo") for _ in range(2)] == [None, "denied"]
    assert (await tried(proxy, "echo", {}, history=["other"]))["verdict"] == "allow"


@pytest.mark.slow
async def test_a_trial_takes_an_issuer_and_leaves_no_trace(proxy, calendar, provider):
    await proxy.approve("calendar")
    await proxy.trust(provider)
    await proxy.configure(auth={**proxy.settings["auth"], "tokens": True})
    await proxy.policy('deny contains "no built-in tokens" if input.caller.issuer == "pratique"')

    assert (await tried(proxy, "delete_event", {"title": "x"}))["verdict"] == "confirm"
    assert (await tried(proxy, "echo", {}, issuer="pratique"))["verdict"] == "deny"
    done = await proxy.cli("policy", "explain", "calendar", "echo", "--issuer", "pratique")
    assert done.stdout.startswith("deny")
    mistaken = {"upstream": "calendar", "tool": "echo", "issuer": "https://other.example"}
    assert (await proxy.api("/policy", mistaken))[0] == 400
    assert {each["kind"] for each in await proxy.records()} == {"act"} and calendar.calls == []
    assert (await proxy.api("/approvals"))[1]["approvals"] == []
