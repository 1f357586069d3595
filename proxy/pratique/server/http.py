"""Runs Uvicorn on a socket that is bound already."""

import asyncio
import math
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import uvicorn

from pratique.core.tasks import cancel
from pratique.net.asgi import App
from pratique.server.heads import BoundedHeads

KEEP_ALIVE = 75
"""How many seconds an idle connection stays open. A load balancer must be the one to close it, and
most do so after 60.
"""
LOOPBACK = "127.0.0.1"


class HttpServer(uvicorn.Server):
    """Serves an application on a bound socket, from its creation until `stop`."""

    def __init__(
        self, app: App, bound: socket.socket, tls: ssl.SSLContext | None, grace: float
    ) -> None:
        config = uvicorn.Config(
            app,
            interface="asgi3",
            http=BoundedHeads,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_keep_alive=KEEP_ALIVE,
            timeout_graceful_shutdown=math.ceil(grace),
        )
        # Accepted connections inherit it. Without it, a body waits 40 ms behind its headers.
        bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        config.load()
        config.ssl = tls
        super().__init__(config)
        self._stopping = asyncio.Event()
        self._task = asyncio.create_task(self.serve([bound]))

    async def stop(self) -> None:
        while not (self.started or self._task.done()):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        self.should_exit = True
        self._stopping.set()
        await self._task
        await cancel(*self.server_state.tasks)
        for connection in list(self.server_state.connections):
            connection.transport.abort()

    async def main_loop(self) -> None:
        """Wait until told to stop, and refresh the date header once a second.

        Uvicorn's own loop wakes ten times a second to see whether it should stop.
        """
        while not await self.on_tick(0):
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), 1)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leave signals to the command, which stops both listeners."""
        yield
