"""`pratique stdio`, as hosts launch it."""

import asyncio
import json
import shutil
import subprocess

import mcp
import pytest
from mcp.client.stdio import StdioServerParameters, stdio_client

from tests.harness.host import ASKABLE
from tests.harness.processes import PRATIQUE, environment

pytestmark = pytest.mark.slow

SESSION = "2025-11-25"


async def test_the_official_client_makes_a_call(proxy, calendar):
    await proxy.approve("calendar")
    env = environment({"PRATIQUE_WORKSPACE": proxy.root})
    launch = StdioServerParameters(
        command=PRATIQUE[0], args=[*PRATIQUE[1:], "stdio", "calendar"], env=env
    )

    async with mcp.Client(stdio_client(launch, errlog=subprocess.DEVNULL)) as client:
        assert client.protocol_version == "2026-07-28"
        assert (await client.call_tool("echo", {"text": "x"})).content[0].text == "x"


async def test_several_hosts_start_on_one_new_workspace_at_once(proxy, calendar):
    await proxy.approve("calendar")
    await proxy.stop()
    shutil.rmtree(proxy.root / ".pratique")  # It is now like a fresh clone.

    hosts = await asyncio.gather(*(proxy.host("calendar", SESSION, over="stdio") for _ in range(4)))
    replies = await asyncio.gather(*(host.call("create_event", title="x") for host in hosts))

    assert [reply.text for reply in replies] == ["Created x"] * 4
    assert len({record["writer"] for record in await proxy.records(kind="receipt")}) == 1
    (await proxy.cli("log", "verify")).succeeded()


async def test_the_agents_folder_is_never_the_workspace(proxy):
    done = await proxy.cli("stdio")

    assert (done.status, done.stdout) == (2, "")
    assert "--workspace" in done.stderr


async def test_piped_requests_are_answered_before_it_exits(proxy, calendar):
    await proxy.approve("calendar")
    lines = [
        {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": SESSION}},
        {
            "jsonrpc": "2.0",
            "id": 2,
            "method": "tools/call",
            "params": {"name": "echo", "arguments": {"text": "x"}},
        },
    ]
    text = "".join(json.dumps(line) + "\r\n" for line in lines) + "\nnot json\n"

    done = await proxy.cli("stdio", "calendar", "--workspace", proxy.root, input=text)

    answers = {
        answer["id"]: answer for answer in map(json.loads, done.succeeded().stdout.splitlines())
    }
    assert answers[2]["result"]["content"][0]["text"] == "x"
    assert answers[None]["error"]["code"] == -32700
    assert done.stderr == ""


async def test_an_approval_reaches_a_running_host_as_a_change(proxy, calendar):
    host = await proxy.host("calendar", SESSION, over="stdio")
    assert await host.tool_names() == []

    (await proxy.cli("approve", "calendar", "--yes")).succeeded()

    assert "echo" in await host.tool_names()
    await host.hears("tools/list_changed")


async def test_a_batch_is_answered_as_one(proxy, calendar):
    await proxy.approve("calendar")
    host = await proxy.host("calendar", "2025-03-26", over="stdio", capabilities=ASKABLE)

    reply = await host.send([host.message("ping"), host.message("tools/call", {"name": "sample"})])

    assert reply.body[0]["result"] == {}
    assert "Teal" in reply.body[1]["result"]["content"][0]["text"]
