"""Starts child processes that never outlive the proxy and never see its secrets."""

import asyncio
import os
import re
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE

from pratique.net.environment import variables
from pratique.net.http import TooLarge
from pratique.net.pacing import LimitedLog
from pratique.net.pipes import LineReader, open_writer

GRACE = 2.0
"""Seconds that a child has to exit after its input closes, and again after SIGTERM."""
MAX_LOG_LINE = 1 << 16
_LONG_LINE = b"(a very long line)"

_INHERITED = re.compile(
    r"PATH|HOME|USER|LOGNAME|SHELL|TERM|TMPDIR|TZ|LANG|LANGUAGE|LC_\w+|XDG_\w+_HOME"
    r"|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE|NODE_EXTRA_CA_CERTS|(?i:(https?|all|no)_proxy)"
)

# The watchdog leads the child's process group, and waits on a pipe that only the proxy holds.
# However the proxy ends, even by SIGKILL, the pipe closes and the watchdog kills the group. That
# includes the grandchildren that npx and uvx leave.
_WATCHDOG = ["/bin/sh", "-c", "trap '' TERM HUP INT; read _; kill -s KILL 0"]


class Child:
    stdin: asyncio.StreamWriter
    stdout: LineReader
    _stderr: LineReader
    _logging: asyncio.Task[None]

    def __init__(self, process: subprocess.Popen[bytes], watchdog: subprocess.Popen[bytes]) -> None:
        self._process = process
        self._watchdog = watchdog

    @classmethod
    async def start(
        cls,
        command: Sequence[str],
        env: Mapping[str, str],
        cwd: Path,
        log: Callable[[str], None],
        files: Sequence[int] = (),
    ) -> "Child":
        """Start a program, or raise `OSError`. `log` is called with each line of its stderr.

        `files` are descriptors that it inherits.
        """
        child = cls(*_spawn(command, env, cwd, files))
        process = child._process
        assert process.stdin and process.stdout and process.stderr
        try:
            child.stdin = await open_writer(process.stdin)
            child.stdout = await LineReader.open(process.stdout)
            child._stderr = await LineReader.open(process.stderr)
        except BaseException:
            child._kill()
            raise
        child._logging = asyncio.create_task(child._drain_stderr(LimitedLog(log)))
        return child

    @property
    def status(self) -> int | None:
        """The exit status, or None while the child runs."""
        return self._process.poll()

    async def exited(self) -> int:
        pause = 0.002
        while (status := self.status) is None:
            await asyncio.sleep(pause)
            pause = min(pause * 2, 0.2)
        return status

    async def stop(self, *, reads_stdin: bool = True) -> None:
        """Close the child's input, then send SIGTERM, and then kill what is left of its group."""
        try:
            self.stdin.close()
            if not (reads_stdin and await self._exits_in_time()):
                self._signal(signal.SIGTERM)
                # A wrapper such as bubblewrap ends at once, while its child holds stderr open.
                await asyncio.gather(
                    self._exits_in_time(), asyncio.wait([self._logging], timeout=GRACE)
                )
            self._kill()
            await asyncio.wait([self._logging], timeout=0.2)
        finally:
            self._kill()
            self.stdout.close()
            self._stderr.close()
            self._logging.cancel()

    async def _exits_in_time(self) -> bool:
        with suppress(TimeoutError):
            await asyncio.wait_for(self.exited(), GRACE)
        return self.status is not None

    def _signal(self, number: int) -> None:
        # Until the watchdog is reaped, the group's number can't pass to another process.
        if self._watchdog.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._watchdog.pid, number)

    def _kill(self) -> None:
        self._signal(signal.SIGKILL)
        self._process.kill()
        with self._watchdog:
            self._process.wait()

    async def _drain_stderr(self, log: LimitedLog) -> None:
        while True:
            while not log.has_room():
                if not await self._stderr.skip():
                    return
            try:
                line = await self._stderr.read(MAX_LOG_LINE)
            except TooLarge:
                line = _LONG_LINE
            if not line:
                return
            log(log_line(line))


def log_line(line: bytes) -> str:
    """Return a line of stderr as text, or a placeholder if it is too long.

    It is never cut short, since a cut could fall inside a secret that masking would then miss.
    """
    return (line if len(line) <= MAX_LOG_LINE else _LONG_LINE).decode(errors="replace").rstrip()


def inherited_environment() -> dict[str, str]:
    """Return the few variables of the host, or of this process, that every child gets."""
    return {name: value for name, value in variables().items() if _INHERITED.fullmatch(name)}


def _spawn(
    command: Sequence[str], env: Mapping[str, str], cwd: Path, files: Sequence[int]
) -> tuple[subprocess.Popen[bytes], subprocess.Popen[bytes]]:
    watchdog = subprocess.Popen(
        _WATCHDOG, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, env={}, process_group=0
    )
    try:
        process = subprocess.Popen(
            command,
            stdin=PIPE,
            stdout=PIPE,
            stderr=PIPE,
            env={**inherited_environment(), **env},
            cwd=cwd,
            pass_fds=files,
            process_group=watchdog.pid,
        )
    except BaseException:
        watchdog.communicate()
        raise
    return process, watchdog
