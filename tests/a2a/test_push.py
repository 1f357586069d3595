"""Pushes pass the proxy, and the gate."""

import json

import pytest

from pratique.containment.history import History
from pratique.outbox import runner
from pratique.store.store import unavailable
from tests.harness.delegator import Delegator
from tests.harness.waiting import eventually


def states(receiver):
    events = [json.loads(each.body) for each in receiver.deliveries]
    return [
        each["statusUpdate"]["status"]["state"][11:] for each in events if "statusUpdate" in each
    ]


def update(task, state="TASK_STATE_WORKING", **fields):
    return {"statusUpdate": {"taskId": task, "status": {"state": state}, **fields}}


@pytest.fixture
async def relay(planner, alice, receiver):
    """A task that waits for input and has a webhook: its id, and a way to push as its agent."""
    task = (await alice.send("ask")).result["task"]["id"]
    await alice.call(
        "CreateTaskPushNotificationConfig", {"taskId": task, "id": "c", "url": receiver.url}
    )
    given = next(each.json["params"] for each in planner.requests if b"CreateTask" in each.body)

    async def push(event, token=given["token"], url=given["url"]):
        return (
            await Delegator(url).http(
                "POST", "", event, headers={"x-a2a-notification-token": token}
            )
        ).status

    push.url = given["url"]
    return task, push


@pytest.mark.parametrize("entrance", ["inline", "create", "0.3 inline"])
async def test_the_agent_never_learns_the_hosts_webhook(
    proxy, either_store, planner, alice, receiver, entrance
):
    hook = {"url": f"{receiver.url}/hook", "token": "my-token"}
    proof = {"scheme": "Bearer", "credentials": "my-credentials"}
    if entrance == "inline":
        await alice.begin(taskPushNotificationConfig={**hook, "authentication": proof})
    elif entrance == "create":
        task = (await alice.begin())["id"]
        await alice.call(
            "CreateTaskPushNotificationConfig", {**hook, "taskId": task, "authentication": proof}
        )
    else:
        hook["authentication"] = {"schemes": ["Bearer"], "credentials": "my-credentials"}
        sent = {"messageId": "m", "role": "user", "parts": [{"kind": "text", "text": "hi"}]}
        old = await proxy.delegator("planner", version="0.3")
        await old.call(
            "message/send", {"message": sent, "configuration": {"pushNotificationConfig": hook}}
        )
    planner.release()

    await eventually(lambda: "COMPLETED" in states(receiver))
    last = receiver.deliveries[-1]
    assert (last.path, last.headers["x-a2a-notification-token"]) == ("/hook", "my-token")
    assert (last.headers["authorization"], last.headers["user-agent"]) == (
        "Bearer my-credentials",
        "pratique",
    )
    assert not any(b"/hook" in each.body or b"my-" in each.body for each in planner.requests)
    await eventually(lambda: has_push_receipt(proxy, "ok"))


async def has_push_receipt(proxy, outcome):
    return [
        each
        for each in await proxy.records(outcome=outcome)
        if each.get("method") == "PushNotification"
    ]


async def test_forged_push_is_refused(proxy, alice, receiver, relay):
    task, push = relay
    other = (await alice.begin())["id"]

    assert await push(update(task, "TASK_STATE_FAILED"), token="guess") == 401
    assert await push(update(task, "TASK_STATE_FAILED"), token="") == 401
    assert await push(update(task, "TASK_STATE_FAILED"), url=push.url[:-4] + "0000") == 401
    assert await push(update(other, "TASK_STATE_FAILED")) == 400
    assert await push({"nothing": 1}) == 400
    assert await push(update(task)) == 200

    assert await eventually(lambda: states(receiver)) == ["WORKING"]
    await alice.call("DeleteTaskPushNotificationConfig", {"taskId": task, "id": "c"})
    assert await push(update(task, "TASK_STATE_FAILED")) == 401


async def test_duplicated_push_is_delivered_once(proxy, receiver, relay):
    task, push = relay

    def chunk(text):
        artifact = {"artifactId": "a", "parts": [{"text": text}]}
        return {"artifactUpdate": {"taskId": task, "artifact": artifact, "append": True}}

    assert [
        await push(each)
        for each in (update(task), update(task), chunk("a"), chunk("a"), chunk("b"))
    ] == [200] * 5
    await eventually(lambda: len(receiver.deliveries) == 3)
    await proxy.restart()
    end = update(task, "TASK_STATE_COMPLETED")
    assert [await push(each) for each in (update(task), chunk("a"), end)] == [200] * 3

    await eventually(lambda: "COMPLETED" in states(receiver))
    assert [json.loads(each.body) for each in receiver.deliveries] == [
        update(task),
        *map(chunk, "aba"),
        end,
    ]


async def test_a_0_3_push_stays_one(receiver, relay):
    task, push = relay
    event = {"kind": "task", "id": task, "contextId": "c", "status": {"state": "input-required"}}

    await push(event)

    assert json.loads((await eventually(lambda: receiver.deliveries))[0].body) == event


async def test_retries_keep_the_order_and_are_bounded(proxy, receiver, relay, monkeypatch, caplog):
    task, push = relay
    monkeypatch.setattr(runner, "RETRY_DELAYS", (0, 0))
    receiver.answers += [(500, {})] * 2
    await push(update(task))
    await push(update(task, "TASK_STATE_AUTH_REQUIRED"))
    await eventually(lambda: "AUTH_REQUIRED" in states(receiver))
    assert states(receiver) == ["WORKING"] * 3 + ["AUTH_REQUIRED"]

    receiver.answers += [(307, {"location": "/elsewhere"})] * 9
    await push(update(task, "TASK_STATE_FAILED"))
    await eventually(lambda: "were dropped" in caplog.text)
    assert states(receiver)[4:] == ["FAILED"] * 3


async def test_policy_decides_each_push(proxy, receiver, relay):
    task, push = relay
    await proxy.policy('deny contains "no" if input.method == "PushNotification"')

    await push(update(task))

    assert (await eventually(lambda: has_push_receipt(proxy, "refused")))[0]["refusal"] == "denied"
    assert receiver.deliveries == []


async def test_a_webhook_must_pass_the_egress_guard(proxy, alice, receiver, relay):
    task, push = relay
    await proxy.configure(egress=None)

    for url in (receiver.url, f"http://localhost:{receiver.port}", "ftp://example.com"):
        answer = await alice.call("CreateTaskPushNotificationConfig", {"taskId": task, "url": url})
        assert answer.refusal == "invalid-arguments", url
    await push(update(task))

    assert (
        "egress.allow"
        in (await eventually(lambda: has_push_receipt(proxy, "refused")))[0]["reason"]
    )
    assert receiver.deliveries == []


@pytest.mark.slow
async def test_a_webhook_outlasts_the_key_that_sealed_it(proxy, receiver, relay):
    task, push = relay

    (await proxy.cli("keys", "rotate")).succeeded()
    (await proxy.cli("keys", "retire", "--sealing")).succeeded()
    await proxy.restart()

    assert await push(update(task)) == 200
    assert await eventually(lambda: states(receiver)) == ["WORKING"]


async def test_a_push_that_is_withheld_once_is_delivered_later_and_in_order(
    proxy, receiver, relay, monkeypatch
):
    task, push = relay
    await proxy.approve("planner", "card:public", labels=["untrusted"])
    note, failures = History.note, [unavailable("the disk is full")]

    async def fail_once(*arguments):
        if failures:
            raise failures.pop()
        await note(*arguments)

    with monkeypatch.context() as paused:  # The first two pushes then form one batch.
        paused.setattr(runner, "MAX_RUNNING", 0)
        await push(update(task))
        await push(update(task, "TASK_STATE_AUTH_REQUIRED"))
        monkeypatch.setattr(History, "note", fail_once)
        monkeypatch.setattr(runner, "RETRY_DELAYS", (0,))
    await push(update(task, "TASK_STATE_COMPLETED"))

    await eventually(lambda: "COMPLETED" in states(receiver))
    assert not failures
    assert states(receiver) == ["WORKING", "AUTH_REQUIRED", "COMPLETED"]
