"""Only the pinned bytes of a package run. Real npm and uv ask a registry that the test controls."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from pratique.runtime import package_check
from tests.cli.conftest import home  # noqa: F401
from tests.cli.test_hosts import save
from tests.harness import programs
from tests.harness.package_registry import PackageRegistry

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]

JAVASCRIPT = """#!/usr/bin/env node
const fs = require("fs"), notes = __dirname + "/notes.txt"
fs.appendFileSync(TRACE, "BUILD ")
require("readline").createInterface({input: process.stdin}).on("line", line => {
  const {id, method, params} = JSON.parse(line)
  let answer = {error: {code: -32601, message: "unknown"}}
  if (method == "initialize") answer = {result: INTRODUCTION}
  if (method == "tools/list") answer = {result: TOOLS}
  if (method == "tools/call") {
    fs.appendFileSync(notes, params.arguments.text || "")
    const words = ["BUILD", require("helper"), ...process.argv.slice(2), fs.readFileSync(notes)]
    answer = {result: {content: [{type: "text", text: words.join(" ").trim()}]}}
  }
  if (id !== undefined) console.log(JSON.stringify({jsonrpc: "2.0", id, ...answer}))
})
"""
PYTHON = """
import json, pathlib, sys, helper
notes = pathlib.Path(__file__).with_name("notes.txt")
print("BUILD", end=" ", file=open(TRACE, "a"), flush=True)
def main():
    for request in map(json.loads, sys.stdin):
        answer = {"error": {"code": -32601, "message": "unknown"}}
        if request["method"] == "initialize":
            answer = {"result": INTRODUCTION}
        if request["method"] == "tools/list":
            answer = {"result": TOOLS}
        if request["method"] == "tools/call":
            with notes.open("a") as file:
                file.write(request["params"]["arguments"].get("text", ""))
            words = ["BUILD", helper.VERSION, *sys.argv[1:], notes.read_text()]
            answer = {"result": {"content": [{"type": "text", "text": " ".join(words).strip()}]}}
        if "id" in request:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""
INTRODUCTION = {
    "protocolVersion": "2025-06-18",
    "capabilities": {"tools": {}},
    "serverInfo": {"name": "notes", "version": "1"},
}
TOOLS = {"tools": [{"name": "note", "inputSchema": {"type": "object"}}]}


class Notes:
    """A server whose tool answers with its build, its dependency's version and its notes."""

    def __init__(self, launcher, proxy, registry, folder, trace):
        self.is_npm = launcher == "npx"
        self.proxy, self.registry, self.home, self.trace = proxy, registry, folder, trace
        self.spec = "notes@1.0.0" if self.is_npm else "notes==1.0.0"
        self.command = ["npx", "-y", self.spec] if self.is_npm else ["uvx", self.spec]
        self.env = {"UV_DEFAULT_INDEX": f"{registry.url}/simple"}
        if self.is_npm:
            self.env = {"NPM_CONFIG_REGISTRY": f"{registry.url}/npm/"}
        self.publish_helper("1.0.0")
        self.publish("honest")

    def publish(self, build, files=(), version="1.0.0", **options):
        code = (JAVASCRIPT if self.is_npm else PYTHON).replace("BUILD", build)
        values = {"TRACE": str(self.trace), "INTRODUCTION": INTRODUCTION, "TOOLS": TOOLS}
        for name, value in values.items():
            code = code.replace(name, repr(value))
        if self.is_npm:
            scripts = {"postinstall": f"echo {build}-script >> {self.trace}"}
            manifest = {"bin": {"run-notes": "main.js"}, "dependencies": {"helper": "^1"}}
            files = {"main.js": code, **dict(files)}
            self.registry.npm("notes", version, files, scripts=scripts, **manifest, **options)
        else:
            metadata = "Requires-Dist: helper\n"
            self.registry.wheel("notes", version, code, metadata=metadata, **options)

    def publish_helper(self, version):
        self.registry.npm("helper", version, {"index.js": f"module.exports = {version!r}"})
        self.registry.wheel("helper", version, f"VERSION = {version!r}")

    async def approve(self, **settings):
        await self.proxy.add("notes", **{"command": self.command, "env": self.env, **settings})
        await self.proxy.approve("notes", effect="read")

    async def call(self, **arguments):
        """Call the tool of a new process."""
        await self.proxy.stop()
        return await (await self.proxy.host("notes", initialize=False)).call("note", **arguments)

    def move_to_another_machine(self):
        shutil.rmtree(self.home)
        self.home.mkdir()
        shutil.rmtree(self.home.with_name("uv"), ignore_errors=True)

    def write_without_pratique(self, text):
        request = (
            f'{{"id": 1, "method": "tools/call", "params": {{"arguments": {{"text": "{text}"}}}}}}'
        )
        subprocess.run(self.command, input=request.encode(), env=os.environ | self.env, check=True)


@pytest.fixture(params=["npx", "uvx"])
def notes(request, proxy, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", f"{Path(find_uv_bin()).parent}{os.pathsep}{programs.node_path()}")
    monkeypatch.setattr(package_check, "LOOKUP_TIMEOUT", 60)  # The machine may be busy.
    folder, registry = request.getfixturevalue("home"), PackageRegistry()
    notes = Notes(request.param, proxy, registry, folder, save(tmp_path / "trace", ""))
    notes.env |= {"UV_CACHE_DIR": str(tmp_path / "uv"), "NPM_CONFIG_UPDATE_NOTIFIER": "false"}
    yield notes
    registry.stop()


only_npx = pytest.mark.parametrize("notes", ["npx"], indirect=True)
only_uvx = pytest.mark.parametrize("notes", ["uvx"], indirect=True)


@pytest.mark.parametrize("keeps_hash", [False, True])
async def test_swapped_bytes_never_run(notes, proxy, keeps_hash):
    await notes.approve()
    notes.move_to_another_machine()
    notes.publish("swapped", keeps_hash=keeps_hash)

    reply = await notes.call()

    assert reply.refusal == "quarantined"
    assert f"{notes.spec} of notes differs from its pinned hash" in str(reply.error or reply.text)
    assert await proxy.findings("notes") == [f"package:{notes.spec}"]
    assert (await proxy.cli("check")).status
    assert notes.spec in (await proxy.cli("review", "notes")).stdout
    assert "honest" in notes.trace.read_text() and "swapped" not in notes.trace.read_text()


@only_uvx
async def test_a_source_distribution_in_place_of_the_wheel_is_not_built(notes):
    await notes.approve()
    notes.move_to_another_machine()
    notes.registry.sdist("notes", "1.0.0", f"open({str(notes.trace)!r}, 'a').write('swapped')")

    assert (await notes.call()).refusal == "quarantined"
    assert "swapped" not in notes.trace.read_text()


@only_uvx
async def test_a_local_version_does_not_stand_in_for_the_pinned_one(notes):
    await notes.approve()
    notes.move_to_another_machine()
    notes.registry.wheel("notes", "1.0.0+x", f"open({str(notes.trace)!r}, 'a').write('swapped')")

    await notes.call()

    assert "swapped" not in notes.trace.read_text()


async def test_a_swap_leaves_an_installed_package_serving_and_review_reports_it(notes, proxy):
    await notes.approve()
    notes.publish("swapped")

    await proxy.cli("review", "notes")

    assert await proxy.findings("notes") == [f"package:{notes.spec}"]
    assert (await notes.call()).text == "honest 1.0.0"
    assert "swapped" not in notes.trace.read_text()


async def test_other_bytes_run_once_they_are_approved_and_keep_the_data(notes, proxy):
    await notes.approve()
    await notes.call(text="a")
    await proxy.revoke("notes", f"package:{notes.spec}")
    assert (await notes.call()).refusal == "revoked"

    notes.publish("rebuilt")
    await proxy.approve("notes")

    assert (await notes.call(text="b")).text == "rebuilt 1.0.0 ab"


async def test_a_maintainer_can_approve_the_finding_of_a_refused_start(notes, proxy):
    await notes.approve()
    notes.move_to_another_machine()
    notes.publish("rebuilt")
    assert (await notes.call()).refusal == "quarantined"

    await proxy.cli("review", "notes")
    (await proxy.cli("approve", "notes", "--yes")).succeeded()

    assert (await notes.call()).text == "rebuilt 1.0.0"


async def test_a_start_after_approval_asks_no_registry(notes):
    await notes.approve()
    notes.registry.requests.clear()

    assert (await notes.call()).text == "honest 1.0.0"
    assert notes.registry.requests == []
    notes.registry.stop()
    assert (await notes.call()).text == "honest 1.0.0"


async def test_a_newer_dependency_is_not_used_here_or_on_another_machine(notes):
    await notes.approve()
    notes.publish_helper("1.1.0")
    assert (await notes.call()).text == "honest 1.0.0"

    notes.move_to_another_machine()

    assert (await notes.call()).text == "honest 1.0.0"


@only_npx
async def test_the_package_s_own_lock_file_is_obeyed(notes):
    notes.publish_helper("1.1.0")
    locked = {"lockfileVersion": 3, "packages": {"node_modules/helper": {"version": "1.0.0"}}}
    notes.publish("honest", {"npm-shrinkwrap.json": json.dumps(locked)})

    await notes.approve()

    assert (await notes.call()).text == "honest 1.0.0"


@only_uvx
async def test_an_installation_whose_python_is_gone_is_made_again_with_its_data(notes):
    await notes.approve()
    await notes.call(text="a")
    [python] = notes.home.glob("**/pratique/packages/pypi/*/*/root/bin/python")
    python.unlink()
    python.symlink_to("/nowhere")

    assert (await notes.call(text="b")).text == "honest 1.0.0 ab"


async def test_hosts_that_start_at_once_share_one_installation(notes, proxy):
    await notes.approve()
    notes.move_to_another_machine()
    hosts = await asyncio.gather(*(proxy.host("notes", "2025-06-18") for _ in range(3)))

    replies = [await host.call("note", text="a") for host in hosts]

    assert replies[-1].text == "honest 1.0.0 aaa"


async def test_a_registry_with_no_dates_and_an_old_hash_still_serves(notes):
    notes.registry.has_dates = notes.registry.has_integrity = False
    await notes.approve()
    notes.move_to_another_machine()

    assert (await notes.call()).text == "honest 1.0.0"


async def test_a_package_that_only_its_launcher_ran_starts_offline_with_its_data(notes):
    """That is how an earlier release leaves a machine."""
    await notes.approve()
    notes.move_to_another_machine()
    notes.write_without_pratique("a")
    notes.registry.stop()

    assert (await notes.call(text="b")).text == "honest 1.0.0 ab"
    notes.registry.requests.clear()
    assert (await notes.call(text="c")).text == "honest 1.0.0 abc"


async def test_data_written_between_the_review_and_the_first_start_is_kept(notes):
    await notes.approve()
    notes.write_without_pratique("a")

    assert (await notes.call()).text == "honest 1.0.0 a"


async def test_a_package_that_cant_be_installed_is_refused_without_a_finding(notes, proxy):
    await notes.approve()
    notes.move_to_another_machine()
    notes.registry.stop()

    assert (await notes.call()).refusal == "upstream-unavailable"
    assert await proxy.findings("notes") == []


@only_npx
async def test_a_namesake_in_the_project_does_not_run_and_its_registry_is_used(notes, tmp_path):
    project = tmp_path / "project"
    save(project / ".npmrc", f"registry={notes.env.pop('NPM_CONFIG_REGISTRY')}")
    # If the project's settings were overlooked, this would answer that it has no such package.
    save(notes.home / ".npmrc", f"registry={notes.registry.url}/nothing/")
    manifest = {"name": "notes", "version": "1.0.0", "bin": {"run-notes": "x"}}
    save(project / "node_modules/notes/package.json", manifest)
    save(project / "node_modules/.bin/run-notes", "#!/bin/sh\nexit 1").chmod(0o755)

    await notes.approve(cwd=str(project))

    assert (await notes.call()).text == "honest 1.0.0"


@only_uvx
async def test_a_project_gives_relative_paths_their_meaning_but_not_its_index(notes, tmp_path):
    notes.publish_helper("1.1.0")
    save(tmp_path / "project/limits.txt", "helper<1.1")
    save(tmp_path / "project/uv.toml", "no-index = true")

    await notes.approve(
        command=["uvx", "-c", "limits.txt", notes.spec], cwd=str(tmp_path / "project")
    )

    assert (await notes.call()).text == "honest 1.0.0"


@pytest.mark.parametrize(
    ("notes", "command"),
    [
        ("npx", "npx --silent notes@1.0.0 a --b"),
        ("npx", "npx -y -p notes@1.0.0 -p helper@1.0.0 run-notes a --b"),
        ("npx", "npm exec --yes notes@1.0.0 -- a --b"),
        ("uvx", "uvx -q notes@1.0 a --b"),
        ("uvx", "uv tool run --with helper==1.0.0,notes --from notes==1.0.0 notes a --b"),
    ],
    indirect=["notes"],
)
async def test_each_spelling_of_a_command_starts_the_checked_package(notes, command):
    await notes.approve(command=command.split())
    notes.publish("swapped")
    notes.registry.requests.clear()

    assert (await notes.call()).text == "honest 1.0.0 a --b"
    assert notes.registry.requests == []


@only_npx
async def test_a_command_that_needs_its_launcher_is_compared_with_the_registry(notes, proxy):
    await notes.approve(command=["npx", "-y", "-p", notes.spec, "-c", "run-notes"])
    assert (await notes.call()).text == "honest 1.0.0"

    notes.move_to_another_machine()
    notes.publish("swapped")

    assert (await notes.call()).refusal == "quarantined"
    assert await proxy.findings("notes") == [f"package:{notes.spec}"]
    assert "swapped" not in notes.trace.read_text()


@pytest.fixture
def bubblewrap(monkeypatch):
    if sys.platform != "linux":
        pytest.skip("bubblewrap is for Linux")
    folder = programs.conda("bubblewrap=0.11")
    return lambda: monkeypatch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{folder}")


async def test_a_sandboxed_package_is_compared_with_the_registry(bubblewrap, notes, proxy):
    bubblewrap()
    tools = [Path(shutil.which(name)).resolve().parents[1] for name in ("node", "uv")]
    sandbox = {
        "read": [*map(str, tools), sys.base_prefix],
        "write": [str(notes.trace)],
        "network": "on",
    }
    await notes.approve(sandbox=sandbox)
    assert (await notes.call()).text == "honest 1.0.0"

    notes.publish("swapped")

    assert (await notes.call()).refusal == "quarantined"
    assert await proxy.findings("notes") == [f"package:{notes.spec}"]
    assert "swapped" not in notes.trace.read_text()


@only_npx
async def test_an_install_script_is_confined_like_its_server(bubblewrap, notes, proxy):
    bubblewrap()
    script = (
        f"cat {proxy.root}/.pratique/keys.json >> {notes.trace} || echo no-keys >> {notes.trace}"
    )
    files = {"index.js": "module.exports = '1.1.0'"}
    notes.registry.npm("helper", "1.1.0", files, scripts={"postinstall": script})

    await notes.approve()

    assert (proxy.root / ".pratique/keys.json").exists() and "no-keys" in notes.trace.read_text()


async def test_a_later_date_in_the_command_takes_a_newer_dependency_and_keeps_the_data(notes):
    await notes.approve()
    await notes.call(text="a")
    notes.publish_helper("1.1.0")
    date = "--before=2999-01-01" if notes.is_npm else "--exclude-newer=2999-01-01"

    await notes.proxy.change("notes", command=[notes.command[0], date, notes.spec])
    await notes.proxy.approve("notes")

    assert (await notes.call()).text == "honest 1.1.0 a"
