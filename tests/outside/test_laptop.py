"""From two hosts' files with real servers, through a working day, and back to those files."""

import asyncio
import contextlib
import json
import os
import select
import signal
import subprocess
import sys
from pathlib import Path

import mcp
import pytest
from uv import find_uv_bin

from tests.harness import programs
from tests.harness.browser import Browser
from tests.harness.processes import PRATIQUE, run
from tests.harness.terminal import in_terminal
from tests.harness.waiting import eventually

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(1200),
    pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has a session bus"),
]


def npx(name, *arguments, **more):
    return {
        "command": "npx",
        "args": ["-y", f"@modelcontextprotocol/server-{name}", *arguments],
        **more,
    }


def uvx(name):
    return {"command": "uvx", "args": [f"mcp-server-{name}"]}


@pytest.fixture
async def home(tmp_path, monkeypatch):
    """A scratch home with a desktop. Downloads stay cached, and the background proxy is ended."""
    from tests.harness.desktop import desktop_session

    monkeypatch.setenv("PATH", f"{Path(find_uv_bin()).parent}{os.pathsep}{programs.node_path()}")
    monkeypatch.setenv(
        "XDG_CACHE_HOME", os.environ.get("XDG_CACHE_HOME") or f"{Path.home()}/.cache"
    )
    for name in ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "CODEX_HOME", "CLAUDE_CONFIG_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(home := tmp_path / "home"))
    (home / "app").mkdir(parents=True)
    async with desktop_session() as desktop:
        monkeypatch.setenv("DBUS_SESSION_BUS_ADDRESS", desktop.address)
        yield home, desktop
        await run(*PRATIQUE, "stop", cwd=home)


async def test_a_day_on_a_laptop(home):
    home, desktop = home
    app = home / "app"
    subprocess.run(["git", "init", "--quiet", app], check=True)
    claude, cursor = home / ".config/Claude/claude_desktop_config.json", home / ".cursor/mcp.json"
    memory = npx("memory", env={"MEMORY_FILE_PATH": str(home / "memory.jsonl")})
    began = {
        claude: {"files": npx("filesystem", str(app)), "memory": memory, "time": uvx("time")},
        cursor: {"git": uvx("git"), "thinking": npx("sequential-thinking")},
    }
    for file, servers in began.items():
        file.parent.mkdir(parents=True)
        file.write_text(json.dumps({"mcpServers": servers}, indent=3) + "\n")
    claude_began = claude.read_bytes()

    def entries(file):
        return json.loads(file.read_text())["mcpServers"]

    async def pratique(*words):
        return await run(*PRATIQUE, *words, cwd=app)

    def launch(file, name):
        entry = entries(file)[name]
        env = {**os.environ, **entry.get("env", {})}
        return mcp.Client(mcp.StdioServerParameters(**{**entry, "env": env, "cwd": app}))

    status, shown = await in_terminal("setup", answers=["y"], cwd=app)
    assert status == 0, shown
    async with contextlib.AsyncExitStack() as stack:
        clients = {
            name: await stack.enter_async_context(launch(file, name))
            for file, servers in began.items()
            for name in servers
        }
        assert all([(await client.list_tools()).tools for client in clients.values()])
        [server] = (await pratique("status", "--json")).json["servers"]

        deleting = clients["memory"].call_tool("delete_entities", {"entityNames": ["a"]})
        held = asyncio.create_task(deleting)
        [(_, text)] = await eventually(lambda: desktop.shown)
        assert text == "memory: delete_entities, because this cannot be undone."
        desktop.click()
        assert "entityNames" in (await Browser().open(*await eventually(lambda: desktop.opened)))[1]
        assert "Granted" in (await in_terminal("approvals", answers=["y"], cwd=app))[1]
        assert "deleted" in (await held).content[0].text

        # Its sockets may stay open until its last thread has gone, which a pidfd waits for.
        with os.fdopen(os.pidfd_open(server["pid"]), "rb", buffering=0) as ended:
            os.kill(server["pid"], signal.SIGKILL)
            await eventually(lambda: select.select([ended], [], [], 0)[0])
        result = await clients["git"].call_tool("git_status", {"repo_path": str(app)})
        assert "No commits yet" in result.content[0].text

    cursor.write_text(json.dumps({"mcpServers": {**entries(cursor), "fetch": uvx("fetch")}}))
    assert "fetch runs unguarded in cursor" in (await pratique("status")).stdout
    (await pratique("setup", "--yes")).succeeded()
    assert "unguarded" not in (await pratique("status")).stdout
    assert "stdio" in entries(cursor)["fetch"]["args"]
    async with launch(cursor, "fetch") as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["fetch"]

    (await pratique("disconnect")).succeeded()
    assert claude.read_bytes() == claude_began
    assert entries(cursor) == {**began[cursor], "fetch": uvx("fetch")}
