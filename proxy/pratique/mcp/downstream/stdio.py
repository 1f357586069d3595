"""Serves a host that sends and receives one message on each line, in either era."""

import asyncio
import secrets
from collections.abc import Awaitable
from typing import Any, Protocol

from pratique.core import jsonrpc, strictjson
from pratique.core.caller import LOCAL_CALLER
from pratique.core.jsonrpc import Id, Message, Notification, Request
from pratique.core.refusals import Refusal, RefusalType, invalid_request
from pratique.core.strictjson import Object
from pratique.core.tasks import TaskSet
from pratique.mcp import methods
from pratique.mcp.downstream.endpoint import Endpoint
from pratique.mcp.downstream.reading import read, refuse_unread
from pratique.mcp.downstream.seals import Seals
from pratique.mcp.downstream.session import INITIALIZE, MAX_RUNNING, Session
from pratique.mcp.downstream.stateless import StatelessServer, is_stateless_request
from pratique.net.http import TooLarge

LAST_ANSWERS = 5.0
"""The seconds that running requests are given after the input has ended."""


class Lines(Protocol):
    async def read(self, limit: int) -> bytes:
        """Return the next line, or no bytes at the end. A line over `limit` raises `TooLarge`."""

    async def write(self, data: bytes) -> None: ...


class StdioServer:
    """Reads the host's messages, and is the one `Outlet` for everything that it is sent."""

    is_open = True

    def __init__(self, endpoint: Endpoint, seals: Seals, streams: Lines) -> None:
        self._endpoint = endpoint
        self._streams = streams
        self._closing = asyncio.Event()
        self._stateless = StatelessServer(seals, self._closing)
        self._session: Session | None = None
        self._running: dict[Id, asyncio.Task[None]] = {}
        self._background = TaskSet()

    def resume(self, initialize: Object, *requests: Object) -> None:
        """Go on with a session that an earlier proxy began with the parameters `initialize`.

        `requests` set its log level and its subscriptions. The host has had their responses.
        """
        session = self._session = Session(self._endpoint, LOCAL_CALLER, initialize, self._closing)
        session.resume()
        self._background.start(session.listen(LOCAL_CALLER, self, lambda: asyncio.sleep(0)))
        for request in requests:
            # The host may use the old id again.
            message = read({**request, "id": secrets.token_hex(16)})
            self._background.start(session.handle(message, LOCAL_CALLER, self))

    async def serve(self) -> None:
        """Serve until the input ends."""
        try:
            while await self._take_line():  # noqa: ASYNC110
                # Each message has begun before the next, which may cancel it.
                await asyncio.sleep(0)
            self._closing.set()
            await self._background.wait(LAST_ANSWERS)
        finally:
            await self._background.close()
            await self._stateless.close()
            if self._session:
                await self._session.close()

    def is_connected(self) -> bool:
        return not self._closing.is_set()

    async def send(self, message: Object | list[Object]) -> None:
        await self._streams.write(strictjson.dumps(message) + b"\n")

    async def _take_line(self) -> bool:
        value = None
        try:
            line = await self._streams.read(self._endpoint.release.settings.limits.request_size)
            if line.strip():
                value = jsonrpc.parse_request(line)
                await self._take(value)
            return bool(line)
        except TooLarge:
            refusal = Refusal(
                RefusalType.TOO_LARGE, "The request is larger than limits.request_size."
            )
        except Refusal as invalid:
            refusal = invalid
            if value is None and refusal.type is RefusalType.TOO_LARGE:
                value = strictjson.head_of(line)  # Without its id, the host would wait for ever.
        await self.send(await refuse_unread(self._endpoint, LOCAL_CALLER, value, refusal))
        return True

    async def _take(self, value: Any) -> None:
        if isinstance(value, list):
            self._require_room()
            self._background.start(self._answer_batch(self._require_session(), value))
            return
        message = read(value)
        if not isinstance(message, Request):
            await self._take_aside(message)
            return
        self._require_room()
        if is_stateless_request(message):
            if message.id in self._running:
                raise invalid_request("its id is in use")
            task = self._running[message.id] = self._background.start(
                self._answer_stateless(message)
            )
            task.add_done_callback(lambda _: self._running.pop(message.id))
        elif message.method == INITIALIZE and self._session is None:
            self._session = Session(self._endpoint, LOCAL_CALLER, message.params, self._closing)
            self._background.start(self._begin(self._session, message))
        elif message.method == "ping":
            await self.send(jsonrpc.result(message.id, {}))
        else:
            self._background.start(
                self._reply(self._require_session().handle(message, LOCAL_CALLER, self))
            )

    async def _take_aside(self, message: Message) -> None:
        if isinstance(message, Notification) and message.method == methods.CANCELLED:
            request_id = message.params.get("requestId")
            if jsonrpc.is_id(request_id) and request_id in self._running:
                self._running[request_id].cancel()
        if self._session:
            await self._session.handle(message, LOCAL_CALLER, self)

    async def _begin(self, session: Session, request: Request) -> None:
        response = await session.handle(request, LOCAL_CALLER, self)
        if response and "result" in response:
            await session.listen(LOCAL_CALLER, self, lambda: self.send(response))
            return
        self._session = None
        await session.close()
        if response:
            await self.send(response)

    async def _answer_stateless(self, request: Request) -> None:
        await self.send(await self._stateless.respond(self._endpoint, request, self, None))

    async def _answer_batch(self, session: Session, values: list[Any]) -> None:
        try:
            await self._reply(session.handle_batch(values, LOCAL_CALLER, self))
        except Refusal as refusal:
            await self.send(await refuse_unread(self._endpoint, LOCAL_CALLER, values, refusal))

    async def _reply(self, responding: Awaitable[Object | list[Object] | None]) -> None:
        if response := await responding:
            await self.send(response)

    def _require_session(self) -> Session:
        if self._session is None:
            raise invalid_request(
                "there is no session. Begin with initialize, or use revision 2026-07-28"
            )
        return self._session

    def _require_room(self) -> None:
        if len(self._background) >= MAX_RUNNING:
            raise Refusal(
                RefusalType.RATE_LIMITED,
                f"{MAX_RUNNING} requests are running already.",
                retry_after=1,
            )
