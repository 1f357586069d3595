"""One policy input, and results that are screened as any other."""

import json

import jwt
import pytest

from tests.harness.delegator import message
from tests.harness.waiting import eventually

CARD_NUMBER = "4111 1111 1111 1111"


async def test_snake_case_and_numeric_enums_do_not_slip_past_a_deny_rule(proxy, planner, binding):
    await proxy.policy("""
deny contains "role" if input.arguments.message.role == "ROLE_AGENT"
deny contains "media" if input.arguments.message.parts[_].mediaType == "application/zip"
deny contains "webhook" if input.arguments.configuration.taskPushNotificationConfig
deny contains "state" if input.arguments.status == "TASK_STATE_FAILED"
""")
    host, old = (
        await proxy.delegator("planner", binding),
        await proxy.delegator("planner", version="0.3"),
    )
    hook, asked = {"url": "https://hooks.example.com"}, len(planner.requests)

    for role in ("ROLE_AGENT", 2, "2", 2.0):
        assert (await host.send("hi", role=role)).refusal == "denied", role
    assert (
        await host.send("hi", parts=[{"raw": "", "media_type": "application/zip"}])
    ).refusal == "denied"
    assert (await host.send("hi", {"task_push_notification_config": hook})).refusal == "denied"
    assert (await host.call("ListTasks", {"status": 4})).refusal == "denied"
    for params in (
        {"message": message("hi", role="agent")},
        {
            "message": message(
                "hi",
                parts=[{"kind": "file", "file": {"bytes": "", "mime_type": "application/zip"}}],
            )
        },
        {"message": message("hi"), "configuration": {"push_notification_config": hook}},
    ):
        assert (await old.call("message/send", params)).refusal == "denied", params
    for ambiguous in (
        {"contextId": "a", "context_id": "b"},
        {"Role": 2},
        {"content": [{"text": "hi"}]},
    ):
        assert (await host.send("hi", **ambiguous)).refusal == "invalid-arguments", ambiguous
    assert len(planner.requests) == asked
    assert (await host.send("hi", role=1)).error is None


async def test_the_input_is_the_same_in_every_binding_and_version(proxy, planner, receiver):
    hook = {"url": receiver.url, "token": "the-hosts-secret"}
    new = {
        "message": message("hi", messageId="m"),
        "configuration": {"taskPushNotificationConfig": hook},
    }
    old = {
        "message": {
            "message_id": "m",
            "role": "user",
            "kind": "message",
            "parts": [{"kind": "text", "text": "hi"}],
        }
    }
    await proxy.policy('deny contains "no" if true')
    await (await proxy.delegator("planner")).call("SendMessage", new)
    await (await proxy.delegator("planner", "HTTP+JSON")).call("SendMessage", new)
    legacy = await proxy.delegator("planner", version="0.3")
    await legacy.call("message/send", {**old, "configuration": {"pushNotificationConfig": hook}})

    payloads = (await proxy.services()).payloads
    inputs = [
        await payloads.get(each["operation_id"], "input")
        for each in await proxy.records(kind="refusal")
    ]

    assert [each["revision"] for each in inputs] == ["1.0", "1.0", "0.3"]
    for each in inputs:
        assert (each["protocol"], each["method"], each["target"]["kind"]) == (
            "a2a",
            "SendMessage",
            "agent",
        )
        configuration = {"taskPushNotificationConfig": {"url": receiver.url}}
        assert each["arguments"] == {
            "message": new["message"],
            "configuration": configuration,
            "extensions": [],
        }


async def test_a_secret_cut_across_chunks_is_masked_on_every_way_out(
    proxy, planner, alice, receiver
):
    await proxy.policy('redact contains "card" if input.method == "SendStreamingMessage"')
    hook = {"taskPushNotificationConfig": {"url": receiver.url}, "historyLength": 0}
    pieces = f"pay {CARD_NUMBER[:7]}|{CARD_NUMBER[7:12]}|{CARD_NUMBER[12:]} now"

    events = (await alice.send(f"chunks {pieces}", hook, stream=True)).results
    task = (await alice.call("GetTask", {"id": events[0]["task"]["id"]})).result
    [listed] = (await alice.call("ListTasks", {"includeArtifacts": True})).result["tasks"]
    await eventually(lambda: any(b"COMPLETED" in each.body for each in receiver.deliveries))

    def streamed(events):
        return [each["artifactUpdate"]["artifact"] for each in events if "artifactUpdate" in each]

    pushed = streamed([json.loads(each.body) for each in receiver.deliveries])
    assert len(streamed(events)) == len(pushed) == 3
    for artifacts in (streamed(events), pushed, task["artifacts"], listed["artifacts"]):
        text = "".join(part["text"] for artifact in artifacts for part in artifact["parts"])
        assert text.startswith("pay ") and text.endswith(" now") and "1111" not in text


async def test_a_credential_cut_across_chunks_is_masked(proxy, planner, alice):
    await proxy.change(
        "planner", credential={"type": "static", "headers": {"x-key": "sesame-opens-it"}}
    )

    events = (await alice.send("chunks a ses|ame-op|ens-it b", stream=True)).results

    texts = [
        each["artifactUpdate"]["artifact"]["parts"][0]["text"]
        for each in events
        if "artifactUpdate" in each
    ]
    assert "".join(texts) == "a [masked by pratique] b"


@pytest.mark.parametrize("kind", ["mint", "exchange"])
async def test_tokens_carry_the_actor_chain_and_policy_limits_its_depth(
    proxy, planner, provider, kind
):
    exchange = {
        "token_url": provider.token_url,
        "client_id": "pratique",
        "client_secret": provider.client_secret,
    }
    await proxy.change(
        "planner",
        credential={
            "type": kind,
            "audience": "planner",
            **(exchange if kind == "exchange" else {}),
        },
    )
    await proxy.policy('deny contains "too deep" if count(input.caller.actors) > 1')
    once = await proxy.delegator("planner", act={"sub": "concierge"})
    twice = await proxy.delegator("planner", act={"sub": "concierge", "act": {"sub": "assistant"}})

    assert (await twice.send("hi")).refusal == "denied"
    assert (await once.send("hi")).error is None
    claims = jwt.decode(
        planner.requests[-1].headers["authorization"][7:], options={"verify_signature": False}
    )
    assert (claims["sub"], claims["act"]) == (
        "alice",
        {"sub": "pratique", "act": {"sub": "concierge"}},
    )


async def test_a_held_message_goes_ahead_once_it_is_granted(proxy, planner, alice):
    await proxy.policy('confirm contains "it books things" if input.method == "SendMessage"')

    assert (await alice.send("hi", messageId="m")).refusal == "approval-pending"
    await proxy.grant(await proxy.pending())

    assert (await alice.send("hi", messageId="m")).error is None
    assert planner.executed == ["hi"]


async def test_a_file_at_a_private_address_is_not_handed_to_the_agent(proxy, planner, alice):
    await proxy.policy('deny contains "reached policy" if true')
    private = [
        "file:///etc/passwd",
        "http://10.0.0.1/a",
        "http://0x0a000001/",
        "http://167772161",
        "http://[fd00::1]/",
    ]
    private += [
        "http://10。0。0。1/",
        "http://%31%30.0.0.1/",
        r"http://10.0.0.1\@example.com/",
        "http:10.0.0.1",
    ]

    for url in private:
        assert (await alice.send("hi", parts=[{"url": url}])).refusal == "invalid-arguments", url
    for url in (
        "https://example.com/a.pdf",
        "gs://bucket/a.pdf",
        "data:text/plain,hi",
        "http://127.0.0.1/allowed",
    ):
        assert (await alice.send("hi", parts=[{"url": url}])).refusal == "denied", url


async def test_what_an_agent_says_counts_in_the_history_of_tool_calls(
    proxy, planner, alice, calendar
):
    await proxy.approve("planner", "card:public", labels=["untrusted"])
    await proxy.approve("calendar")
    await proxy.policy('deny contains "exposed" if "untrusted" in input.history.labels')
    assert (await proxy.call("calendar", "echo")).refusal is None

    await alice.send("hello")

    assert (await proxy.call("calendar", "echo")).refusal == "denied"


async def test_a_repeat_is_sent_with_the_metadata_and_id_that_were_approved(proxy, planner, alice):
    await proxy.policy('confirm contains "careful" if input.method == "SendMessage"')

    def request(number):
        sent = {
            "messageId": f"m{number}",
            "role": "ROLE_USER",
            "parts": [{"text": "hi"}],
            "metadata": {"n": number},
        }
        return {"message": sent, "metadata": {"try": number}}

    assert (await alice.call("SendMessage", request(1) | {"args": 1})).refusal == "approval-pending"
    await proxy.grant(await proxy.pending())

    assert not (await alice.call("SendMessage", request(2) | {"args": 2})).refusal
    assert planner.requests[-1].json["params"] == request(1)

    assert (await alice.call("SendMessage", request(3))).refusal == "approval-pending"
    (await proxy.cli("approvals", "deny", await proxy.pending())).succeeded()
    assert (await alice.call("SendMessage", request(4))).refusal == "denied"
