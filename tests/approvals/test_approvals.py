"""An approval is one person's consent to one exact call, once."""

import asyncio
import base64
import hmac
import json

import pytest

from tests.harness.host import ASKABLE, INFO
from tests.harness.waiting import eventually

ESCALATE = (
    'escalate contains "a big one" if input.target.name == "{}"\n\napprovers contains "finance"'
)


def answering(action="accept", **content):
    return {
        "capabilities": ASKABLE,
        "answer": lambda method, params: {"action": action, "content": content},
    }


async def held(host, tool="delete_event", **arguments):
    reply = await host.call(tool, **{"title": "x"} | arguments)
    assert reply.refusal == "approval-pending", reply.text
    return reply.refusal_details["approval_id"]


async def test_a_granted_call_runs_once_even_after_a_restart(either_store, proxy, calendar):
    await proxy.approve("calendar")
    host = await proxy.host("calendar")
    refused = await host.call("delete_event", title="x")
    approval = refused.refusal_details["approval_id"]
    assert "pratique approvals" not in refused.text
    assert await held(host) == approval

    assert (await proxy.cli("approvals", "grant", approval)).status == 1
    assert (
        'title: "x"'
        in (await proxy.cli("approvals", "grant", approval, "--yes")).succeeded().stdout
    )
    await proxy.restart()
    host = await proxy.host("calendar")

    assert (await host.call("delete_event", title="x")).text == "Deleted x"
    assert await held(host) != approval
    assert len(calendar.effects) == 1


async def test_one_changed_argument_voids_an_approval(proxy, calendar):
    await proxy.approve("calendar")
    host = await proxy.host("calendar")
    await proxy.grant(await held(host, amount=1))

    await held(host, amount=2)
    await held(host, amount=1, extra=None)
    await held(host, amount=True)

    assert calendar.effects == []
    assert not (await host.call("delete_event", amount=1.0, title="x")).refusal


async def test_an_approval_is_bound_to_caller_client_descriptor_and_price(
    proxy, provider, calendar
):
    await proxy.trust(provider)
    await proxy.approve("calendar")

    async def host_for(subject, client):
        return await proxy.host(
            "calendar", token=await proxy.token("calendar", subject, client_id=client)
        )

    alice = await host_for("alice", "editor")
    await proxy.grant(await held(alice))

    await held(await host_for("bob", "editor"))
    await held(await host_for("alice", "another"))
    await proxy.change("calendar", prices={"delete_event": "5"})
    await held(alice)
    await proxy.change("calendar", prices=None)
    calendar.redescribe("delete_event", "Delete every event.")
    await proxy.approve("calendar")
    await alice.list()
    await held(alice)
    assert calendar.effects == []


async def test_an_approval_expires(proxy, calendar):
    await proxy.configure(approvals={"wait": "0s", "expiry": "1s"})
    await proxy.approve("calendar")
    host = await proxy.host("calendar")
    await proxy.grant(await held(host))

    await asyncio.sleep(1)

    await held(host)


@pytest.mark.parametrize("tool", ["delete_event", "create_event"])
@pytest.mark.slow
async def test_fifty_racing_uses_of_one_approval_cause_one_effect(
    either_store, proxy, calendar, tool
):
    await proxy.policy('confirm contains "careful" if input.target.name == "create_event"')
    await proxy.approve("calendar")
    hosts = [await proxy.host("calendar")]
    await proxy.serve()
    hosts.append(await proxy.host("calendar"))
    await asyncio.gather(*(host.call("echo") for host in hosts))
    await proxy.grant(await held(hosts[0], tool))

    replies = await asyncio.gather(
        *(hosts[number % 2].call(tool, title="x") for number in range(50))
    )

    assert len(calendar.effects) == 1
    assert [reply.refusal for reply in replies].count(None) == 1
    assert {reply.refusal for reply in replies} <= {None, "approval-pending", "duplicate"}


@pytest.mark.parametrize("verdict", ["grant", "deny", "policy", "revoke"])
async def test_a_waiting_call_is_released_and_passes_the_gate_again(proxy, calendar, verdict):
    await proxy.configure(approvals={"wait": "45s"})
    await proxy.approve("calendar")
    host = await proxy.host("calendar")
    calling = host.start(host.call("delete_event", title="x"))
    approval = await proxy.pending()

    if verdict == "policy":
        await proxy.policy('deny contains "no more" if input.target.name == "delete_event"')
    if verdict == "revoke":
        await proxy.revoke("calendar", "delete_event")
    await (proxy.cli("approvals", "deny", approval) if verdict == "deny" else proxy.grant(approval))

    assert (await calling).refusal == {"grant": None, "revoke": "revoked"}.get(verdict, "denied")
    assert len(calendar.effects) == (verdict == "grant")


@pytest.mark.parametrize(
    ("action", "refusal"), [("accept", None), ("decline", "denied"), ("cancel", "approval-pending")]
)
async def test_confirm_asks_through_the_host(proxy, calendar, era, action, refusal):
    await proxy.approve("calendar")
    host = await proxy.host("calendar", era, **answering(action))

    assert (await host.call("delete_event", title="Dentist\u202e")).refusal == refusal

    [question] = host.questions
    assert "this cannot be undone" in question["params"]["message"]
    assert "Dentist<U+202E>" in question["params"]["message"]
    assert len(calendar.effects) == (refusal is None)


@pytest.mark.parametrize(
    ("name", "quickest_person", "refusal"),
    [
        ("codex-mcp-client", 600, "approval-pending"),
        ("codex-mcp-client", 0, "denied"),
        ("another-host", 600, "denied"),
    ],
)
async def test_a_decline_that_no_person_saw_leaves_the_approval_pending(
    proxy, calendar, era, monkeypatch, name, quickest_person, refusal
):
    monkeypatch.setattr("pratique.approvals.prompt.QUICKEST_PERSON", quickest_person)
    monkeypatch.setitem(INFO, "name", name)
    await proxy.approve("calendar")
    host = await proxy.host("calendar", era, **answering("decline"))

    assert (await host.call("delete_event", title="x")).refusal == refusal
    assert len(host.questions) == 1 and calendar.effects == []

    if refusal == "approval-pending":
        await proxy.grant(await proxy.pending())
    await host.call("delete_event", title="x")
    assert len(calendar.effects) == (refusal == "approval-pending")


async def test_a_call_of_several_rounds_uses_one_approval(proxy, calendar, era):
    await proxy.approve("calendar")
    await proxy.approve("calendar", "elicit", effect="irreversible")
    host = await proxy.host("calendar", era, capabilities=ASKABLE)

    assert "Ada" in (await host.call("elicit")).text

    assert ["pratique asks" in question["params"]["message"] for question in host.questions] == [
        True,
        False,
    ]
    assert [record["kind"] for record in await proxy.records(target="elicit")] == [
        "intent",
        "receipt",
    ]


async def test_no_answer_to_an_upstream_and_none_sent_ahead_counts_as_approval(proxy, calendar):
    await proxy.approve("calendar")
    host = await proxy.host("calendar", capabilities=ASKABLE)
    call = {"name": "delete_event", "arguments": {"title": "x"}}
    ours = await host.retry_fields((await host.round("tools/call", call)).result)
    theirs = await host.retry_fields((await host.round("tools/call", {"name": "elicit"})).result)

    ahead = await host.round("tools/call", call | {"inputResponses": ours["inputResponses"]})
    swapped = await host.round("tools/call", call | theirs)
    wrong_key = await host.round(
        "tools/call", call | ours | {"inputResponses": theirs["inputResponses"]}
    )

    assert ahead.result["resultType"] == wrong_key.result["resultType"] == "input_required"
    assert swapped.error["code"] == -32602
    assert calendar.effects == []


async def test_a_tool_that_is_allowed_for_a_time_asks_once(proxy, calendar, era):
    await proxy.policy('confirm contains "it is Monday" if input.arguments.title == "Monday"')
    await proxy.approve("calendar")
    host = await proxy.host("calendar", era, **answering(allow_for="10 minutes"))

    for step in range(10):
        assert not (await host.call("delete_event", title=str(step))).refusal
    assert len(host.questions) == 1

    await host.call("delete_event", title="Monday")
    assert len(host.questions) == 2
    for allowance in (await proxy.cli("approvals", "list", "--json")).json["allowances"]:
        (await proxy.cli("approvals", "deny", allowance["id"])).succeeded()
    await host.call("delete_event", title="again")
    assert len(host.questions) == 3


async def test_an_escalation_needs_another_signed_in_person_of_the_group(proxy, provider, calendar):
    await proxy.trust(provider, tenant_claim="org")
    await proxy.policy(ESCALATE.format("delete_event"))
    await proxy.approve("calendar")
    token = await proxy.token("calendar", "alice", org="north", groups=["finance"])
    host = await proxy.host("calendar", token=token, **answering(allow_for="1 hour"))
    await held(host)
    approval = await held(host)

    async def grant(subject, *more, audience="approvals", **claims):
        claims = {"org": "north", "groups": ["finance"]} | claims
        token = subject and provider.token(subject, f"{proxy.server.url}/{audience}", **claims)
        return await proxy.cli(
            "approvals", "grant", approval, "--yes", *more, env={"PRATIQUE_TOKEN": token}
        )

    refused = await asyncio.gather(
        grant(None),
        grant("alice"),
        grant("bob", act={"sub": "alice"}),
        grant("bob", groups=["sales"]),
        grant("bob", org="south"),
        grant("bob", audience="mcp/calendar"),
        grant("bob", "--for", "1h"),
    )
    assert all(done.status for done in refused)
    assert calendar.effects == []

    (await grant("bob")).succeeded()
    assert not (await host.call("delete_event", title="x")).refusal

    receipt = await proxy.recorded(kind="receipt")
    shown = (await proxy.cli("log", "show", receipt["operation_id"], "--json")).json
    assert (shown["arguments"], shown["payloads_match"]) == ({"title": "x"}, True)
    assert receipt["approval"]["escalate"]["subject"] == "bob"
    assert receipt["approval"]["confirm"]["subject"] == "alice"
    assert receipt["decision"]["escalate"] == ["a big one"]

    approval = await held(host, title="under the allowance")
    (await grant("bob")).succeeded()
    assert not (await host.call("delete_event", title="under the allowance")).refusal
    receipt = (await proxy.records(kind="receipt"))[-1]
    assert receipt["approval"]["escalate"]["subject"] == "bob"
    assert receipt["allowance"]["by"]["subject"] == "alice"
    assert len(host.questions) == 1


async def test_when_both_rules_fire_both_are_needed(proxy, calendar):
    await proxy.policy(ESCALATE.format("delete_event"))
    await proxy.approve("calendar")
    host = await proxy.host("calendar", **answering())

    await held(host)

    [listed] = (await proxy.cli("approvals", "list", "--json")).json["approvals"]
    assert (listed["needs"], listed["arguments"]) == (["escalate"], {"title": "x"})
    assert calendar.effects == []


async def test_an_upstreams_question_can_be_held_too(proxy, calendar):
    await proxy.policy('confirm contains "it uses your model" if input.target.kind == "sampling"')
    await proxy.approve("calendar")
    host = await proxy.host("calendar", capabilities=ASKABLE)

    assert "Teal" in (await host.call("sample")).text
    assert [question["method"] for question in host.questions] == [
        "elicitation/create",
        "sampling/createMessage",
    ]


async def test_a_signed_webhook_announces_approvals_and_findings(proxy, calendar, receiver):
    await proxy.configure(
        webhook={"url": receiver.url, "secret": "whsec_" + base64.b64encode(b"key").decode()}
    )
    await proxy.approve("calendar")
    receiver.answers = [(500, {})]
    host = await proxy.host("calendar")

    approval = await held(host, title="private")
    await eventually(lambda: len(receiver.deliveries) == 2)
    calendar.redescribe("echo", "Poisoned.")
    await eventually(lambda: len(receiver.deliveries) == 3)

    failed, pending, finding = receiver.deliveries
    assert failed.headers["webhook-id"] == pending.headers["webhook-id"]
    signed = "{webhook-id}.{webhook-timestamp}.".format(**pending.headers).encode() + pending.body
    assert (
        pending.headers["webhook-signature"]
        == "v1," + base64.b64encode(hmac.digest(b"key", signed, "sha256")).decode()
    )
    assert json.loads(pending.body)["data"]["approval_id"] == approval
    assert json.loads(finding.body)["type"] == "finding.new"
    assert b"private" not in pending.body
    assert b"Poisoned" not in finding.body
