"""Uvicorn's httptools protocol takes a request's head of any size, for any length of time. This one does not."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from pratique.net.asgi import WHOLE

MAX_HEAD = 128 << 10
HEAD_TIMEOUT = 60.0


class BoundedHeads(HttpToolsProtocol):
    _pending = 0
    """Bytes in a row that have completed no head and held no body. That covers trailers too."""
    _timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._timer = self.loop.call_later(HEAD_TIMEOUT, transport.abort)

    def connection_lost(self, exc: Exception | None) -> None:
        self._progress()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._pending += len(data)
        super().data_received(data)
        if self._pending > MAX_HEAD:
            self.transport.abort()
        elif self._pending and self._timer is None:
            self._timer = self.loop.call_later(HEAD_TIMEOUT, self.transport.abort)

    def on_headers_complete(self) -> None:
        self._progress()
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._progress()
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._progress()
        self.scope[WHOLE] = True  # type: ignore[literal-required]
        super().on_message_complete()

    def _progress(self) -> None:
        self._pending = 0
        if self._timer:
            self._timer.cancel()
            self._timer = None
