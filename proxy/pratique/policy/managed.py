"""Runs OPA as a child process that serves one release's policies."""

import asyncio
import logging
import shutil
import tempfile
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

from pratique.core.strictjson import MalformedJson, Object, loads
from pratique.core.tasks import TaskSet
from pratique.core.text import one_line
from pratique.net.children import Child
from pratique.net.http import TooLarge, Unreachable
from pratique.net.lean import LeanClient
from pratique.policy.answers import MAX_ANSWER, STRICT, read_answers
from pratique.policy.bundle import QUERY_PACKAGE, broken, bundle_folder
from pratique.policy.check import check
from pratique.workspace.problems import BrokenWorkspace
from pratique.workspace.release import Policies

START_TIMEOUT = 60
HUNG_AFTER = 10.0
FIRST_PAUSE = 0.05
LONGEST_PAUSE = 10.0
MAX_CONNECTIONS = 128
KEEP_ALIVE = 60

# A bundle without a manifest owns every path, so OPA's API refuses all changes to it.
_OPTIONS = [
    "--server",
    "--skip-version-check",
    "--log-level=error",
    "--shutdown-grace-period=1",
    "--bundle",
    ".",
]
# With one thread, a slow decision would delay every other. More than two only cost wake-ups.
_ENV = {"GOMAXPROCS": "2", "GOGC": "400"}
_PLAIN = {"accept-encoding": "identity"}

log = logging.getLogger(__name__)


class ManagedServer:
    def __init__(self, opa: Path, policies: Policies) -> None:
        self._opa = opa
        self._policies = policies
        self._background = TaskSet()
        self._child: Child | None = None
        self._folder: Path | None = None
        self._connections = asyncio.Semaphore(MAX_CONNECTIONS)
        self._client: LeanClient | None = None
        """The client, which is None unless the child is ready."""
        self._examining: asyncio.Task[None] | None = None

    async def start(self) -> None:
        # The check's error is raised first, because it names the file and line.
        steps = check(self._opa, self._policies), self._launch()
        for failure in await asyncio.gather(*steps, return_exceptions=True):
            if failure:
                raise failure
        self._background.start(self._keep_running())

    async def ask(self, rule: str, body: bytes) -> list[Object]:
        if (client := self._client) is None:
            raise Unreachable("it is not running", sent=False)
        try:
            return await self._query(client, rule, body)
        except asyncio.CancelledError:  # It may have taken too long.
            if client is self._client and (self._examining is None or self._examining.done()):
                self._examining = self._background.start(self._stop_if_hung(client, self._child))
            raise

    async def compiled(self) -> list[Object] | None:
        with suppress(Unreachable, MalformedJson):
            if self._client:
                _, body = await self._fetch(self._client, "GET", "policies")
                return [each["ast"] for each in loads(body)["result"]]
        return None

    def healthy(self) -> bool:
        return self._client is not None and self._child is not None and self._child.status is None

    async def close(self) -> None:
        try:
            await self._background.close()
        finally:
            await self._stop()

    async def _query(self, client: LeanClient, rule: str, body: bytes) -> list[Object]:
        reply = await self._fetch(client, "POST", f"data/{QUERY_PACKAGE}/{rule}?{STRICT}", body)
        return read_answers(*reply, self._policies, same_lines=True)

    async def _fetch(
        self, client: LeanClient, method: str, path: str, body: bytes | None = None
    ) -> tuple[int, bytes]:
        """Cancelling this closes the connection, at which OPA stops evaluating."""
        async with self._connections:
            with await client.open(method, f"http://opa/v1/{path}", _PLAIN, body) as response:
                try:
                    return response.status, await response.read(MAX_ANSWER)
                except TooLarge as error:
                    raise Unreachable(str(error), sent=True) from None

    async def _launch(self) -> None:
        """Start OPA. The policy files exist only while it starts, so nobody can edit them."""
        said: deque[str] = deque(maxlen=3)
        # The path of a unix socket is limited to about a hundred bytes.
        parent = None if len(tempfile.gettempdirb()) <= 70 else "/tmp"
        try:
            self._folder = Path(tempfile.mkdtemp(prefix="pratique-", dir=parent))
            socket = self._folder / "opa"
            with bundle_folder(self._policies) as bundle:
                command = [str(self._opa), "run", f"--addr=unix://{socket}", *_OPTIONS]
                self._child = await Child.start(command, _ENV, bundle, said.append)
                self._client = await self._connect(self._child, socket)
        except OSError as error:
            said.append(str(error))
        if self._client is None:
            await self._stop()
            raise broken(
                f"OPA did not start: {one_line(' '.join(said), 500) or 'it gave no reason'}"
            )

    async def _connect(self, child: Child, socket: Path) -> LeanClient | None:
        client = LeanClient(path=socket, keep_alive=KEEP_ALIVE)
        with suppress(TimeoutError):
            async with asyncio.timeout(START_TIMEOUT):
                while child.status is None:
                    with suppress(Unreachable):
                        await self._query(client, "decide", b'{"input":[]}')
                        return client
                    await asyncio.sleep(0.003)
        return None

    async def _stop_if_hung(self, client: LeanClient, child: Child | None) -> None:
        """OPA answers a health check even while it evaluates a slow rule."""
        try:
            async with asyncio.timeout(HUNG_AFTER):
                with suppress(Unreachable):
                    (await client.open("GET", "http://opa/health", _PLAIN)).release()
        except TimeoutError:
            if child and child is self._child:
                log.warning("OPA has not answered for %g s, and is being stopped.", HUNG_AFTER)
                await child.stop(reads_stdin=False)

    async def _keep_running(self) -> None:
        pause = FIRST_PAUSE
        while True:
            if self._child:
                since = time.monotonic()
                log.warning(
                    "OPA ended with status %d, and is being restarted.", await self._child.exited()
                )
                await self._stop()
                if time.monotonic() - since > LONGEST_PAUSE:
                    pause = FIRST_PAUSE
            await asyncio.sleep(pause)
            pause = min(pause * 2, LONGEST_PAUSE)
            try:
                await self._launch()
            except BrokenWorkspace as error:
                log.error("%s", error)

    async def _stop(self) -> None:
        client, child, folder = self._client, self._child, self._folder
        self._client = self._child = self._folder = None
        if client:
            client.disconnect()
        try:
            if child:
                await child.stop(reads_stdin=False)
        finally:
            if folder:
                shutil.rmtree(folder, ignore_errors=True)
