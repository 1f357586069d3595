"""An HTTP proxy that lets a sandbox reach the listed hosts only.

The sandbox has no network of its own, so this proxy, served from outside, is its only way out.
"""

import asyncio
import base64
import re
import socket
import tempfile
from collections.abc import Callable, Collection
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from urllib.parse import unquote_to_bytes, urlsplit

from pratique.core.tasks import TaskSet
from pratique.core.text import one_line
from pratique.net import proxies

PORT = 3128
MAX_CONNECTIONS = 128
TIMEOUT = 10

OPENER = f"""
import os, socket, sys
with socket.create_server(("127.0.0.1", {PORT})) as listener, socket.socket(socket.AF_UNIX) as out:
    out.connect(sys.argv[1])
    socket.send_fds(out, [b"."], [listener.fileno()])
os.execv(sys.argv[2], sys.argv[2:])
"""
"""This script runs inside the sandbox's network. It opens the proxy's port there, passes the socket
out, and then runs the next command.
"""

_REQUEST = re.compile(
    rb"([A-Z]+) (http://)?([\w.-]+|\[[0-9a-fA-F:]+\])(?::(\d{1,5}))?(/\S*)? (HTTP/1\.[01])\r\n"
)


class SandboxProxy:
    def __init__(self, hosts: Collection[str], log: Callable[[str], None]) -> None:
        self._listed = {host.lower() for host in hosts}
        self._log = log
        self._folder = tempfile.TemporaryDirectory(prefix="pratique-")
        self.path = Path(self._folder.name) / "fd"
        self._handoff = socket.create_server(str(self.path), family=socket.AF_UNIX)
        self._handoff.setblocking(False)
        self._slots = asyncio.Semaphore(MAX_CONNECTIONS)
        self._background = TaskSet()
        self._background.start(self._serve())

    async def close(self) -> None:
        await self._background.close()
        self._handoff.close()
        self._folder.cleanup()

    async def _serve(self) -> None:
        loop = asyncio.get_running_loop()
        with (await loop.sock_accept(self._handoff))[0] as opener:
            self.path.unlink()
            opener.settimeout(TIMEOUT)
            _, [descriptor], _, _ = await asyncio.to_thread(socket.recv_fds, opener, 1, 1)
        with socket.socket(fileno=descriptor) as listener:
            listener.setblocking(False)
            while await self._slots.acquire():
                self._background.start(
                    self._serve_connection((await loop.sock_accept(listener))[0])
                )

    async def _serve_connection(self, connection: socket.socket) -> None:
        try:
            reader, writer = await asyncio.open_connection(sock=connection)
            with (
                closing(writer),
                suppress(OSError, EOFError, ValueError, asyncio.LimitOverrunError),
            ):
                await self._relay(
                    await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), TIMEOUT), reader, writer
                )
        finally:
            self._slots.release()

    async def _relay(
        self, head: bytes, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        request = _REQUEST.match(head)
        host, port = (request[3].decode().lower(), int(request[4] or 80)) if request else ("", 0)
        if not request or not (
            f"{host}:{port}" in self._listed or (host in self._listed and port in (80, 443))
        ):
            self._log(f"the sandbox refused a connection to {one_line(host)}:{port}")
            writer.write(b"HTTP/1.1 403 Not among the sandbox's hosts\r\nContent-Length: 0\r\n\r\n")
            return
        is_tunnel = request[1] == b"CONNECT"
        outer = proxies.from_environment(f"{'https' if is_tunnel else 'http'}://{host}:{port}")
        remote_reader, remote_writer = await asyncio.wait_for(
            _tunnel(outer, f"{host}:{port}")
            if outer
            else asyncio.open_connection(host.strip("[]"), port),
            TIMEOUT,
        )
        with closing(remote_writer):
            if is_tunnel:
                writer.write(b"HTTP/1.1 200 Connected\r\n\r\n")
            else:
                # Each connection carries one request, since the next might be for another host.
                fields = re.sub(
                    rb"(?im)^(proxy-[\w-]+|connection):.*\n", b"", head[request.end() :]
                )
                remote_writer.write(
                    b"%b %b %b\r\nConnection: close\r\n%b"
                    % (request[1], request[5] or b"/", request[6], fields)
                )
            await asyncio.gather(
                _copy(reader, remote_writer), _copy(remote_reader, writer), return_exceptions=True
            )


async def _tunnel(proxy: str, target: str) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """Connect to a `HOST:PORT` through the environment's HTTP proxy, or raise `OSError`.

    A plain request is tunnelled too. Otherwise the sandbox could send that proxy a second request,
    for any host.
    """
    parts = urlsplit(proxy)
    is_secure = parts.scheme == "https"
    head = f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n"
    if parts.username:
        pair = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
        head += f"Proxy-Authorization: Basic {base64.b64encode(pair).decode()}\r\n"
    port = parts.port or (443 if is_secure else 80)
    reader, writer = await asyncio.open_connection(parts.hostname, port, ssl=is_secure or None)
    with ExitStack() as on_failure:
        on_failure.callback(writer.close)
        writer.write(f"{head}\r\n".encode())
        if not re.match(rb"HTTP/1\.[01] 200\b", await reader.readuntil(b"\r\n\r\n")):
            raise ConnectionRefusedError
        on_failure.pop_all()
    return reader, writer


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()
    finally:
        if writer.can_write_eof():
            writer.write_eof()
