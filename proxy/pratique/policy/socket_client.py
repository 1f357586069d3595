"""Keep-alive HTTP/1.1 to the managed OPA's unix socket. It takes about a quarter of aiohttp's time."""

import asyncio
from pathlib import Path
from typing import cast

import httptools

from pratique.net.http import TooLarge, Unreachable

MAX_CONNECTIONS = 128
MAX_IDLE = 16


class SocketClient:
    def __init__(self, path: Path, limit: int) -> None:
        self._path = str(path)
        self._limit = limit
        self._idle: list[_Connection] = []
        self._slots = asyncio.Semaphore(MAX_CONNECTIONS)

    async def post(self, target: str, body: bytes) -> tuple[int, bytes]:
        request = b"POST %b HTTP/1.1\r\nHost: opa\r\nContent-Length: %d\r\n\r\n%b" % (target.encode(), len(body), body)
        async with self._slots:
            connection = await self._connection()
            try:
                reply = await connection.send(request)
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

    async def _connection(self) -> "_Connection":
        while self._idle:
            connection = self._idle.pop()
            if not connection.transport.is_closing():
                return connection
        try:
            loop = asyncio.get_running_loop()
            _, connection = await loop.create_unix_connection(lambda: _Connection(self._limit), self._path)
        except OSError:
            raise Unreachable("it does not accept connections", sent=False) from None
        return connection


class _Connection(asyncio.Protocol):
    """One request at a time. The parser calls the `on_` methods."""

    transport: asyncio.Transport

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._parser = httptools.HttpResponseParser(self)
        self._body = bytearray()
        self._reply: asyncio.Future[tuple[int, bytes]] | None = None

    def send(self, request: bytes) -> asyncio.Future[tuple[int, bytes]]:
        self._reply = asyncio.get_running_loop().create_future()
        self.transport.write(request)
        return self._reply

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
        if len(self._body) > self._limit:
            self._fail(str(TooLarge(self._limit)))

    def on_message_complete(self) -> None:
        if self._reply and not self._reply.done():
            self._reply.set_result((self._parser.get_status_code(), bytes(self._body)))
        self._body.clear()
        if not self._parser.should_keep_alive():
            self.transport.close()

    def _fail(self, cause: str) -> None:
        if self._reply and not self._reply.done():
            self._reply.set_exception(Unreachable(cause, sent=True))
        self.transport.abort()
