"""The background proxy, which serves all of a workspace's relays and its console.

It opens no port for hosts. It ends when it is told to, is unused, or has been upgraded.
"""

import asyncio
import json
import os
import socket
import time
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path

import pratique
from pratique.console.passes import new_link
from pratique.core.errors import UsageError
from pratique.core.refusals import Refusal
from pratique.core.strictjson import Object
from pratique.core.tasks import TaskSet, cancel, closing
from pratique.core.text import visible
from pratique.net.asgi import Receive, Scope, Send
from pratique.outbox.desktop import Desktop
from pratique.relay.link import SOCKET, STATE
from pratique.runtime.building import ListenConfig
from pratique.runtime.runtime import Runtime, running
from pratique.runtime.services import open_services
from pratique.server.clients import ClientLog, LocalPeer
from pratique.server.health import ManagementApp
from pratique.server.http import LOOPBACK, HttpServer
from pratique.server.stdio import serve_stdio
from pratique.workspace.folder import Workspace
from pratique.workspace.load import load_settings
from pratique.workspace.problems import BrokenWorkspace
from pratique.workspace.references import MissingSecret

IDLE = 15 * 60
"""The seconds for which the proxy stays after its last host has left or its console was used."""
CHECK_INTERVAL = 1
DRAIN = 15
"""The seconds that hosts' running calls and children get to end when the proxy stops."""
MAX_HELLO = 64 << 20

_EXPLAINED = (UsageError, BrokenWorkspace, Refusal, MissingSecret, OSError)


class BackgroundProxy:
    def __init__(self, workspace: Workspace, listening: socket.socket) -> None:
        self._workspace = workspace
        self._listening = listening
        self._socket_file = workspace.root / STATE / SOCKET
        self._own_socket = _identity(self._socket_file)
        self._clients: set[LocalPeer] = set()
        self._serving = TaskSet()
        self._has_started = asyncio.Event()
        self._outcome: Runtime | Exception | None = None
        """What came of the start. It is None while the proxy starts, and once it is stopping."""
        self._console: str | None = None
        self._host_left_at = time.monotonic()
        self._console_used_at = -float("inf")
        self.log = ClientLog(self._clients)

    async def run(self) -> None:
        """Serve until this task is cancelled. A failure to start is told to those who wait."""
        self._task = asyncio.current_task()
        self.log.loop = asyncio.get_running_loop()
        self._accepting = asyncio.create_task(self._accept())
        try:
            async with AsyncExitStack() as stack:
                runtime = self._outcome = await self._start(stack)
                stack.push_async_callback(self._drain)
                self._has_started.set()
                while self._is_wanted(runtime):  # noqa: ASYNC110
                    await asyncio.sleep(CHECK_INTERVAL)
                self._outcome = None
        except _EXPLAINED as failure:
            self._outcome = failure
            self._has_started.set()
            await asyncio.sleep(0.1)  # The clients that have queued are accepted meanwhile.
        finally:
            await self._drain()

    async def _start(self, stack: AsyncExitStack) -> Runtime:
        # With `auth`, the console is the team's, and `pratique serve` has it at its known address.
        port = None
        if load_settings(self._workspace).auth is None:
            port = stack.enter_context(socket.create_server((LOOPBACK, 0)))
            self._console = f"http://{LOOPBACK}:{port.getsockname()[1]}"
        services = await stack.enter_async_context(open_services(self._workspace, "stdio"))
        desktop = Desktop(partial(new_link, services, self._console or ""))
        stack.push_async_callback(desktop.close)
        listen = ListenConfig(console=self._console, desktop=desktop)
        runtime = await stack.enter_async_context(running(services, listen))
        management = ManagementApp(runtime)

        async def console(scope: Scope, receive: Receive, send: Send) -> None:
            self._console_used_at = time.monotonic()
            await management(scope, receive, send)

        if port:
            stack.push_async_callback(HttpServer(console, port, None, grace=1).stop)
        return runtime

    def _is_wanted(self, runtime: Runtime) -> bool:
        if _identity(self._socket_file) != self._own_socket:
            return False  # The workspace was moved or deleted, so nobody can reach this proxy.
        if not _is_installed():
            return False
        now = time.monotonic()
        # Some edits need a restart, and people expect that from restarting their host.
        stays_for = 0 if runtime.problem else IDLE
        is_recent = now < max(self._host_left_at + stays_for, self._console_used_at + IDLE)
        return bool(self._clients) or is_recent

    def _stop(self) -> None:
        if self._task and (self._outcome or not self._has_started.is_set()):
            self._outcome = None
            if not self._task.cancelling():
                self._task.cancel()

    async def _drain(self) -> None:
        await cancel(self._accepting)
        if _identity(self._socket_file) == self._own_socket:
            self._socket_file.unlink(missing_ok=True)
        self._listening.close()
        self._outcome = None
        self._has_started.set()
        for client in self._clients:
            client.end_input()
        await self._serving.wait(DRAIN)
        await self._serving.close()

    async def _accept(self) -> None:
        self._listening.setblocking(False)
        while True:
            try:
                connected, _ = await asyncio.get_running_loop().sock_accept(self._listening)
            except OSError:
                await asyncio.sleep(0.1)  # There may be no file descriptor to spare just now.
            else:
                self._serving.start(self._serve(connected))

    async def _serve(self, connected: socket.socket) -> None:
        async with closing(await LocalPeer.open(connected)) as client:
            self._clients.add(client)
            try:
                if line := await client.read(MAX_HELLO):
                    await self._answer(client, json.loads(line))
            except _EXPLAINED as failure:
                status = 2 if isinstance(failure, UsageError) else 1
                client.tell(error=visible(_cause(failure)), status=status)
            finally:
                self._clients.remove(client)
                self._host_left_at = time.monotonic()
                await asyncio.sleep(0)  # The last lines of its log are on their way.

    async def _answer(self, client: LocalPeer, hello: Object) -> None:
        if hello["wants"] == "stop":
            os.dup(client.socket.fileno())  # The client then sees the end when this process ends.
        if hello["wants"] == "stop" or hello.get("version", pratique.VERSION) != pratique.VERSION:
            self._stop()
            return
        await self._has_started.wait()
        if isinstance(self._outcome, Exception):
            raise self._outcome
        if self._outcome is None:
            return
        if hello["wants"] == "stdio":
            await serve_stdio(self._outcome, client, hello)
        else:
            self._console_used_at = time.monotonic()
            client.tell(console=self._console)


def _identity(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        status = path.stat()
        return status.st_dev, status.st_ino
    return None


def _is_installed() -> bool:
    """Return whether the files are still of this version. Some are imported only when needed."""
    try:
        return f'"{pratique.VERSION}"' in Path(pratique.__file__).read_text()
    except OSError as error:
        return not isinstance(error, FileNotFoundError)


def _cause(failure: Exception) -> str:
    if isinstance(failure, OSError) and failure.filename:
        return f"{failure.filename}: {failure.strerror}"
    return str(failure)
