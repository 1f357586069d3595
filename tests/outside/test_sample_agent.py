"""The A2A SDK's client and its own sample agent, with and without the proxy between them."""

import asyncio
import socket

import httpx
import pytest
from a2a.client import A2ACardResolver, ClientConfig, create_client
from a2a.types import GetTaskRequest, ListTasksRequest, Message, Part, Role, SendMessageRequest
from google.protobuf.json_format import MessageToDict

from tests.harness import programs
from tests.harness.delegator import steady
from tests.harness.processes import free_port
from tests.harness.waiting import eventually

pytestmark = pytest.mark.slow

SDK = "a2a-sdk==1.4.1"
SDK_SHA256 = "46b43ed5610e6aa5b6a927404d88ab1c3d90a366a222f6bf98210351c6834fa6"


@pytest.fixture
async def sample():
    """Its URL."""
    python = (
        programs.pypi("a2a-sdk[http-server,grpc]==1.4.1", "uvicorn==0.58.0", "fastapi==0.168.5")
        / "python"
    )
    script = programs.source(SDK, SDK_SHA256) / "samples/hello_world_agent.py"
    port = free_port()
    ports = ["--port", str(port), "--grpc-port", "0", "--compat-grpc-port", "0"]
    process = await asyncio.create_subprocess_exec(python, script, *ports)

    def accepts():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        await eventually(accepts, "the sample agent", patience=60)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.kill()
        await process.wait()


async def converse(url, binding, streaming):
    async with httpx.AsyncClient(timeout=30) as http:
        config = ClientConfig(
            httpx_client=http, supported_protocol_bindings=[binding], streaming=streaming
        )
        client = await create_client(url, config)
        asked = Message(
            message_id=f"m-{streaming}", role=Role.ROLE_USER, parts=[Part(text="How are you?")]
        )
        replies = [each async for each in client.send_message(SendMessageRequest(message=asked))]
        task = await client.get_task(GetTaskRequest(id=replies[0].task.id))
        listed = await client.list_tasks(ListTasksRequest(context_id=task.context_id))
        card = MessageToDict(await A2ACardResolver(http, url).get_agent_card())
    described = {
        field: value
        for field, value in card.items()
        if field not in ("supportedInterfaces", "signatures")
    }
    return steady([described, *map(MessageToDict, [*replies, task, listed])])


@pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON"])
async def test_answers_equal_the_direct_ones(proxy, sample, binding):
    await proxy.add("sample", protocol="a2a", url=sample, approve=True)

    for streaming in (False, True):
        proxied = await converse(await proxy.url("sample"), binding, streaming)
        assert proxied == await converse(sample, binding, streaming)
        assert "I'm doing great!" in str(proxied)
    intents = await proxy.records(kind="intent")
    assert [each["target"]["effect"] for each in intents].count("write") == 2
