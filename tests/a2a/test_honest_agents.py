"""An agent that works with the official clients works through the proxy."""

import json

import pytest
from starlette.responses import JSONResponse, Response

from pratique.a2a import card
from pratique.a2a.progress import Progress

URL = "https://agent.example/rpc"
TEXT = "x" * 1000


def events(*results):
    frames = [json.dumps({"jsonrpc": "2.0", "id": 1, "result": each}) for each in results]
    return Response("".join(f"data: {each}\n\n" for each in frames), media_type="text/event-stream")


def chunk(**fields):
    artifact = {"artifactId": "a", "parts": [{"text": TEXT}]}
    return {"artifactUpdate": {"taskId": "t", "artifact": artifact, "append": True, **fields}}


def long_stream():
    started = {"task": {"id": "t", "status": {"state": "TASK_STATE_WORKING"}}}
    ended = {"statusUpdate": {"taskId": "t", "status": {"state": "TASK_STATE_COMPLETED"}}}
    return events(started, *[chunk()] * 40, ended)


@pytest.mark.parametrize(
    ("fields", "version"),
    [
        ({"supportedInterfaces": [{"url": URL, "protocolBinding": "JSONRPC"}]}, "1.0"),
        ({"supported_interfaces": [{"url": URL, "protocol_binding": "jsonrpc"}]}, "1.0"),
        ({"url": URL, "protocolVersion": "1.1"}, "1.0"),
        ({"url": URL, "protocolVersion": "0.2.6", "preferredTransport": None}, "0.3"),
        ({"url": URL, "supportedInterfaces": []}, "0.3"),
        ({"url": URL, "protocolVersion": "2.0"}, None),
    ],
)
def test_an_interface_is_read_as_clients_read_it(fields, version):
    assert card.interfaces(fields) == ([(URL, "JSONRPC", version, "")] if version else [])


def test_an_interface_with_a_version_is_preferred():
    plain = {"url": "https://agent.example/other", "protocolBinding": "JSONRPC"}
    versioned = plain | {"url": URL, "protocolVersion": "1.0"}

    assert card.interfaces({"supportedInterfaces": [plain, versioned]})[0].url == URL


async def test_a_card_may_be_at_any_path_and_begin_with_a_byte_order_mark(proxy, start_agent):
    agent = await start_agent([("JSONRPC", "")])
    agent.card_path, agent.card_prefix = "/cards/current", b"\xef\xbb\xbf"
    agent.settings["url"] += agent.card_path
    await proxy.add("planner", agent, approve=True)
    host = await proxy.delegator("planner")

    assert (await host.send("say done")).result["message"]["parts"] == [{"text": "done"}]


async def test_a_card_can_be_cached(alice):
    headers = (await alice.card()).headers
    since = {"if-modified-since": headers["last-modified"]}

    assert headers["cache-control"] == "private, max-age=60"
    assert (await alice.card(headers=since)).status == 304
    assert (await alice.card(headers=since | {"if-none-match": '"other"'})).status == 200


async def test_errors_are_the_protocols_own(proxy, start_agent, binding):
    agent = await start_agent()
    del agent.card["capabilities"]["pushNotifications"]
    agent.extended_card.capabilities.push_notifications = False
    await proxy.add("planner", agent, approve=True)
    host = await proxy.delegator("planner", binding)
    webhook = {"taskId": "t", "id": "w", "url": "https://host.example/hook"}

    answers = [
        await host.call(f"{verb}TaskPushNotificationConfig{plural}", webhook)
        for verb, plural in (("Create", ""), ("Get", ""), ("List", "s"), ("Delete", ""))
    ]
    answers.append(await host.call("SendMessage", headers={"content-type": "text/plain"}))

    assert [each.reason for each in answers] == [
        *["PUSH_NOTIFICATION_NOT_SUPPORTED"] * 4,
        "CONTENT_TYPE_NOT_SUPPORTED",
    ]
    if binding == "JSONRPC":
        assert [each.error["code"] for each in answers] == [-32003] * 4 + [-32005]


async def test_what_clients_ignore_in_an_answer_is_ignored(planner, alice):
    reply = {"messageId": "r", "role": "agent", "parts": [{"text": "done"}], "content": []}
    planner.answers.append(JSONResponse({"result": {"message": reply}, "error": None}))

    assert (await alice.send("hi")).result == {
        "message": {"messageId": "r", "role": "ROLE_UNSPECIFIED", "parts": [{"text": "done"}]}
    }
    assert (await alice.send("hi", role="user")).refusal == "invalid-arguments"


async def test_the_size_limit_is_for_each_event_of_a_stream(proxy, planner, alice):
    await proxy.configure(limits={"result_size": "20KiB"})
    planner.answers.append(long_stream())

    assert len((await alice.send("hi", stream=True, key="k")).results) == 42
    repeated = (await alice.send("hi", key="k")).result["task"]
    assert repeated["metadata"]["pratique/notice"]["type"] == "artifacts-omitted"

    planner.answers.append(events({"message": {"parts": [{"text": TEXT * 21}]}}))
    assert "result_size" in (await alice.send("hi", stream=True)).error["message"]


async def test_text_that_is_held_back_for_masking_is_bounded(proxy, planner, alice):
    await proxy.configure(limits={"result_size": "20KiB"})
    await proxy.policy('redact contains "card" if true')
    planner.answers.append(long_stream())

    answer = await alice.send("hi", stream=True)

    assert "result_size" in answer.error["message"] and TEXT not in str(answer.bodies)


def test_an_artifact_that_is_replaced_counts_once():
    progress = Progress(limit=2000)
    for _ in range(10):
        progress.add(chunk(append=False))

    assert progress.reply["task"]["artifacts"][0]["parts"] == [{"text": TEXT}]
