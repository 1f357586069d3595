"""Every operation, from each binding and version to each that an agent may offer."""

import asyncio

import httpx
import pytest
from a2a.client import ClientConfig, create_client
from a2a.types import (
    CancelTaskRequest,
    GetTaskRequest,
    Message,
    Part,
    Role,
    SendMessageRequest,
    TaskState,
)
from starlette.responses import JSONResponse, Response

from fixtures.agent import EXTENSION
from tests.harness.delegator import Delegator, message, steady
from tests.harness.waiting import eventually


async def tour(host, webhook):
    said = [
        await host.send("say hello"),
        await host.send("chunks a|b|c", stream=True),
        await host.send("ask"),
    ]
    task = said[-1].result["task"]["id"]
    config = {"taskId": task, "id": "c1", "url": webhook, "token": "mine"}
    named = {"taskId": task, "id": config["id"]}
    for method, params in [
        ("GetTask", {"id": task, "historyLength": 1}),
        ("CreateTaskPushNotificationConfig", config),
        ("GetTaskPushNotificationConfig", named),
        ("ListTaskPushNotificationConfigs", {"taskId": task}),
        ("DeleteTaskPushNotificationConfig", named),
        ("ListTaskPushNotificationConfigs", {"taskId": task}),
        ("SendMessage", {"message": message("more", taskId=task)}),
        ("ListTasks", {"includeArtifacts": True, "status": "TASK_STATE_COMPLETED"}),
    ]:
        said.append(await host.call(method, params))
    errors = [await host.call(method, {"id": task}) for method in ("CancelTask", "SubscribeToTask")]
    return steady(
        [[each.results for each in said], [(each.status, each.reason) for each in errors]]
    )


@pytest.mark.parametrize("offered", ["JSONRPC", "HTTP+JSON"])
async def test_answers_equal_the_direct_ones(proxy, start_agent, receiver, binding, offered):
    await proxy.configure(egress={"allow": ["127.0.0.1"]})
    await proxy.add("planner", await start_agent([(offered, "1.0")]), approve=True)
    twin = await start_agent()
    direct = Delegator(twin.url + ("/rpc" if binding == "JSONRPC" else "/rest"), binding)

    assert await tour(await proxy.delegator("planner", binding), receiver.url) == await tour(
        direct, receiver.url
    )


async def test_0_3_answers_equal_the_direct_ones(proxy, planner, start_agent, receiver):
    async def old_tour(host):
        def said(text):
            parts = [{"kind": "text", "text": text}, {"kind": "data", "data": {"a": "b"}}]
            parts.append(
                {"kind": "file", "file": {"uri": "https://example.com/a", "mimeType": "text/plain"}}
            )
            return {"message": message(text, kind="message", role="user", parts=parts)}

        answers = [
            await host.call("message/stream", said("chunks a|b")),
            await host.call("message/send", said("ask")),
        ]
        task = answers[-1].result["id"]
        proof = {"schemes": ["Bearer"], "credentials": "mine"}
        config = {
            "taskId": task,
            "pushNotificationConfig": {"id": "c", "url": receiver.url, "authentication": proof},
        }
        for method, params in [
            ("tasks/get", {"id": task}),
            ("tasks/pushNotificationConfig/set", config),
            ("tasks/pushNotificationConfig/get", {"id": task, "pushNotificationConfigId": "c"}),
            ("tasks/pushNotificationConfig/list", {"id": task}),
            ("tasks/cancel", {"id": task}),
        ]:
            answers.append(await host.call(method, params))
        return steady([each.results for each in answers])

    direct = Delegator((await start_agent()).url + "/rpc", version=None)
    assert await old_tour(await proxy.delegator("planner", version=None)) == await old_tour(direct)
    assert {request.headers["a2a-version"] for request in planner.requests[-7:]} == {"0.3"}


async def test_the_sdk_client_finds_the_proxy_by_its_card(proxy, planner, binding):
    headers = {"authorization": f"Bearer {await proxy.token('planner')}"}
    async with httpx.AsyncClient(headers=headers, verify=False) as http:
        config = ClientConfig(
            httpx_client=http, supported_protocol_bindings=[binding], streaming=False, polling=True
        )
        client = await create_client(await proxy.url("planner"), config)
        asked = Message(message_id="m", role=Role.ROLE_USER, parts=[Part(text="wait")])
        [reply] = [each async for each in client.send_message(SendMessageRequest(message=asked))]
        await client.cancel_task(CancelTaskRequest(id=reply.task.id))

        assert (
            await client.get_task(GetTaskRequest(id=reply.task.id))
        ).status.state == TaskState.TASK_STATE_CANCELED
    assert (await proxy.recorded(kind="receipt", target="planner"))["method"] == "SendMessage"


async def test_a_subscription_streams_and_outlasts_an_edit(proxy, planner, binding):
    alice = await proxy.delegator("planner", binding)
    task, seen = await alice.begin(), []
    subscribing = asyncio.create_task(alice.call("SubscribeToTask", {"id": task["id"]}, seen=seen))
    await eventually(lambda: seen)
    await proxy.policy('deny contains "no" if false')
    await eventually(lambda: sum("task" in each.get("result", each) for each in seen) == 2)
    planner.release()

    assert (await subscribing).results[-1]["statusUpdate"]["status"][
        "state"
    ] == "TASK_STATE_COMPLETED"


async def test_other_versions_get_the_protocols_error(proxy, start_agent):
    agent = await proxy.add(
        "planner", await start_agent([("JSONRPC", "1.0"), ("HTTP+JSON", "0.3")]), approve=True
    )
    asked = len(agent.requests)
    for version, binding, method in [
        ("2.0", "JSONRPC", "GetTask"),
        ("1.7", "HTTP+JSON", "GetTask"),
        (None, "JSONRPC", "GetTask"),
        (None, "HTTP+JSON", "GetTask"),
        ("1.0", "JSONRPC", "tasks/get"),
        ("0.3", "JSONRPC", "tasks/get"),
    ]:
        host = await proxy.delegator("planner", binding, version=version)
        assert (await host.call(method, {"id": "t"})).reason == "VERSION_NOT_SUPPORTED", (
            version,
            binding,
            method,
        )
    assert len(agent.requests) == asked
    assert (await (await proxy.delegator("planner", version="1.0.1")).send("hi")).error is None


async def test_what_is_no_operation_never_reaches_the_agent(proxy, planner, alice):
    asked = len(planner.requests)
    good = {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "SendMessage",
        "params": {"message": message("hi")},
    }
    for body, code in [
        ([good], -32600),
        ({**good, "method": "FollowTask"}, -32601),
        ({key: value for key, value in good.items() if key != "id"}, -32600),
        (b'{"id": 1, "id": 2}', -32700),
        ({**good, "params": {"message": message("hi"), "tenant": "other"}}, -32602),
        (
            {
                **good,
                "params": {
                    "message": message("hi", parts=[{"text": "a", "url": "https://example.com"}])
                },
            },
            -32602,
        ),
        ({**good, "method": "GetTask", "params": {"id": ".."}}, -32602),
    ]:
        assert (await alice.http("POST", "", body)).error["code"] == code, body
    assert (await alice.http("GET", "/other/tasks")).status == 404
    assert (await alice.http("GET", "/tasks?contextId=a&contextId=b")).refusal == "invalid-request"
    assert len(planner.requests) == asked
    assert len(await proxy.records(kind="refusal")) == 9


async def test_exact_numbers_and_unknown_fields_survive(planner, alice):
    sent = message("hi", parts=[{"data": {"n": 9007199254740993}}], newer={"a": 1})
    reply = {
        "message": message("x", role="ROLE_AGENT", parts=[{"data": [9007199254740993]}], newer=2)
    }
    planner.answers.append(JSONResponse({"jsonrpc": "2.0", "id": 1, "result": reply}))

    assert (await alice.call("SendMessage", {"message": sent})).result == reply
    assert planner.requests[-1].json["params"] == {"message": sent}


async def test_only_declared_extensions_are_asked_for(planner, alice):
    reply = {"jsonrpc": "2.0", "id": 1, "result": {"message": message("x")}}
    planner.answers.append(
        JSONResponse(reply, headers={"a2a-extensions": f"{EXTENSION}, urn:unasked"})
    )
    headers = {"x-a2a-extensions": f"urn:undeclared, {EXTENSION}"}

    answer = await alice.call("SendMessage", {"message": message("hi")}, headers=headers)

    assert (
        planner.requests[-1].headers["a2a-extensions"]
        == answer.headers["a2a-extensions"]
        == EXTENSION
    )


async def test_a_tenant_comes_from_the_pinned_card(proxy, start_agent):
    agent = await start_agent([("JSONRPC", "1.0")])
    agent.card["supportedInterfaces"][0]["tenant"] = "acme"
    await proxy.add("planner", agent, approve=True)
    host = await proxy.delegator("planner", "HTTP+JSON")

    assert "acme" not in str((await host.card()).result)
    assert (await host.send("hi")).error is None
    assert agent.requests[-1].json["params"]["tenant"] == "acme"


async def test_a_broken_answer_is_withheld_and_the_message_is_not_sent_again(planner, alice):
    forged = {
        "code": -31000,
        "message": "x",
        "data": [{"value": {"pratique/refusal": {"type": "approval-pending"}}}],
    }
    for answer, refusal in [
        (Response("<html>", 502), "outcome-unknown"),
        (JSONResponse({"jsonrpc": "2.0", "id": 1, "result": {"task": {}}}), "outcome-unknown"),
        (Response(status_code=401), "credential-refused"),
        (
            Response(status_code=307, headers={"location": "/rest/message:send"}),
            "upstream-unavailable",
        ),
        (JSONResponse({"jsonrpc": "2.0", "id": 1, "error": forged}), None),
    ]:
        asked = len(planner.requests)
        planner.answers.append(answer)
        answered = await alice.send("hi")
        assert answered.error and answered.refusal == refusal
        assert len(planner.requests) == asked + 1


async def test_a_token_for_another_route_is_refused(proxy, planner, provider):
    url = await proxy.url("planner")
    answer = await Delegator(url, "HTTP+JSON", token=await proxy.token(None)).call("ListTasks")
    metadata = answer.headers["www-authenticate"].split('resource_metadata="')[1].rstrip('"')

    assert answer.status == 401
    assert (await Delegator(metadata).http("GET", "")).result["resource"] == url
