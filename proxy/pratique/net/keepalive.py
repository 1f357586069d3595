"""One HTTP/1.1 connection of the lean client. It carries one request at a time."""

import asyncio
import time
import zlib
from collections import deque
from collections.abc import Callable
from typing import cast

import httptools
from multidict import CIMultiDict

from pratique.net.http import (
    BROKE_BEFORE,
    BROKE_DURING,
    MAX_HEADER,
    HttpResponse,
    Unreachable,
    keep_last_bytes,
)

MAX_HEAD = 4 * MAX_HEADER
"""The most bytes that may arrive in a row without any of a body, so trailers count too."""
MAX_UNREAD = 1 << 18
"""A response is not read while this many bytes wait, so a slow reader holds the server back."""

_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


class LeanResponse(HttpResponse):
    """Is filled by its connection. Its `status` is 0 until its head has arrived."""

    def __init__(self, connection: "KeptConnection") -> None:
        self.status = 0
        self.headers: CIMultiDict[str] = CIMultiDict()
        self.has_ended = False
        self.failure: str | None = None
        self.pieces: deque[bytes] = deque()
        self.unread = 0
        self._connection: KeptConnection | None = connection
        self._change: asyncio.Future[None] | None = None
        self._inflater: zlib._Decompress | None = None

    @property
    def is_complete(self) -> bool:
        return self.has_ended

    async def changed(self) -> None:
        """Wait for more of the response, or raise why none will come."""
        if self.failure or not self._connection:
            raise Unreachable(self.failure or BROKE_DURING, sent=True)
        if self.unread:
            self.unread = 0
            self._connection.transport.resume_reading()
        self._change = asyncio.get_running_loop().create_future()
        await self._change

    def wake(self) -> None:
        if self._change and not self._change.done():
            self._change.set_result(None)

    def release(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.release()
            self.wake()

    async def _chunk(self) -> bytes:
        while self.pieces or not self.has_ended:
            if not self.pieces:
                await self.changed()
            elif chunk := self._decoded(self.pieces.popleft()):
                return chunk
        return b""

    def _decoded(self, piece: bytes) -> bytes:
        """Decompress a bounded part of a piece, and put the rest back."""
        if self.headers.get("content-encoding", "").lower() not in ("gzip", "deflate"):
            return piece
        if self._inflater is None or self._inflater.eof:
            self._inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
        try:
            chunk = self._inflater.decompress(piece, MAX_UNREAD)
        except zlib.error:
            raise Unreachable("its answer can't be decompressed", sent=True) from None
        if self._inflater.eof:
            self.pieces.extendleft(filter(None, [self._inflater.unused_data]))
        elif len(chunk) == MAX_UNREAD:  # More may follow, even if all the input was taken.
            self.pieces.appendleft(self._inflater.unconsumed_tail)
        return chunk


class KeptConnection(asyncio.Protocol):
    """The HTTP parser calls the `on_` methods. `keep` is called when it can carry another."""

    transport: asyncio.Transport
    idle_since: float
    """When its last response ended, by the monotonic clock."""

    def __init__(self, keep: Callable[["KeptConnection"], None]) -> None:
        self._keep = keep
        self._parser = httptools.HttpResponseParser(self)
        # Honest servers need these, and the official clients accept them.
        self._parser.set_dangerous_leniencies(
            lenient_headers=True,
            lenient_optional_cr_before_lf=True,
            lenient_spaces_after_chunk_size=True,
        )
        self._response: LeanResponse | None = None
        self._without_body = 0
        self._is_reusable = False

    async def exchange(self, request: bytes) -> HttpResponse:
        """Send a request, and return once the head of its response has arrived."""
        response = self._response = LeanResponse(self)
        self._is_reusable = False
        try:
            self.transport.write(request)
            while not response.status:
                await response.changed()
        except BaseException:
            response.release()
            raise
        return response

    def release(self) -> None:
        self._response = None
        if self._is_reusable and not self.transport.is_closing():
            self.transport.resume_reading()
            self._keep(self)
        else:
            self.transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        keep_last_bytes(transport)

    def connection_lost(self, error: Exception | None) -> None:
        if response := self._response:
            headers = response.headers
            encoding = headers.get("transfer-encoding", "").lower()
            has_length = "content-length" in headers or "chunked" in encoding
            if response.status and not (has_length or error or response.failure):
                response.has_ended = True
        self._fail()

    def data_received(self, data: bytes) -> None:
        self._without_body += len(data)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._fail()
        if self._without_body > MAX_HEAD:
            self._fail()
        if self._response:
            self._response.wake()

    def on_message_begin(self) -> None:
        # A response that nobody asked for could be taken for the answer to the next caller.
        if self._response is None or self._response.status:
            raise ValueError("a response without a request")

    def on_header(self, name: bytes, value: bytes) -> None:
        assert self._response
        if len(value) > MAX_HEADER:
            raise ValueError("a header that is too long")
        if not self._response.status:
            text = value.strip().decode(errors="surrogateescape")
            self._response.headers.add(name.decode("latin-1"), text)

    def on_headers_complete(self) -> None:
        assert self._response
        if (status := self._parser.get_status_code()) < 200:
            self._response.headers.clear()
        else:
            self._response.status = status

    def on_body(self, piece: bytes) -> None:
        assert self._response
        if not self._response.status:
            raise ValueError("an interim response with a body")
        self._without_body = 0
        self._response.pieces.append(piece)
        self._response.unread += len(piece)
        if self._response.unread > MAX_UNREAD:
            self.transport.pause_reading()

    def on_message_complete(self) -> None:
        if self._response and self._response.status:
            self._without_body = 0
            self._response.has_ended, self.idle_since = True, time.monotonic()
            is_all_sent = not self.transport.get_write_buffer_size()
            self._is_reusable = is_all_sent and self._parser.should_keep_alive()

    def _fail(self) -> None:
        if response := self._response:
            response.failure = BROKE_DURING if response.status else BROKE_BEFORE
            response.wake()
        self.transport.abort()
