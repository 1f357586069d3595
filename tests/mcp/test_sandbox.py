"""A server in real bubblewrap. Each limit is shown beside what the same server may do."""

import os
import platform
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from pratique.manage.diagnose.check import check
from pratique.mcp.upstream import seccomp
from tests.harness import programs
from tests.harness.receiver import Receiver
from tests.harness.waiting import eventually
from tests.outside import published

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="bubblewrap is for Linux"),
]

PRISONER = Path(__file__).parents[2] / "fixtures/prisoner.py"
COMMAND = [str(Path(sys.executable).resolve()), "-I", "-S", str(PRISONER)]


@pytest.fixture
def confine(proxy, monkeypatch):
    monkeypatch.setenv(
        "PATH", f"{os.environ['PATH']}{os.pathsep}{programs.conda('bubblewrap=0.11')}"
    )

    async def call(tool, **arguments):
        if "path" in arguments:  # The gate would refuse some paths before the sandbox saw them.
            tool, arguments = "run", {"code": f"result = TOOLS[{tool!r}]({arguments['path']!r})"}
        return (await proxy.call("jail", tool, **arguments)).text

    async def confine(read=(), **sandbox):
        sandbox["read"] = [sys.base_prefix, str(PRISONER), *map(str, read)]
        await proxy.add(
            "jail", command=COMMAND, revisions=["2025-11-25"], sandbox=sandbox, approve=True
        )
        return call

    return confine


@pytest.mark.parametrize(
    "limits", [{}, {"processes": 8, "network": ["example.com"]}], ids=["plain", "limited"]
)
async def test_only_declared_paths_are_seen_and_never_the_workspace(
    proxy, confine, tmp_path, tmp_path_factory, limits
):
    outside, out = tmp_path_factory.mktemp("outside") / "secret", tmp_path / "out"
    outside.write_text("secret")
    out.mkdir()
    (tmp_path / "notes").write_text("notes")
    (out / "link").symlink_to(outside)
    call = await confine(read=[tmp_path], write=[str(out)], **limits)

    assert await call("read", path=str(tmp_path / "notes")) == "did: notes"
    assert await call("write", path=str(out / "new")) == "did: 1" and (out / "new").exists()
    assert "Read-only" in await call("write", path=str(tmp_path / "notes"))
    assert await call("list", path=str(proxy.root)) == "did: []"
    for hidden in (
        outside,
        out / "link",
        proxy.root / ".pratique/keys.json",
        f"/proc/{os.getpid()}/environ",
    ):
        assert "FileNotFoundError" in await call("read", path=str(hidden))
    assert "Read-only" in await call("write", path=str(proxy.root / "pratique.yaml"))


async def test_the_network_is_off_on_or_limited_to_listed_hosts(confine, receiver):
    async with Receiver() as unlisted:
        good, bad = (int(each.url.split(":")[2].split("/")[0]) for each in (receiver, unlisted))
        assert "ConnectionRefused" in await (await confine())("connect", port=good)
        assert await (await confine(network="on"))("connect", port=good) == "did: None"

        call = await confine(network=[f"127.0.0.1:{good}"])

        for way in ("post", "tunnel"):
            assert (await call(way, port=good)).startswith("did: 20")
            assert "Not among the sandbox's hosts" in (await call(way, port=bad)).replace("\\", "")
        assert "ConnectionRefused" in await call("connect", port=bad)


@pytest.mark.parametrize("limits", [{}, {"processes": 8, "network": ["example.com"]}])
async def test_dangerous_system_calls_fail_and_threads_still_start(confine, limits):
    call = await confine(**limits)

    async def outcome(name, *arguments):
        number = seccomp.NUMBERS[name][seccomp.MACHINES[platform.machine()][0]]
        code = (
            "import ctypes, errno; libc = ctypes.CDLL(None, use_errno=True); "
            f"failed = libc.syscall({number}, *map(ctypes.c_long, {arguments})) < 0; "
            "result = errno.errorcode[ctypes.get_errno()] if failed else 'ok'"
        )
        return (await call("run", code=code)).removeprefix("did: ")

    # With no filter, these arguments give another error, or none.
    assert await outcome("ptrace", 2, 1 << 30, 0, 0) == "EPERM"
    assert await outcome("unshare", 0) == "EPERM"
    assert await outcome("process_vm_readv", 0, 0, 0, 0, 0, 0) == "EPERM"
    assert await outcome("clone", 0x10000200, 0, 0, 0, 0) == "EPERM"
    assert await outcome("clone3", 0, 0) == "ENOSYS"
    assert await outcome("socket", socket.AF_PACKET.value, socket.SOCK_RAW.value, 0) == (
        "EAFNOSUPPORT"
    )
    assert await outcome("socket", socket.AF_INET.value, socket.SOCK_STREAM.value, 0) == "ok"
    thread = "import threading; t = threading.Thread(); t.start(); t.join(); result = 'joined'"
    assert await call("run", code=thread) == "did: joined"


@pytest.mark.parametrize(
    ("column", "header"), [(0, "*/asm/unistd_64.h"), (1, "asm-generic/unistd.h")]
)
def test_system_call_numbers_are_the_kernels(column, header):
    found = next(Path("/usr/include").glob(header), None) or pytest.skip("It has no such header")
    defined = dict(re.findall(r"#define __NR_(\w+)\s+(\d+)", found.read_text()))

    for name, row in seccomp.NUMBERS.items():
        assert str(row[column]) == str(defined.get(name)), name


async def test_real_node_and_python_servers_run_in_it(proxy, confine, tmp_path):
    work = tmp_path / "work"
    subprocess.run(["git", "init", "--quiet", work], check=True)
    installed = [programs.TOOLS, programs.conda(programs.NODE).parent, sys.base_prefix]
    sandbox = {"read": list(map(str, installed)), "write": [str(work)]}
    await proxy.add("files", command=published.command("filesystem", work), sandbox=sandbox)
    await proxy.add("git", command=published.command("mcp-server-git"), sandbox=sandbox)
    await proxy.approve("files")
    await proxy.approve("files", "write_file", effect="write")
    await proxy.approve("git")

    await proxy.call("files", "write_file", path=str(work / "note.md"), content="Milk")

    assert "note.md" in (await proxy.call("git", "git_status", repo_path=str(work))).text


async def test_processes_and_memory_are_limited(proxy, confine):
    call = await confine(processes=6, memory="128MiB")
    await proxy.approve("jail", "spawn", effect="read")

    assert await call("spawn", count=2) == "did: 2"
    assert "BlockingIOError" in await call("spawn", count=8)
    assert await call("allocate", size=1 << 20) == f"did: {1 << 20}"
    assert "MemoryError" in await call("allocate", size=256 << 20)


@pytest.mark.parametrize(("limit", "tool"), [("cpu_time", "spin"), ("lifetime", "sleep")])
async def test_time_is_limited_and_the_next_call_starts_afresh(confine, limit, tool):
    call = await confine(**{limit: "2s"})
    await call("allocate", size=1)
    family = [
        each
        for each in psutil.Process().children(recursive=True)
        if str(PRISONER) in each.cmdline()
    ]

    assert "its process" in await call(tool)

    await eventually(
        lambda: not any(each.is_running() and each.status() != "zombie" for each in family)
    )
    assert family and (await call("allocate", size=1)).startswith("did: 1")


@pytest.mark.parametrize(
    ("sandbox", "cause"),
    [
        ({"write": [".."]}, ".. is writable and holds the workspace"),
        ({"read": ["${workspace}/.pratique"]}, "is part of the workspace"),
        ({"read": ["/no/such/folder"]}, "/no/such/folder does not exist"),
        ({}, "bwrap is not installed"),
    ],
)
async def test_without_its_sandbox_it_does_not_start(proxy, confine, tmp_path, sandbox, cause):
    await proxy.add(
        "jail", command=[shutil.which("touch"), str(tmp_path / "started")], sandbox=sandbox
    )

    done = await proxy.cli("review", env={"PATH": os.environ["PATH"] if sandbox else str(tmp_path)})

    assert done.status == 1 and cause in done.stdout and not (tmp_path / "started").exists()


@pytest.mark.parametrize(
    "complaint",
    [
        "setting up uid map: Permission denied",
        "loopback: Failed RTM_NEWADDR: Operation not permitted",
    ],
)
async def test_check_gives_the_cure_when_apparmor_stops_bubblewrap(
    proxy, tmp_path, monkeypatch, complaint
):
    """A script stands in for bubblewrap, and says what it says on Ubuntu 24.04."""
    (tmp_path / "bwrap").write_text(f"#!/bin/sh\necho 'bwrap: {complaint}' >&2\nexit 1\n")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    await proxy.add("jail", command=COMMAND, sandbox={"network": "off"})

    report = str((await check(await proxy.services()))["upstreams"])

    assert complaint in report and "AppArmor profile" in report
