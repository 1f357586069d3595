"""The proxy's end of each connection to its socket, and the log that it sends through them."""

import asyncio
import json
import logging
import socket
import sys
import time
from contextlib import suppress
from contextvars import ContextVar

from pratique.core.text import visible
from pratique.net.pipes import LineReader
from pratique.relay.link import CONTROL

MAX_BACKLOG = 64 << 20
"""A client that has left this many bytes unread gets no more of the log."""


class LocalPeer:
    """A relay, or a command such as `pratique stop`."""

    def __init__(self, connected: socket.socket, lines: LineReader, writer: asyncio.StreamWriter):
        self.socket = connected
        self._lines = lines
        self._writer = writer

    @classmethod
    async def open(cls, connected: socket.socket) -> "LocalPeer":
        reader, writer = await asyncio.open_unix_connection(sock=connected.dup(), limit=1 << 18)
        return cls(connected, LineReader(reader, writer.transport), writer)

    async def read(self, limit: int) -> bytes:
        """Return the next line, or no bytes at the end. A line over `limit` raises `TooLarge`."""
        with suppress(OSError):
            line = await self._lines.read(limit)
            # A relay that could not finish a line gives it to the next proxy, so it must not count.
            if line.endswith(b"\n"):
                return line
        return b""

    async def write(self, data: bytes) -> None:
        """Send bytes. A failure is ignored, since the input ends too when the relay has gone."""
        if not self._writer.is_closing():
            self._writer.write(data)
            with suppress(OSError):
                await self._writer.drain()

    def tell(self, **fields: object) -> None:
        """Send a line that is for the client itself, and not for its host."""
        writer = self._writer
        if not writer.is_closing() and writer.transport.get_write_buffer_size() < MAX_BACKLOG:
            writer.write(CONTROL + json.dumps(fields).encode() + b"\n")

    def end_input(self) -> None:
        """Take no more than has been sent. The relay's next write fails, so it knows that."""
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RD)

    async def close(self) -> None:
        self.socket.close()
        self._writer.close()
        with suppress(OSError):
            await self._writer.wait_closed()


SERVED: ContextVar[LocalPeer | None] = ContextVar("served", default=None)
"""The client for which the running task works."""


class ClientLog(logging.Handler):
    """Sends a record to the host whose work caused it, or to all if it concerns the whole proxy.

    Errors also go to stderr, which is the proxy's log file.
    """

    def __init__(self, clients: set[LocalPeer]) -> None:
        super().__init__()
        self._clients = clients
        self.loop: asyncio.AbstractEventLoop | None = None

    def emit(self, record: logging.LogRecord) -> None:
        level = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        text = "\n".join(level + line for line in visible(self.format(record)).split("\n"))
        if record.levelno >= logging.ERROR:
            with suppress(OSError):
                print(time.strftime("%F %T"), text, file=sys.stderr, flush=True)
        if self.loop and not self.loop.is_closed():
            self.loop.call_soon_threadsafe(self._send, SERVED.get(), text)

    def _send(self, served: LocalPeer | None, text: str) -> None:
        for client in [served] if served else self._clients:
            client.tell(log=text)
