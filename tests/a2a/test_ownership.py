"""Another caller's task seems not to exist, although the agent shows all tasks to everybody."""

import pytest
from starlette.responses import JSONResponse

from tests.harness.delegator import message


def routes(task, webhook):
    named = {"taskId": task, "id": "c"}
    return {
        "get": ("GetTask", {"id": task}),
        "cancel": ("CancelTask", {"id": task}),
        "subscribe": ("SubscribeToTask", {"id": task}),
        "continue": ("SendMessage", {"message": message("hi", taskId=task)}),
        "continue in a stream": ("SendStreamingMessage", {"message": message("hi", taskId=task)}),
        "continue in snake_case": ("SendMessage", {"message": message("hi", task_id=task)}),
        "reference": ("SendMessage", {"message": message("hi", referenceTaskIds=[task])}),
        "reference in snake_case": (
            "SendMessage",
            {"message": message("hi", reference_task_ids=[task])},
        ),
        "inline webhook": (
            "SendMessage",
            {
                "message": message("hi"),
                "configuration": {"taskPushNotificationConfig": {**named, "url": webhook}},
            },
        ),
        "create webhook": ("CreateTaskPushNotificationConfig", {**named, "url": webhook}),
        "get webhook": ("GetTaskPushNotificationConfig", named),
        "list webhooks": ("ListTaskPushNotificationConfigs", {"taskId": task}),
        "delete webhook": ("DeleteTaskPushNotificationConfig", named),
    }


def seen(answer):
    return (
        answer.status,
        answer.error["code"],
        answer.error["message"],
        answer.reason,
        answer.refusal,
    )


async def test_another_callers_task_does_not_exist_on_any_route(
    proxy, planner, alice, binding, receiver
):
    await proxy.change("planner", agent={"follow": "0s"})
    task = (await alice.begin())["id"]
    bob = await proxy.delegator("planner", binding, "bob")
    asked = len(planner.requests)

    for (route, theirs), absent in zip(
        routes(task, receiver.url).items(), routes("no", receiver.url).values(), strict=True
    ):
        answer = await bob.call(*theirs)
        assert answer.reason == "TASK_NOT_FOUND", route
        assert seen(answer) == seen(await bob.call(*absent)), route
    assert len(planner.requests) == asked


async def test_another_callers_task_does_not_exist_in_0_3(proxy, planner, alice, receiver):
    task = (await alice.begin())["id"]
    bob = await proxy.delegator("planner", subject="bob", version="0.3")

    for method, params in [
        *((f"tasks/{verb}", {"id": task}) for verb in ("get", "cancel", "resubscribe")),
        *(
            (f"tasks/pushNotificationConfig/{verb}", {"id": task})
            for verb in ("get", "list", "delete")
        ),
        (
            "tasks/pushNotificationConfig/set",
            {"task_id": task, "push_notification_config": {"url": receiver.url}},
        ),
        ("message/send", {"message": message("hi", role="user", task_id=task)}),
    ]:
        assert (await bob.call(method, params)).refusal == "not-found", method


async def test_an_id_in_the_body_cannot_override_the_path(proxy, planner, alice):
    theirs = (await alice.begin())["id"]
    bob = await proxy.delegator("planner", "HTTP+JSON", "bob")
    own = (await bob.begin())["id"]

    assert (await bob.http("POST", f"/tasks/{own}:cancel", {"id": theirs})).result["id"] == own
    assert (await bob.http("GET", f"/tasks/{own}%2F..%2F{theirs}")).refusal == "not-found"
    assert (await alice.call("GetTask", {"id": theirs})).result["status"][
        "state"
    ] == "TASK_STATE_WORKING"


async def test_lists_counts_and_page_tokens_show_nothing_of_another_callers_tasks(
    proxy, planner, alice, binding
):
    bob = await proxy.delegator("planner", binding, "bob")
    hers, his = [], []
    for _ in range(3):
        hers.append((await alice.send("hi")).result["task"])
        his.insert(0, (await bob.send("hi")).result["task"]["id"])

    first = (await bob.call("ListTasks", {"pageSize": 2})).result
    second = (
        await bob.call("ListTasks", {"pageSize": 2, "pageToken": first["nextPageToken"]})
    ).result

    assert [task["id"] for task in first["tasks"] + second["tasks"]] == his
    assert (first["totalSize"], first["nextPageToken"], second["nextPageToken"]) == (3, his[1], "")
    assert (await bob.call("ListTasks", {"contextId": hers[0]["contextId"]})).result[
        "totalSize"
    ] == 0
    foreign, absent = [
        await bob.call("ListTasks", {"pageToken": token}) for token in (hers[0]["id"], "no")
    ]
    assert seen(foreign) == seen(absent)


async def test_a_list_reaches_past_the_agents_first_page(planner, alice):
    own = (await alice.send("hi")).result["task"]
    for tasks, token in (([{"id": f"other-{n}"} for n in range(100)], "next"), ([own], "")):
        result = {"tasks": tasks, "nextPageToken": token, "totalSize": 101}
        planner.answers.append(JSONResponse({"jsonrpc": "2.0", "id": 1, "result": result}))

    listed = (await alice.call("ListTasks")).result

    assert listed == {"tasks": [own], "nextPageToken": "", "pageSize": 50, "totalSize": 1}


async def test_another_callers_context_is_a_new_one(proxy, planner, alice):
    bob = await proxy.delegator("planner", subject="bob")

    def context_sent():
        sends = [each.json["params"] for each in planner.requests if b'"SendMessage"' in each.body]
        return sends[-1]["message"]["contextId"]

    context = (await alice.send("say hi")).result["message"]["contextId"]
    assert (
        (await alice.send("hi", contextId=context)).result["task"]["contextId"]
        == context
        == context_sent()
    )

    task = (await bob.send("ask", contextId=context)).result["task"]
    assert task["contextId"] == context != context_sent()
    his = context_sent()
    assert (await bob.send("more", contextId=context, taskId=task["id"])).error is None
    assert (await bob.call("ListTasks", {"contextId": context})).result["totalSize"] == 1
    await alice.send("hi", contextId=his)
    assert context_sent() != his


@pytest.mark.parametrize("stream", [False, True])
async def test_an_agent_cannot_hand_one_callers_task_to_another(proxy, planner, alice, stream):
    await proxy.change("planner", agent={"follow": "0s"})
    bob = await proxy.delegator("planner", subject="bob")
    own, theirs = (await bob.send("hi")).result["task"], (await alice.send("secret")).result["task"]
    planner.answers += [
        JSONResponse({"jsonrpc": "2.0", "id": 1, "result": each})
        for each in ({"task": theirs}, theirs)
    ]

    answers = [await bob.send("hi", stream=stream), await bob.call("GetTask", {"id": own["id"]})]

    assert [each.refusal for each in answers] == ["invalid-result"] * 2 and "secret" not in str(
        answers
    )
    assert (await bob.call("GetTask", {"id": theirs["id"]})).refusal == "not-found"
