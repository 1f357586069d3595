"""The real command line, as a process of its own."""

import asyncio
import contextlib
import json
import multiprocessing
import os
import re
import signal
import socket
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from pratique.relay import link
from tests.harness import warm
from tests.harness.waiting import eventually

PRATIQUE = (sys.executable, "-m", "pratique")

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload([warm.__name__])


@dataclass(frozen=True)
class Finished:
    status: int
    stdout: str
    stderr: str

    @property
    def output(self):
        return self.stdout + self.stderr

    @property
    def json(self):
        return json.loads(self.stdout)

    def succeeded(self):
        assert self.status == 0, f"It exited with {self.status}:\n{self.output}"
        return self


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def environment(changes=None):
    """This process's, without a workspace that a developer has named. None removes a variable."""
    merged = {**os.environ, "PRATIQUE_WORKSPACE": None, **(changes or {})}
    return {name: str(value) for name, value in merged.items() if value is not None}


def background_pid(workspace):
    """The process id of the workspace's latest background proxy."""
    return int(Path(workspace, link.STATE, link.LOCK).read_text())


def stop_background_proxies(folder):
    for parent, folders, _ in os.walk(folder):
        if link.STATE in folders:
            link.stop(parent)
        folders[:] = set(folders) - {"node_modules", "site-packages"}


async def _spawn(command, cwd, env):
    pipe = asyncio.subprocess.PIPE
    return await asyncio.create_subprocess_exec(
        *map(str, command), stdin=pipe, stdout=pipe, stderr=pipe, cwd=cwd, env=environment(env)
    )


async def run(*command, input="", cwd=None, env=None):
    process = await _spawn(command, cwd, env)
    try:
        stdout, stderr = await process.communicate(input.encode())
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    return Finished(process.returncode, stdout.decode(), stderr.decode())


async def forked(*arguments, input="", cwd, env=None):
    """A command in a process of its own, forked from one that has done the imports.

    That saves two seconds.
    """
    with tempfile.TemporaryDirectory() as folder:
        streams = [Path(folder, name) for name in ("stdin", "stdout", "stderr")]
        streams[0].write_text(input)
        process = _FORKS.Process(
            target=warm.command, args=(list(map(str, arguments)), streams, cwd, environment(env))
        )
        await asyncio.to_thread(process.start)
        try:
            await eventually(
                lambda: process.exitcode is not None, "the command's end", patience=900
            )
        finally:
            process.kill()
        return Finished(process.exitcode, streams[1].read_text(), streams[2].read_text())


class Served:
    """`pratique serve`, on free ports unless the arguments name others."""

    def __init__(self, workspace, *arguments, program=PRATIQUE, env=None):
        self._command = [*program, "serve", "--port", "0", "--admin-port", "0", *arguments]
        self._workspace = workspace
        self._env = env
        self.output = ""
        """Its stdout and stderr so far."""

    async def __aenter__(self):
        self.process = await _spawn(self._command, self._workspace, self._env)
        self._reading = asyncio.gather(
            self._read(self.process.stdout), self._read(self.process.stderr)
        )
        try:
            # The first start may have to install OPA.
            await eventually(
                lambda: self._reading.done() or self._find_url(), "the server's URL", patience=100
            )
            assert self._find_url(), f"The server did not start:\n{self.output}"
        except BaseException:
            await self.stop()
            raise
        self.url = self._find_url()[1]
        return self

    async def __aexit__(self, *_):
        await self.stop()

    def _find_url(self):
        return re.search(r"(http://127\.0\.0\.1:\d+)\D", self.output)

    async def _read(self, stream):
        while data := await stream.read(1 << 16):
            self.output += data.decode(errors="replace")

    async def stop(self, how=signal.SIGTERM):
        """Returns its exit status. One that does not stop is killed, and fails the test."""
        if self.process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                self.process.send_signal(how)
        try:
            await eventually(lambda: self.process.returncode is not None, "the server to stop")
        except AssertionError:
            self.process.kill()
            raise
        await asyncio.wait([self._reading], timeout=2)
        return self.process.returncode
