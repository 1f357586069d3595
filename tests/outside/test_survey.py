"""Published servers work through the proxy as they do directly. `scripts/survey` runs them all."""

import json
import os
import re
import socket

import mcp
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from mcp.client.stdio import StdioServerParameters

from pratique.workspace.pinfile import read_pins
from tests.harness.processes import run
from tests.outside.published import IN_THE_SUITE, OTHERS

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]

SERVERS = IN_THE_SUITE + OTHERS if os.environ.get("SURVEY_ALL") else IN_THE_SUITE
VARYING = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+|\b[0-9a-f]{16}\b")
"""Times and random ids differ between any two calls."""


@pytest.fixture
async def fill_in(tmp_path, request, server):
    """A function that replaces FOLDER, PAGE and DATABASE in a JSON value."""
    folder = tmp_path / "files"
    folder.mkdir()
    (folder / "note.md").write_text("Milk\n")
    (folder / "a.db").touch()
    (folder / "eslint.config.mjs").write_text("export default [{}];\n")
    (await run("git", "init", folder)).succeeded()

    async def page(request):
        return web.Response(text="Milk")

    async with RawTestServer(page) as pages:
        places = {"FOLDER": str(folder), "PAGE": str(pages.make_url("/"))}
        if "DATABASE" in server.command:
            url = request.getfixturevalue("postgresql").new_database()
            places["DATABASE"] = url.replace("+psycopg", "")
        pattern = re.compile("|".join(places))
        yield lambda value: json.loads(pattern.sub(lambda at: places[at[0]], json.dumps(value)))


async def seen_by_the_official_client(target, tool, arguments):
    async with mcp.Client(target) as client:
        tools = (await client.list_tools()).model_dump(mode="json")["tools"]
        assert tool in [each["name"] for each in tools]
        result = await client.call_tool(tool, arguments)
    answer = result.model_dump_json(include={"content", "structured_content", "is_error"})
    assert not result.is_error, answer
    return tools, json.loads(VARYING.sub("VARIES", answer))


@pytest.mark.parametrize("server", SERVERS, ids=lambda server: server.name)
async def test_a_server_lists_and_answers_alike_and_survives_restarts(proxy, server, fill_in):
    command, arguments = fill_in([server.install(), server.arguments])
    child = StdioServerParameters(command=command[0], args=command[1:], cwd=fill_in("FOLDER"))
    tools, answer = await seen_by_the_official_client(child, server.tool, arguments)
    assert server.answer in json.dumps(answer)

    await proxy.add("real", command=command, cwd=fill_in("FOLDER"))
    await proxy.approve("real", effect="write")
    pins = read_pins(proxy.workspace, "real")
    url = await proxy.url("real")

    assert await seen_by_the_official_client(url, server.tool, arguments) == (tools, answer)
    for _ in range(5):
        host = await proxy.host("real", "2025-11-25")  # Each session starts the server anew.
        assert await host.tool_names() == [tool["name"] for tool in tools]
        await host.end_session()
    assert await proxy.findings() == []
    assert read_pins(proxy.workspace, "real") == pins


async def test_the_postgresql_server_keeps_its_tool_without_a_database(proxy):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"postgresql://127.0.0.1:{closed.getsockname()[1]}/none"
        await proxy.add("real", command=[*IN_THE_SUITE[0].install()[:-1], url], approve=True)

        assert await proxy.tool_names("real") == ["query"]
        assert "resources are missing" in (await proxy.cli("review", "real")).stdout
