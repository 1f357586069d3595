"""Published servers and clients, at pinned versions.

No test here calls a tool that would leave the machine.
"""

import asyncio
import sys
from pathlib import Path

import pytest

from pratique.workspace.pinfile import read_pins
from tests.harness import programs
from tests.harness.processes import run

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]

HERE = Path(__file__).parent
SESSION = "2025-11-25"


def from_pypi(name, version):
    return [str(programs.pypi(f"{name}=={version}") / name)]


def from_npm(package, version, program):
    node = programs.conda(programs.NODE) / "node"
    return [str(node), str((programs.npm(f"{package}@{version}") / ".bin" / program).resolve())]


def official(name, version):
    return from_npm(f"@modelcontextprotocol/server-{name}", version, f"mcp-server-{name}")


SERVERS = {
    "git": ("2026.10.19", lambda version, _: from_pypi("mcp-server-git", version)),
    "time": ("2026.10.19", lambda version, _: from_pypi("mcp-server-time", version)),
    "fetch": ("2026.10.19", lambda version, _: from_pypi("mcp-server-fetch", version)),
    "filesystem": (
        "2026.8.31",
        lambda version, folder: [*official("filesystem", version), str(folder)],
    ),
    "memory": ("2026.8.31", lambda version, _: official("memory", version)),
    "everything": ("2026.8.31", lambda version, _: official("everything", version)),
    "github": ("2025.4.8", lambda version, _: official("github", version)),
    "notion": (
        "2.5.2",
        lambda version, _: from_npm("@notionhq/notion-mcp-server", version, "notion-mcp-server"),
    ),
    "playwright": (
        "0.0.86",
        lambda version, _: from_npm("@playwright/mcp", version, "playwright-mcp"),
    ),
}


def command_of(name, folder, version=None):
    newest, command = SERVERS[name]
    (folder / "files").mkdir(exist_ok=True)
    return command(version or newest, folder / "files")


def transport(target, *arguments):
    """The Inspector guesses it only from a URL that ends in /mcp."""
    return ["--transport", "http"] if target.startswith("http://") else []


def clients():
    node = programs.conda(programs.NODE) / "node"
    inspector = programs.npm("@modelcontextprotocol/inspector@2.12.0") / ".bin/mcp-inspector"
    return {
        "python 2": lambda *target: [sys.executable, HERE / "list_with_python.py", *target],
        "python 1": lambda *target: [
            programs.pypi("mcp==1.30.0") / "python",
            HERE / "list_with_python.py",
            *target,
        ],
        "typescript": lambda *target: [node, HERE / "list_with_typescript.cjs", *target],
        "inspector": lambda *target: [
            inspector,
            "--cli",
            *target,
            *transport(*target),
            "--method",
            "tools/list",
        ],
    }


@pytest.mark.parametrize("name", SERVERS)
async def test_lists_are_identical_direct_and_proxied(proxy, tmp_path, name):
    command = command_of(name, tmp_path)
    await proxy.add("real", command=command, approve=True)
    url = await proxy.url("real")
    env = {
        "PATH": programs.node_path(),
        "NODE_PATH": programs.npm("@modelcontextprotocol/sdk@1.32.3"),
        "HOME": tmp_path,
    }

    for client, asking in clients().items():
        both = await asyncio.gather(
            *(run(*asking(*target), env=env, cwd=tmp_path) for target in (command, [url]))
        )
        direct, proxied = (done.succeeded().json for done in both)

        # The proxy answers each client in its own revision, which an old server can't.
        direct.pop("revision", None)
        assert proxied.pop("revision", None) == {"python 2": "2026-07-28", "python 1": SESSION}.get(
            client
        )
        assert direct["tools"]
        assert proxied == direct, client
    assert await proxy.findings() == []


CHANGES = [
    ("git", "2026.8.18", "2026.10.10", {"git_show", "git_add"}),
    ("git", "2026.10.10", "2026.10.19", 12),
    ("playwright", "0.0.85", "0.0.86", {"browser_close"}),
    ("filesystem", "2026.1.14", "2026.7.10", 14),
    ("filesystem", "2026.7.10", "2026.8.31", set()),
]


@pytest.mark.parametrize(("name", "old", "new", "changed"), CHANGES)
async def test_a_real_upgrade_quarantines_exactly_what_changed(
    proxy, tmp_path, name, old, new, changed
):
    def install(version):
        words = " ".join(f"'{word}'" for word in command_of(name, tmp_path, version))
        (tmp_path / "server.sh").write_text(f"exec {words}\n")

    install(old)
    await proxy.add("real", command=["sh", str(tmp_path / "server.sh")], approve=True)
    before = set(await (await proxy.host("real", SESSION)).tool_names())
    if isinstance(changed, int):
        assert len(before) == changed
        changed = before

    install(new)
    host = await proxy.host("real", SESSION)

    assert set(await host.tool_names()) == before - changed
    assert {found for found in await proxy.findings() if found.startswith("tool:")} == {
        f"tool:{one}" for one in changed
    }
    for tool in changed:
        assert (await host.call(tool)).refusal == "quarantined"
    await proxy.approve("real")
    assert set(await host.tool_names()) == before


@pytest.mark.parametrize("name", ["time", "everything"])
async def test_twenty_restarts_quarantine_nothing(proxy, tmp_path, name):
    await proxy.add("real", command=command_of(name, tmp_path), approve=True)
    pins = read_pins(proxy.workspace, "real")
    lists = []
    for _ in range(20):
        host = await proxy.host("real", SESSION)
        lists.append(await host.list())
        await host.end_session()

    assert lists[0]
    assert lists == [lists[0]] * 20
    assert await proxy.findings() == []
    assert read_pins(proxy.workspace, "real") == pins


async def test_no_real_server_gets_a_serious_warning_even_beside_the_others(proxy, tmp_path):
    for name in SERVERS:
        await proxy.add(name, command=command_of(name, tmp_path), approve=True)
    serious = {}
    for name in SERVERS:
        pins = proxy.root / f"registry/{name}.json"
        approved = pins.read_bytes()
        pins.unlink()
        [review] = (await proxy.cli("review", name, "--json")).json["upstreams"]
        pins.write_bytes(approved)

        assert any(finding["kind"] == "tool" for finding in review["findings"])
        serious |= {
            (name, f["name"]): w for f in review["findings"] for w in f["warnings"] if w["serious"]
        }
    assert serious == {}
