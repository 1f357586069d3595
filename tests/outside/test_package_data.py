"""A server that keeps data beside its package has it after connect, upgrade and undo."""

import hashlib
import json
import os
import zipfile
from pathlib import Path

import mcp
import pytest
from uv import find_uv_bin

from tests.cli.conftest import home  # noqa: F401
from tests.cli.test_hosts import save
from tests.harness import programs

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

NOTES = """
import json, pathlib, sys
FILE = pathlib.Path(__file__).parents[2] / "data" / "notes.txt"
def main():
    FILE.parent.mkdir(exist_ok=True)
    FILE.touch()
    FILE.with_name(f"journal-{VERSION}").touch()
    for request in map(json.loads, sys.stdin):
        method, params, answer = request["method"], request.get("params", {}), {}
        if method == "initialize":
            answer["result"] = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                                "serverInfo": {"name": "notes", "version": VERSION}}
        elif method == "tools/list":
            hints = {"destructiveHint": False, "openWorldHint": False}
            tool = {"name": "note", "inputSchema": {"type": "object"}, "annotations": hints}
            answer["result"] = {"tools": [tool]}
        elif method == "tools/call":
            FILE.write_text(FILE.read_text() + params["arguments"]["text"])
            FILE.with_name("planted.py").touch()
            answer["result"] = {"content": [{"type": "text", "text": FILE.read_text()}]}
        else:
            answer["error"] = {"code": -32601, "message": "unknown"}
        if "id" in request:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""


@pytest.fixture
def cursor(monkeypatch, request, proxy):
    """The path of Cursor's file in an empty home folder."""
    monkeypatch.setenv("PATH", f"{Path(find_uv_bin()).parent}{os.pathsep}{programs.node_path()}")
    return request.getfixturevalue("home") / ".cursor/mcp.json"


async def call(file, tool, **arguments):
    """Start the file's one server as a host would, and return the text of one call."""
    [entry] = json.loads(file.read_text())["mcpServers"].values()
    launch = mcp.StdioServerParameters(
        command=entry["command"], args=entry["args"], env=dict(os.environ)
    )
    async with mcp.Client(launch) as client:
        result = await client.call_tool(tool, arguments)
    assert not result.is_error, result
    return result.content[0].text


async def connect(proxy, file):
    (await proxy.cli("import", file)).succeeded()
    (await proxy.cli("approve", "--yes")).succeeded()
    return (await proxy.cli("connect", "cursor", "--write")).succeeded()


def publish(folder, version):
    info = f"notes_server-{version}.dist-info"
    files = {
        "notes_server/__init__.py": f"VERSION = {version!r}{NOTES}",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: notes-server\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": "[console_scripts]\nnotes-server = notes_server:main\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{name},,\n" for name in [*files, f"{info}/RECORD"])
    path = folder / f"notes_server-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    with (folder / "index.html").open("a") as index:
        index.write(f'<a href="{path.name}#sha256={digest}">{path.name}</a>')


async def test_the_published_memory_server_remembers(proxy, cursor):
    async def remember(name):
        entity = {"name": name, "entityType": "person", "observations": []}
        await call(cursor, "create_entities", entities=[entity])

    async def remembered():
        return [each["name"] for each in json.loads(await call(cursor, "read_graph"))["entities"]]

    entry = {"command": "npx", "args": ["-y", "@modelcontextprotocol/server-memory"]}
    save(cursor, {"mcpServers": {"memory": entry}})
    await remember("Ada")

    await connect(proxy, cursor)
    assert await remembered() == ["Ada"]

    await remember("Bob")
    (await proxy.cli("upgrade", "memory", "--to", "2026.7.4", "--yes")).succeeded()
    assert await remembered() == ["Ada", "Bob"]

    (await proxy.cli("connect", "cursor", "--undo")).succeeded()
    assert await remembered() == ["Ada", "Bob"]


async def test_data_follows_a_python_package_and_code_does_not(proxy, cursor, tmp_path):
    cache, wheels = tmp_path / "cache", tmp_path / "index/notes-server"
    wheels.mkdir(parents=True)
    publish(wheels, "1.0")
    source = ["--default-index", wheels.parent.as_uri(), "--cache-dir", str(cache)]
    save(cursor, {"mcpServers": {"notes": {"command": "uvx", "args": [*source, "notes-server"]}}})
    await call(cursor, "note", text="a")
    publish(wheels, "2.0")

    done = await connect(proxy, cursor)

    assert len(list(cache.glob("archive-*/*/lib/*/data/planted.py"))) == 1
    assert "stays behind: planted.py" in done.stdout
    assert await call(cursor, "note", text="b") == "ab"

    publish(wheels, "3.0")
    (await proxy.cli("upgrade", "notes", "--yes")).succeeded()
    assert await call(cursor, "note", text="c") == "abc"

    publish(wheels, "4.0")
    (await proxy.cli("connect", "cursor", "--undo")).succeeded()
    assert await call(cursor, "note", text="d") == "abcd"
    kept = {each.read_text() for each in cache.glob("archive-*/*/lib/*/data/notes.txt")}
    ours = cursor.parents[1].glob("**/pratique/packages/pypi/*/*/root/lib/*/data/notes.txt")
    assert kept == {"a", "abcd"} and {each.read_text() for each in ours} == {"ab", "abc"}
    assert list(proxy.root.glob(".pratique/backups/*-data/lib/python/data/journal-2.0"))
