"""Limits how large a request's head may be, and how long it may take to arrive.

Uvicorn's httptools protocol has neither limit. This subclass also notes in each request's scope
whether the connection came from this process's own account.
"""

import asyncio
import os

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from pratique.net.accounts import account_behind, can_tell_accounts
from pratique.net.asgi import OWN_ACCOUNT, WHOLE

MAX_HEAD = 128 << 10
HEAD_TIMEOUT = 60.0


class BoundedHeads(HttpToolsProtocol):
    _pending = 0
    """Counts the bytes since the last complete head or piece of body, so trailers count too."""
    _timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._timer = self.loop.call_later(HEAD_TIMEOUT, transport.abort)
        self._is_own_account = not can_tell_accounts() or bool(
            self.client
            and self.server
            and account_behind(self.client, self.server) in (os.geteuid(), 0)
        )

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
        self.scope[OWN_ACCOUNT] = self._is_own_account  # type: ignore[literal-required]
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
