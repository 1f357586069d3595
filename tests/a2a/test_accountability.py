"""Evidence follows a task to its end, and a message has its effect once."""

import asyncio
import signal

import pytest

from pratique.a2a import tracking
from pratique.core.digests import value_digest
from tests.harness.waiting import eventually

pytestmark = pytest.mark.slow


async def story(proxy, task):
    return await proxy.records(kind="task", target=task)


async def told(proxy, task, words):
    async def has_them():
        records = await story(proxy, task)
        return words in str(records) and records

    return await eventually(has_them, words)


async def test_a_streamed_task_leaves_each_state_and_its_artifacts_digest(proxy, planner, alice):
    task = (await alice.send("chunks a|b", stream=True)).results[0]["task"]["id"]
    whole = (await alice.call("GetTask", {"id": task})).result

    records = await story(proxy, task)
    assert list(dict.fromkeys(each["state"][11:] for each in records)) == [
        "SUBMITTED",
        "WORKING",
        "COMPLETED",
    ]
    digests = [artifact for each in records for artifact in each["artifacts"]]
    assert digests == [{"id": "answer", "digest": value_digest(whole["artifacts"][0]["parts"])}]
    sent, _ = await proxy.records(kind="intent")
    assert {each["operation_id"] for each in records} == {sent["operation_id"]}


async def test_a_receipt_says_whether_the_agent_acknowledged_a_cancel(proxy, planner, alice):
    running, ended = await alice.begin(), (await alice.send("chunks a")).result["task"]
    for task in (running, ended):
        await alice.call("CancelTask", {"id": task["id"]})

    cancels = [r for r in await proxy.records(kind="receipt") if r["method"] == "CancelTask"]
    assert [each["cancellation_acknowledged"] for each in cancels] == [True, False]


async def test_a_cancel_and_its_answer_are_in_the_tasks_story(proxy, planner, alice):
    task = (await alice.begin())["id"]
    await alice.call("CancelTask", {"id": task})

    last = (await story(proxy, task))[-1]
    assert (last["state"], last["seen_in"]["method"]) == ("TASK_STATE_CANCELED", "CancelTask")
    cancel = [
        each
        for each in await proxy.records()
        if each["operation_id"] == last["seen_in"]["operation_id"]
    ]
    assert [each["kind"] for each in cancel] == ["intent", "receipt"] and cancel[1]["result_digest"]
    shown = (await proxy.cli("log", "show", last["operation_id"])).succeeded()
    assert "TASK_STATE_CANCELED" in shown.stdout
    (await proxy.cli("log", "verify")).succeeded()


async def test_restart_in_mid_task_loses_nothing(
    proxy, either_store, start_agent, provider, receiver
):
    await proxy.trust(provider)
    await proxy.configure(egress={"allow": ["127.0.0.1"]})
    planner = await proxy.add("planner", await start_agent(), approve=True)
    await proxy.stop()
    served = await proxy.serve()
    alice, bob = await proxy.delegator("planner"), await proxy.delegator("planner", subject="bob")
    terms = {"returnImmediately": True, "taskPushNotificationConfig": {"url": receiver.url}}
    first = (await alice.send("wait", terms, key="k")).result
    task = first["task"]["id"]

    await served.stop(signal.SIGKILL)
    await proxy.serve("--port", served.url.rpartition(":")[2])

    assert (await alice.send("wait", terms, key="k")).result == first
    assert (await bob.call("GetTask", {"id": task})).refusal == "not-found"
    planner.release()
    await eventually(
        lambda: any(b"COMPLETED" in each.body for each in receiver.deliveries), patience=60
    )
    assert (await alice.call("GetTask", {"id": task})).result["status"][
        "state"
    ] == "TASK_STATE_COMPLETED"
    assert (await told(proxy, task, "sha256:"))[-1]["state"] == "TASK_STATE_COMPLETED"
    assert planner.executed == ["wait"]


async def test_a_task_that_nobody_watches_is_followed_to_its_end(
    proxy, planner, alice, monkeypatch
):
    monkeypatch.setattr(tracking, "SOONEST", 0.05)
    task = (await alice.begin())["id"]
    await proxy.restart()
    planner.release()

    last = (await told(proxy, task, "COMPLETED"))[-1]

    assert last["seen_in"]["method"] == "FollowTask" and last["artifacts"]


async def test_the_evidence_says_when_a_task_is_followed_no_further(
    proxy, planner, alice, monkeypatch
):
    monkeypatch.setattr(tracking, "SOONEST", 0.05)
    await proxy.policy('deny contains "no" if input.method == "FollowTask"')

    task = (await alice.begin())["id"]

    assert "denied" in (await told(proxy, task, "followed no further"))[-1]["reason"]


@pytest.mark.parametrize("streams", [(False, False), (True, False), (False, True)])
async def test_a_message_with_a_repeated_key_gets_the_first_answer(proxy, planner, alice, streams):
    first, again = [(await alice.send("hi", key="k", stream=each)).results for each in streams]

    assert again[0]["task"]["id"] == first[0]["task"]["id"]
    assert again[0]["task"]["artifacts"][0]["parts"] == [{"text": "done: hi"}]
    assert (await alice.send("other", key="k")).refusal == "idempotency-conflict"
    assert planner.executed == ["hi"]
    assert (
        await (await proxy.delegator("planner", subject="bob")).send("hi", key="k")
    ).result != first[0]


async def test_a_message_whose_stream_was_left_is_not_sent_again(proxy, planner, alice):
    key = {"idempotency-key": "k"}
    seen, params = (
        [],
        {"message": {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "wait"}]}},
    )
    streaming = asyncio.create_task(
        alice.call("SendStreamingMessage", params, seen=seen, headers=key)
    )
    await eventually(lambda: seen)
    streaming.cancel()

    assert (await alice.call("SendMessage", params, headers=key)).result["task"]["id"] == seen[0][
        "result"
    ]["task"]["id"]
    assert planner.executed == ["wait"]


async def test_a_message_id_may_be_used_again(planner, alice):
    answers = [await alice.send(text, messageId="m") for text in ("hi", "hi", "other")]

    assert len({answer.result["task"]["id"] for answer in answers}) == 3
    assert planner.executed == ["hi", "hi", "other"]


async def test_a_key_reaches_the_agent_and_survives_an_approval(proxy, planner, binding):
    await proxy.policy('confirm contains "careful" if input.metadata.idempotency_key == "k"')
    alice = await proxy.delegator("planner", binding)
    assert (await alice.send("hi", key="k")).refusal == "approval-pending"
    await proxy.grant(await proxy.pending())

    first, again = [await alice.send("hi", key="k", metadata={"try": n}) for n in (1, 2)]

    assert first.result == again.result and planner.executed == ["hi"]
    [sent] = [each for each in planner.requests if b"SendMessage" in each.body]
    assert sent.headers["idempotency-key"].startswith("k.")


async def test_an_irreversible_message_without_a_key_is_known_by_its_content(proxy, planner, alice):
    await proxy.approve("planner", "card:public", effect="irreversible")
    await proxy.policy("allow := true", file="main.rego")
    await proxy.configure(containment="off")
    sending = asyncio.create_task(alice.send("wait"))
    await eventually(lambda: planner.executed)

    assert (await alice.send("wait", metadata={"try": 2})).refusal == "duplicate"
    assert (await alice.send("other")).refusal is None
    planner.release()
    assert (await sending).refusal is None
    assert (await alice.send("wait")).refusal is None
