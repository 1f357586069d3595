"""The one way out of a sandbox's empty network: an HTTP proxy, served from outside, that reaches listed hosts only."""

import asyncio
import re
import socket
import tempfile
from collections.abc import Callable, Collection
from contextlib import closing, suppress
from pathlib import Path

from pratique.core.tasks import Background
from pratique.core.text import one_line

PORT = 3128
MAX_CONNECTIONS = 128
PATIENCE = 10

OPENER = f"""
import os, socket, sys
with socket.create_server(("127.0.0.1", {PORT})) as listener, socket.socket(socket.AF_UNIX) as door:
    door.connect(sys.argv[1])
    socket.send_fds(door, [b"."], [listener.fileno()])
os.execv(sys.argv[2], sys.argv[2:])
"""
"""Runs in the empty network: it listens there, hands the socket out, and becomes the next command."""

_REQUEST = re.compile(rb"([A-Z]+) (http://)?([\w.-]+|\[[0-9a-fA-F:]+\])(?::(\d{1,5}))?(/\S*)? (HTTP/1\.[01])\r\n")


class Doorway:
    def __init__(self, hosts: Collection[str], log: Callable[[str], None]) -> None:
        self._listed = {host.lower() for host in hosts}
        self._log = log
        self._folder = tempfile.TemporaryDirectory(prefix="pratique-")
        self.path = Path(self._folder.name) / "door"
        self._door = socket.create_server(str(self.path), family=socket.AF_UNIX)
        self._door.setblocking(False)
        self._room = asyncio.Semaphore(MAX_CONNECTIONS)
        self._background = Background()
        self._background.start(self._serve())

    async def close(self) -> None:
        await self._background.close()
        self._door.close()
        self._folder.cleanup()

    async def _serve(self) -> None:
        loop = asyncio.get_running_loop()
        with (await loop.sock_accept(self._door))[0] as opener:
            self.path.unlink()
            opener.settimeout(PATIENCE)
            _, [descriptor], _, _ = await asyncio.to_thread(socket.recv_fds, opener, 1, 1)
        with socket.socket(fileno=descriptor) as listener:
            listener.setblocking(False)
            while await self._room.acquire():
                self._background.start(self._attend((await loop.sock_accept(listener))[0]))

    async def _attend(self, connection: socket.socket) -> None:
        try:
            reader, writer = await asyncio.open_connection(sock=connection)
            with closing(writer), suppress(OSError, EOFError, ValueError, asyncio.LimitOverrunError):
                await self._relay(await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), PATIENCE), reader, writer)
        finally:
            self._room.release()

    async def _relay(self, head: bytes, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        request = _REQUEST.match(head)
        host, port = (request[3].decode().lower(), int(request[4] or 80)) if request else ("", 0)
        if not request or not (f"{host}:{port}" in self._listed or (host in self._listed and port in (80, 443))):
            self._log(f"the sandbox refused a connection to {one_line(host)}:{port}")
            writer.write(b"HTTP/1.1 403 Not among the sandbox's hosts\r\nContent-Length: 0\r\n\r\n")
            return
        far_reader, far_writer = await asyncio.wait_for(asyncio.open_connection(host.strip("[]"), port), PATIENCE)
        with closing(far_writer):
            if request[1] == b"CONNECT":
                writer.write(b"HTTP/1.1 200 Connected\r\n\r\n")
            else:
                # One request a connection, since the next might be meant for another host.
                fields = re.sub(rb"(?im)^(proxy-[\w-]+|connection):.*\n", b"", head[request.end() :])
                far_writer.write(
                    b"%b %b %b\r\nConnection: close\r\n%b" % (request[1], request[5] or b"/", request[6], fields)
                )
            await asyncio.gather(_pour(reader, far_writer), _pour(far_reader, writer), return_exceptions=True)


async def _pour(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()
    finally:
        writer.write_eof()
