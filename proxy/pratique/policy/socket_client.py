"""A keep-alive HTTP/1.1 client for OPA's unix socket, about four times as fast as aiohttp."""

import asyncio
from pathlib import Path
from typing import cast

import httptools

from pratique.net.http import TooLarge, Unreachable
from pratique.policy.answers import MAX_ANSWER, STRICT
from pratique.policy.bundle import QUERY_PACKAGE

MAX_CONNECTIONS = 128
MAX_IDLE = 16

_REQUEST = (
    f"POST /v1/data/{QUERY_PACKAGE}/%b?{STRICT} HTTP/1.1\r\n"
    "Host: opa\r\nContent-Length: %d\r\n\r\n%b"
).encode()


class SocketClient:
    def __init__(self, path: Path) -> None:
        self._path = str(path)
        self._idle: list[_Connection] = []
        self._slots = asyncio.Semaphore(MAX_CONNECTIONS)

    async def post(self, rule: str, body: bytes) -> tuple[int, bytes]:
        """Query a rule of `query.rego`, and return the status and the body of the response."""
        return await self._exchange(_REQUEST % (rule.encode(), len(body), body))

    async def modules(self) -> bytes:
        return (await self._exchange(b"GET /v1/policies HTTP/1.1\r\nHost: opa\r\n\r\n"))[1]

    async def _exchange(self, request: bytes) -> tuple[int, bytes]:
        loop = asyncio.get_running_loop()
        async with self._slots:
            while self._idle and self._idle[-1].transport.is_closing():
                self._idle.pop()
            if self._idle:
                connection = self._idle.pop()
            else:
                try:
                    _, connection = await loop.create_unix_connection(_Connection, self._path)
                except OSError:
                    raise Unreachable("it does not accept connections", sent=False) from None
            connection.reply = loop.create_future()
            try:
                connection.transport.write(request)
                reply = await connection.reply
            except BaseException:
                # This also makes OPA stop evaluating a query that nobody waits for.
                connection.transport.abort()
                raise
            if len(self._idle) < MAX_IDLE:
                self._idle.append(connection)
            else:
                connection.transport.close()
            return reply

    def disconnect(self) -> None:
        while self._idle:
            self._idle.pop().transport.close()


class _Connection(asyncio.Protocol):
    """Carries one request at a time. The HTTP parser calls the `on_` methods."""

    transport: asyncio.Transport

    def __init__(self) -> None:
        self._parser = httptools.HttpResponseParser(self)
        self._body = bytearray()
        self.reply: asyncio.Future[tuple[int, bytes]] | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, error: Exception | None) -> None:
        self._fail("the connection broke before it answered")

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserError:
            self._fail("its answer was not HTTP")

    def on_body(self, piece: bytes) -> None:
        self._body += piece
        if len(self._body) > MAX_ANSWER:
            self._fail(str(TooLarge(MAX_ANSWER)))

    def on_message_complete(self) -> None:
        if self.reply and not self.reply.done():
            self.reply.set_result((self._parser.get_status_code(), bytes(self._body)))
        self._body.clear()
        if not self._parser.should_keep_alive():
            self.transport.close()

    def _fail(self, cause: str) -> None:
        if self.reply and not self.reply.done():
            self.reply.set_exception(Unreachable(cause, sent=True))
        self.transport.abort()
