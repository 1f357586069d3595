"""A child process that speaks a message a line."""

import asyncio
import os
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from pratique.core import strictjson
from pratique.core.exchange import Credential
from pratique.core.masking import mask
from pratique.core.strictjson import Object
from pratique.core.tasks import Background
from pratique.core.text import one_line
from pratique.mcp.back.calls import Call
from pratique.mcp.back.sandbox import confined
from pratique.mcp.back.wire import Headers, Inbox
from pratique.net.children import Child
from pratique.net.doorway import Doorway
from pratique.net.http import TooLarge, Unreachable
from pratique.workspace.site import Site

EXIT_POLL = 0.5


class StdioWire:
    def __init__(self, site: Site, credential: Credential) -> None:
        self._site = site
        self._credential = credential
        self._child: Child | None = None
        self._doorway: Doorway | None = None
        self._cleanup = ExitStack()
        self._background = Background()

    async def open(self, inbox: Inbox) -> None:
        written = self._site.upstream.command or ()
        folder = self._folder()
        command = [self._site.expand(part) for part in written]
        if sandbox := self._site.upstream.sandbox:
            if isinstance(sandbox.network, tuple):
                self._doorway = Doorway(sandbox.network, self._output)
            command = confined(self._site, sandbox, command, folder, self._doorway.path if self._doorway else None)
        try:
            self._child = await Child.start(command, self._credential.env, folder, self._output)
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else "its command holds a NUL"
            where = "" if folder.is_dir() else " in its cwd"
            raise Unreachable(f"{one_line(written[0])} can't be started{where}: {cause}", sent=False) from None
        self._background.start(self._read(self._child, inbox))
        self._background.start(self._await_exit(self._child, inbox))

    async def send(self, message: Object, headers: Headers, call: Call | None = None) -> None:
        if self._child is None or self._child.stdin.is_closing():
            raise Unreachable("its process has ended", sent=False)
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
                if self._doorway:
                    await self._doorway.close()

    def _folder(self) -> Path:
        site = self._site
        if site.upstream.cwd is not None:
            return site.root / os.path.expanduser(site.expand(site.upstream.cwd))
        if site.host_folder is not None:
            return site.host_folder
        private = tempfile.TemporaryDirectory(prefix="pratique-", ignore_cleanup_errors=True)
        return Path(self._cleanup.enter_context(private))

    def _output(self, line: str) -> None:
        self._site.output(mask(line, self._credential.secrets))

    async def _read(self, child: Child, inbox: Inbox) -> None:
        try:
            while True:
                try:
                    line = await child.stdout.read(self._site.limits.result_size)
                except TooLarge as error:
                    inbox.overflow(error)
                    continue
                if not line:
                    break
                if line.lstrip().startswith((b"{", b"[")) and b'"jsonrpc"' in line:
                    await inbox.receive(line, None)
                elif line.strip():
                    self._output(line[:4096].decode(errors="replace").rstrip())
            with suppress(TimeoutError):
                await asyncio.wait_for(child.exited(), EXIT_POLL)
        finally:
            inbox.end(_ending(child))

    async def _await_exit(self, child: Child, inbox: Inbox) -> None:
        """A grandchild may hold the pipe open after the server has gone."""
        while child.status is None:  # noqa: ASYNC110
            await asyncio.sleep(EXIT_POLL)
        await asyncio.sleep(EXIT_POLL)
        inbox.end(_ending(child))


def _ending(child: Child) -> str:
    if child.status is None:
        return "its process closed its output"
    if child.status < 0:
        return f"its process was killed by signal {-child.status}"
    return f"its process exited with status {child.status}"
