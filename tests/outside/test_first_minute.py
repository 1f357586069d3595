"""From a host's file with real servers to a protected call, and on to an upgrade."""

import json
import os
import subprocess
from pathlib import Path

import mcp
import pytest
from uv import find_uv_bin

from pratique.core.descriptors import Kind
from pratique.workspace.load import load_release
from tests.harness import programs
from tests.harness.processes import PRATIQUE, run

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


@pytest.fixture
def path(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(find_uv_bin()).parent}{os.pathsep}{programs.node_path()}")


def published(workspace, name):
    [pin] = [
        pin
        for key, pin in load_release(workspace).registry[name].items()
        if key.kind is Kind.PACKAGE
    ]
    return next(iter(pin.forms.values())).descriptor.body


async def test_a_claude_desktop_file_is_protected_in_four_commands(proxy, tmp_path, path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/todo.txt").write_text("Buy milk")
    servers = {
        "Files": {
            "command": "npx",
            "args": ["-y", "@modelcontextprotocol/server-filesystem", str(tmp_path / "notes")],
        },
        "memory": {"command": "npx", "args": ["-y", "@modelcontextprotocol/server-memory@latest"]},
        "time": {"command": "uvx", "args": ["mcp-server-time", "--local-timezone", "UTC"]},
    }
    file = tmp_path / "config/Claude/claude_desktop_config.json"
    file.parent.mkdir(parents=True)
    file.write_text(json.dumps({"mcpServers": servers}))

    for command in (
        ["init"],
        ["import", file],
        ["approve", "--yes"],
        ["connect", "claude-desktop", "--write"],
        ["check"],
    ):
        (await run(*PRATIQUE, *command, cwd=proxy.root)).succeeded()

    entries = json.loads(file.read_text())["mcpServers"]
    assert entries.keys() == servers.keys() and all(
        "pratique" in entry["args"] for entry in entries.values()
    )
    async with mcp.Client(
        mcp.StdioServerParameters(**entries["Files"], env=dict(os.environ), cwd=tmp_path / "notes")
    ) as client:
        result = await client.call_tool(
            "read_text_file", {"path": str(tmp_path / "notes/todo.txt")}
        )
    assert result.content[0].text == "Buy milk"
    assert (await proxy.recorded(kind="receipt"))["target"]["name"] == "read_text_file"
    assert published(proxy.workspace, "memory")["hashes"][0].startswith("sha512-")
    assert published(proxy.workspace, "time")["hashes"][0].startswith("sha256:")


async def test_an_upgrade_is_reviewed_while_the_old_version_serves(proxy, tmp_path, path):
    subprocess.run(["git", "init", "--quiet", tmp_path / "app"], check=True)
    await proxy.add("git", command=["uvx", "mcp-server-git==2026.8.18"], approve=True)
    before = (proxy.root / "pratique.yaml").read_text()

    shown = await proxy.cli("upgrade", "git", "--to", "2026.10.10")

    assert (
        shown.status == 1
        and "minItems" in shown.stdout
        and (proxy.root / "pratique.yaml").read_text() == before
    )
    assert len(await proxy.tool_names("git")) == 12 and await proxy.findings() == []
    (await proxy.cli("upgrade", "git", "--to", "2026.10.10", "--yes")).succeeded()
    assert (
        published(proxy.workspace, "git")["version"] == "2026.10.10"
        and len(await proxy.tool_names("git")) == 12
    )
    assert (await proxy.call("git", "git_status", repo_path=str(tmp_path / "app"))).refusal is None
    (await proxy.cli("check")).succeeded()


async def test_upgrading_all_goes_on_past_an_upstream_that_fails(proxy, calendar, path):
    await proxy.add("broken", command=["uvx", "--no-index", "mcp-server-time==2026.8.18"])
    await proxy.add("git", command=["uvx", "mcp-server-git==2026.8.18"], approve=True)

    done = await proxy.cli("upgrade", "--all", "--yes")

    assert done.status == 1 and "broken is not upgraded" in done.stderr
    assert published(proxy.workspace, "git")["version"] != "2026.8.18"
    assert "calendar" not in done.output
