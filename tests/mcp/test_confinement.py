"""A server with no sandbox, in real bubblewrap. It runs code, so no call names a path."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from pratique.manage.diagnose.check import check
from pratique.net import children
from tests.harness import programs
from tests.harness.waiting import eventually
from tests.outside import published

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="bubblewrap is for Linux"),
]

PRISONER = Path(__file__).parents[2] / "fixtures/prisoner.py"
COMMAND = [sys.executable, "-I", "-S", str(PRISONER)]


@pytest.fixture
def bubblewrap(monkeypatch):
    monkeypatch.setenv("PATH", f"{programs.conda('bubblewrap=0.11')}:{os.environ['PATH']}")


@pytest.fixture
def start(proxy, tmp_path):
    async def run(code):
        return (await proxy.call("server", "run", code=f"result = {code}")).text

    async def start(**settings):
        command = [*COMMAND, str(tmp_path)]
        await proxy.add(
            "server", command=command, cwd=".", revisions=["2025-11-25"], approve=True, **settings
        )
        return run

    return start


async def test_own_files_are_out_of_reach(proxy, bubblewrap, start, tmp_path):
    run = await start()
    through_proxy = f"/proc/{os.getpid()}/root{proxy.root}/.pratique/keys.json"

    assert await run("os.listdir('.pratique')") == "did: []"
    assert "PermissionError" in await run(f"open({through_proxy!r})")
    for file in ("pratique.yaml", "policies/new.rego", "registry/server.json", ".pratique/new"):
        assert "Read-only" in await run(f"open({file!r}, 'w')")
    for path in (proxy.root / "policies", proxy.root / "pratique.yaml", proxy.root, tmp_path):
        assert "busy" in await run(f"os.rename('{path}', '{path}.old')")
    assert await run("subprocess.run(['umount', '.pratique']).returncode > 0") == "did: True"
    assert (await check(await proxy.services(), survey=False))["warnings"] == []
    assert "confined, away from" in (await proxy.cli("status")).stdout


async def test_nothing_else_is_restricted(proxy, bubblewrap, start, tmp_path, receiver):
    run = await start()
    (tmp_path / "note").write_text("Milk")
    port = int(receiver.url.split(":")[2].split("/")[0])

    assert await run("os.rename('../note', 'note') or open('note').read()") == "did: Milk"
    assert await run("open('pratique.yaml').read().count('version')") == "did: 1"
    assert await run(f"TOOLS['connect']({port})") == "did: None"
    assert await run("os.getuid(), os.environ['HOME']") == f"did: {os.getuid(), str(Path.home())}"
    assert await run("sorted(os.listdir('/dev'))") == f"did: {sorted(os.listdir('/dev'))}"
    assert "exited with status 3" in await run("os._exit(3)")
    assert "killed by signal 9" in await run("os.kill(os.getpid(), 9)")


async def test_a_server_has_time_to_clean_up_after_sigterm(
    proxy, bubblewrap, start, tmp_path, monkeypatch
):
    monkeypatch.setattr(children, "GRACE", 1.0)
    run = await start()
    await run(
        """None
import atexit, signal, time
signal.signal(15, lambda *_: (time.sleep(0.1), Path('../saved').touch(), os._exit(0)))
atexit.register(time.sleep, 60)"""
    )

    await proxy.stop()

    assert (tmp_path / "saved").exists()


async def test_a_replaced_file_is_protected_again_without_a_restart(proxy, bubblewrap, start):
    run = await start()
    process = await run("os.getpid()")

    await proxy.configure(limits={"request_size": "1MiB"})
    proxy.workspace.policies.rename(proxy.root / "old")
    shutil.copytree(proxy.root / "old", proxy.workspace.policies)

    assert "Read-only" in await run("open('pratique.yaml', 'a')")
    assert "Read-only" in await run("open('policies/main.rego', 'a')")
    assert await run("os.getpid()") == process


async def test_a_server_that_cannot_be_confined_again_is_restarted(
    proxy, bubblewrap, start, monkeypatch
):
    run = await start()
    process = await run("os.getpid()")
    await proxy.configure(limits={"request_size": "1MiB"})
    monkeypatch.setattr(sys, "executable", shutil.which("false"))

    assert "Read-only" in await run("open('pratique.yaml', 'a')")
    assert not (await run("os.getpid()")).startswith(process)


async def test_a_missing_program_is_reported_as_such(proxy, bubblewrap):
    await proxy.add("server", command=["no-such-program"])

    assert "no-such-program can't be started: No such file" in (await proxy.cli("review")).stdout


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({}, "this system denies bubblewrap user"), ({"confine": False}, "it has confine: false")],
)
async def test_an_unconfined_server_starts_and_check_says_why(
    proxy, start, tmp_path, monkeypatch, settings, cause
):
    """A script stands in for bubblewrap, and says what it says on Ubuntu 24.04."""
    script = "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2\nexit 1\n"
    (tmp_path / "bwrap").write_text(script)
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    run = await start(**settings)

    assert "keys.json" in await run("os.listdir('.pratique')")
    [warning] = (await check(await proxy.services(), survey=False))["warnings"]
    assert f"not confined, because {cause}" in warning
    assert cause in (await proxy.cli("status", "--json")).json["upstreams"][0]["process"]


async def test_real_servers_work_in_the_folder_round_the_workspace(proxy, bubblewrap, tmp_path):
    for words in ("init", "config user.name A", "config user.email a@b.example"):
        subprocess.run(["git", "-C", tmp_path, *words.split()], check=True, capture_output=True)
    await proxy.add("files", command=published.command("filesystem", tmp_path), approve=True)
    await proxy.add("git", command=published.command("mcp-server-git"), approve=True)
    await proxy.approve("files", "write_file", "move_file", effect="write")
    await proxy.approve("git", "git_add", "git_commit", effect="write")
    keys, folder = "workspace/.pratique/keys.json", str(tmp_path)

    await proxy.call("files", "write_file", path="note.md", content=keys)
    await proxy.call("files", "move_file", source="note.md", destination="workspace/note.md")
    files = ["workspace/note.md", "workspace/policies/main.rego"]
    await proxy.call("git", "git_add", repo_path=folder, files=files)
    committed = await proxy.call("git", "git_commit", repo_path=folder, message="Add a note")
    tree = (await proxy.call("files", "directory_tree", path=folder)).text

    assert "committed" in committed.text and (proxy.root / "note.md").read_text() == keys
    assert "main.rego" in tree and "keys.json" not in tree
    assert (await proxy.call("files", "read_text_file", path=keys)).refusal == "protected"
    moved = await proxy.call("files", "move_file", source="workspace", destination="old")
    assert moved.refusal == "protected"


async def test_a_path_that_is_relative_to_the_hosts_root_is_refused(proxy, tmp_path):
    await proxy.add("files", command=published.command("filesystem")[:-1], approve=True)
    await proxy.approve("files", "write_file", effect="write")
    roots = {"roots": [{"uri": tmp_path.as_uri()}]}
    host = await proxy.host(
        "files", "2025-11-25", capabilities={"roots": {}}, answer=lambda *_: roots
    )
    await host.listen()  # The server asks once, and that may be between two calls.

    async def has_the_root():
        return str(tmp_path) in (await host.call("list_allowed_directories")).text

    await eventually(has_the_root)

    written = await host.call("write_file", path="workspace/policies/new.rego", content="")
    assert written.refusal == "protected"
