"""The stdio transport, which exchanges one JSON message per line with a child process."""

import asyncio
import os
import signal
import tempfile
import time
from collections import deque
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from pratique.core import strictjson
from pratique.core.exchange import Credential
from pratique.core.jsonrpc import member
from pratique.core.masking import mask_line
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import MalformedJson, Object
from pratique.core.tasks import LARGE, TaskSet
from pratique.core.text import one_line
from pratique.mcp.upstream.confinement import Confinement, obstacle
from pratique.mcp.upstream.demultiplexer import Demultiplexer, PendingRequest
from pratique.mcp.upstream.sandbox import NO_NAMESPACES, NO_NAMESPACES_ADVICE, sandboxed
from pratique.mcp.upstream.transport import Headers
from pratique.net.children import Child, log_line
from pratique.net.environment import variables
from pratique.net.http import TooLarge, Unreachable
from pratique.net.pacing import LimitedLog
from pratique.net.sandbox_proxy import SandboxProxy
from pratique.normalize import messages
from pratique.workspace.context import UpstreamContext

EXIT_POLL = 0.5
PING_TIMEOUT = 5.0
MAX_UNREAD = 16 << 20
"""No more is sent to a child while this many bytes wait for it to read them."""
_PING = b'{"jsonrpc":"2.0","id":"pratique-ping","method":"ping"}\n'
_NOT_LOGGED = "(It prints other text among its messages on stdout. That text is not logged.)"
_STOPPED = "it was stopped, because the workspace could no longer be protected from it"


class _MessageFinder:
    """Finds the messages in a child's lines, which may hold other text too.

    A child that logs its traffic to stdout prints copies of messages, and those are left out.
    """

    def __init__(self) -> None:
        self.sent: deque[str] = deque(maxlen=256)
        """The outlines of the latest messages to the child."""
        self._previous: tuple[int, bool] = (0, False)
        """A hash of the last line's requests and notifications, and whether it had other text."""

    def read(self, line: bytes) -> list[Any]:
        try:
            found, has_text = messages.in_body(line), False
        except strictjson.TooManyValues:
            raise
        except MalformedJson:
            found, has_text = messages.amid_text(line), True
            if not found:
                raise
            found = [each for each in found if messages.outline(each) not in self.sent]
        found = [each for each in found if "jsonrpc" in member(each)]
        # A second copy of a response does no harm, since its request is settled by then.
        if asking := [each for each in found if "method" in each]:
            before, had_text = self._previous
            self._previous = hash(strictjson.dumps(asking)), has_text
            if before == self._previous[0] and had_text != has_text:
                self._previous = (0, False)
                return [each for each in found if "method" not in each]
        return found


class StdioTransport:
    def __init__(self, context: UpstreamContext, credential: Credential) -> None:
        self._context = context
        self._credential = credential
        self._child: Child | None = None
        self._sandbox_proxy: SandboxProxy | None = None
        self._confinement: Confinement | None = None
        self._has_spoken = False
        self._large_line = False
        """Whether a line waits to be parsed on a thread. It may be the child's last answer."""
        self._cleanup = ExitStack()
        self._background = TaskSet()
        self._finder = _MessageFinder()
        self._silent_since: float | None = None
        """When the first request was sent after which the child has sent no message."""

    async def open(self, demultiplexer: Demultiplexer) -> None:
        written = self._context.upstream.command or ()
        folder = self._folder()
        command = await self._context.command()
        try:
            command, files = await self._wrapped(command, folder)
            env = self._credential.env
            self._child = await Child.start(command, env, folder, self._output, files)
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else "its command holds a NUL"
            where = "" if folder.is_dir() else " in its cwd"
            raise Unreachable(
                f"{one_line(written[0])} can't be started{where}: {cause}", sent=False
            ) from None
        self._background.start(self._read(self._child, demultiplexer))
        self._background.start(self._await_exit(self._child, demultiplexer))

    async def _wrapped(self, command: list[str], folder: Path) -> tuple[list[str], list[int]]:
        """Return the command in its sandbox or confinement, with the files that it inherits."""
        context = self._context
        if sandbox := context.upstream.sandbox:
            if isinstance(sandbox.network, tuple):
                self._sandbox_proxy = SandboxProxy(sandbox.network, self._output)
            door = self._sandbox_proxy.path if self._sandbox_proxy else None
            file = self._cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            return sandboxed(context, sandbox, command, folder, door, file), [file.fileno()]
        if await asyncio.to_thread(obstacle, context.upstream, context.root):
            return command, []
        self._confinement = self._cleanup.enter_context(closing(Confinement(context.root)))
        search_path = self._credential.env.get("PATH", variables().get("PATH", os.defpath))
        wrapped = self._confinement.wrap(command, folder, search_path)
        return wrapped, [self._confinement.report.fileno()]

    async def send(
        self, message: Object, headers: Headers, call: PendingRequest | None = None
    ) -> None:
        if self._child is None or self._child.stdin.is_closing():
            raise Unreachable("its process has ended", sent=False)
        # Until the child has spoken, bubblewrap may still be making its mounts.
        if self._confinement and self._has_spoken and not self._confinement.renew():
            await self._child.stop()
            raise Unreachable(_STOPPED, sent=False)
        if self._child.stdin.transport.get_write_buffer_size() > MAX_UNREAD:
            why = f"{self._context.name} has not read the earlier requests yet. Try again shortly."
            raise Refusal(RefusalType.RATE_LIMITED, why, retry_after=1)
        if call is not None and self._silent_since is None:
            self._silent_since = time.monotonic()
        self._finder.sent.append(messages.outline(message))
        self._child.stdin.write(strictjson.dumps(message) + b"\n")
        # If the pipe broke, the reader will say why.
        with suppress(OSError):
            await self._child.stdin.drain()

    async def close(self, headers: Headers) -> None:
        with self._cleanup:
            try:
                if self._child:
                    await self._child.stop()
            finally:
                await self._background.close()
                if self._sandbox_proxy:
                    await self._sandbox_proxy.close()

    def _folder(self) -> Path:
        context = self._context
        if context.upstream.cwd is not None:
            return context.root / os.path.expanduser(context.expand(context.upstream.cwd))
        if context.host_folder is not None:
            return context.host_folder
        private = tempfile.TemporaryDirectory(prefix="pratique-", ignore_cleanup_errors=True)
        return Path(self._cleanup.enter_context(private))

    def _output(self, line: str) -> None:
        self._context.output(mask_line(line, self._credential.secrets))
        if self._context.upstream.sandbox and NO_NAMESPACES.match(line):
            self._context.output(NO_NAMESPACES_ADVICE)

    async def _read(self, child: Child, demultiplexer: Demultiplexer) -> None:
        """Route the child's messages, and log what it prints before the first of them.

        Later text is not logged, because it could be a piece of a result that other output cut.
        """
        has_strayed, log = False, LimitedLog(self._output)
        try:
            while True:
                try:
                    line = await child.stdout.read(self._context.limits.result_size)
                except TooLarge as error:
                    demultiplexer.fail(str(error), RefusalType.TOO_LARGE)
                    continue
                if not line:
                    break
                if messages.MARK in line:
                    self._has_spoken, self._silent_since = True, None
                    self._large_line = len(line) > LARGE
                    await demultiplexer.receive(line, None, self._finder.read)
                    self._large_line = False
                elif line.strip() and not has_strayed:
                    log(_NOT_LOGGED if self._has_spoken else log_line(line))
                    has_strayed = self._has_spoken
            with suppress(TimeoutError):
                await asyncio.wait_for(child.exited(), EXIT_POLL)
        finally:
            demultiplexer.connection.end(self._ending(child))

    async def _await_exit(self, child: Child, demultiplexer: Demultiplexer) -> None:
        """End the connection when the child hangs, or exits while a grandchild holds the pipe."""
        while child.status is None:
            await asyncio.sleep(EXIT_POLL)
            if await self._hangs(child):
                demultiplexer.connection.end("its process has stopped answering")
                return
        await asyncio.sleep(EXIT_POLL)
        while self._large_line:  # noqa: ASYNC110
            await asyncio.sleep(EXIT_POLL)
        demultiplexer.connection.end(self._ending(child))

    async def _hangs(self, child: Child) -> bool:
        """Return whether a child has been silent for a whole deadline, and then ignores a ping.

        It may be silent for a good reason, since a cancelled request gets no answer.
        """
        since, upstream = self._silent_since, self._context.upstream
        if since is None or not self._has_spoken or time.monotonic() - since < upstream.deadline:
            return False
        if not child.stdin.is_closing():
            child.stdin.write(_PING)
        await asyncio.sleep(PING_TIMEOUT)
        return self._silent_since == since and child.status is None

    def _ending(self, child: Child) -> str:
        status = child.status
        if status is None:
            return "its process closed its output"
        if self._confinement and 128 < status < 128 + signal.NSIG:
            status = 128 - status  # Bubblewrap reports a signal as a shell does.
        if status < 0:
            return f"its process was killed by signal {-status}"
        return f"its process exited with status {status}"
