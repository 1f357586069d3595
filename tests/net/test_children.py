import asyncio
import gc
import os
import signal
import sys
from contextlib import suppress

import psutil
import pytest
import uvloop

from pratique.net import children
from pratique.net.children import Child

# Its child ignores SIGTERM, and it prints both their ids.
FAMILY = "trap '' TERM; sleep 60 & echo $$ $!; "

PARENT = """
import asyncio, sys
from pratique.net.children import Child

async def main():
    child = await Child.start(["sh", "-c", sys.argv[1]], {}, ".", print)
    print((await child.stdout.read(100)).decode(), flush=True)
    await asyncio.sleep(60)

asyncio.run(main())
"""


async def shell(script, cwd, env=None, log=print):
    return await Child.start(["sh", "-c", script], env or {}, cwd, log)


async def survivors(ids):
    """The processes that still run after they have had ample time to end."""
    alive = [int(number) for number in ids.split()]
    assert len(alive) == 2
    for _ in range(1000):
        alive = [number for number in alive if is_running(number)]
        if not alive:
            break
        await asyncio.sleep(0.01)
    return alive


def is_running(number):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(number).status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize(
    "rest", ["read _", "wait", "exit"], ids=["polite", "stubborn", "already gone"]
)
@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def test_no_grandchild_is_left_after_stop(tmp_path, monkeypatch, rest, run):
    async def start_and_stop():
        child = await shell(FAMILY + rest, tmp_path)
        ids = await child.stdout.read(100)
        await child.stop()
        await child.stop()
        return await survivors(ids)

    monkeypatch.setattr(children, "GRACE", 0.02)
    assert run(start_and_stop()) == []


async def test_no_grandchild_is_left_after_the_proxy_is_killed():
    parent = await asyncio.create_subprocess_exec(
        sys.executable, "-c", PARENT, FAMILY + "wait", stdout=asyncio.subprocess.PIPE
    )
    ids = await parent.stdout.readline()
    parent.send_signal(signal.SIGKILL)
    await parent.wait()
    assert await survivors(ids) == []


async def test_child_may_finish_its_work_when_its_input_closes(tmp_path):
    child = await shell("read _; echo saved > state; exit 3", tmp_path)
    await child.stop()
    assert (child.status, (tmp_path / "state").read_text()) == (3, "saved\n")


async def test_child_does_not_inherit_the_proxys_secrets(tmp_path, monkeypatch):
    monkeypatch.setenv("EXCHANGE_SECRET", "hunter2")
    monkeypatch.setenv("PATH_TOKEN", "hunter2")
    monkeypatch.setenv("TZ", "UTC")
    child = await shell(
        'echo "$EXCHANGE_SECRET,$PATH_TOKEN,$TZ,$GIVEN"', tmp_path, {"GIVEN": "yes"}
    )
    assert await child.stdout.read(100) == b",,UTC,yes\n"
    await child.stop()


async def test_noisy_child_is_not_blocked_on_stderr(tmp_path):
    logged = []
    script = r"(head -c 2000000 /dev/zero; printf '\n\377last\n') >&2; echo done"
    child = await shell(script, tmp_path, log=logged.append)

    assert await child.stdout.read(100) == b"done\n"
    await child.stop()
    assert logged == ["(a very long line)", "\ufffdlast"]


async def test_child_leaves_no_process_or_descriptor_behind(tmp_path):
    me = psutil.Process()
    before = set(me.children()), me.num_fds()

    with pytest.raises(FileNotFoundError):
        await Child.start([str(tmp_path / "absent")], {}, tmp_path, print)
    await (await shell("read _", tmp_path)).stop()
    await asyncio.sleep(0)

    assert set(me.children()) <= before[0]
    assert me.num_fds() <= before[1]


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
def test_a_cancelled_start_closes_no_descriptor_twice(run, tmp_path):
    """A second close would hit whatever has the number by then, such as a host's connection."""

    async def cancelled_after(turns):
        starting = asyncio.create_task(shell("sleep 60", tmp_path))
        for _ in range(turns):
            await asyncio.sleep(0)
        starting.cancel()
        try:
            await (await starting).stop(reads_stdin=False)
        except asyncio.CancelledError as cancelled:
            return cancelled  # Its traceback keeps the child's files alive.

    async def check():
        for turns in range(1, 10):
            kept = await cancelled_after(turns)
            others = [os.open(os.devnull, os.O_RDONLY) for _ in range(12)]
            del kept
            await asyncio.sleep(0.01)
            gc.collect()
            for each in others:
                os.close(each)

    before = psutil.Process().num_fds()
    run(check())
    assert psutil.Process().num_fds() <= before + 2  # libuv keeps one pipe for signals.
