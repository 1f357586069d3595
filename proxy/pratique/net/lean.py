"""A small HTTP client for the two requests of every call: to OPA, and to an MCP upstream.

It knows one origin and no HTTP proxy, and it never sends a request twice.
"""

import asyncio
import socket
import ssl
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

import aiohappyeyeballs

from pratique.net import http
from pratique.net.http import HttpClient, HttpResponse, Unreachable, as_written
from pratique.net.keepalive import KeptConnection

NEXT_ADDRESS = 0.25
"""Seconds after which a host's next address is tried too, as RFC 8305 advises."""

_CONTROLS = bytes([*range(9), *range(10, 32), 127])


class LeanClient:
    """Connects to a unix socket if it is given one, and otherwise to the origin of each URL.

    All its URLs must have the same origin.
    """

    def __init__(
        self,
        tls: ssl.SSLContext | None = None,
        path: Path | None = None,
        keep_alive: float = http.KEEP_ALIVE,
    ) -> None:
        self._tls = tls
        self._path = path
        self._keep_alive = keep_alive
        self._idle: dict[KeptConnection, asyncio.TimerHandle] = {}

    async def open(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None = None
    ) -> HttpResponse:
        request = _request(method, url, headers, body)
        while self._idle:
            connection, timer = self._idle.popitem()
            timer.cancel()
            if not connection.transport.is_closing():
                return await connection.exchange(request)
        return await (await self._connect(url)).exchange(request)

    def disconnect(self) -> None:
        """Close the connections that are idle."""
        for connection in list(self._idle):
            self._drop(connection)

    def _keep(self, connection: KeptConnection) -> None:
        left = connection.idle_since + self._keep_alive - time.monotonic()
        self._idle[connection] = asyncio.get_running_loop().call_later(left, self._drop, connection)

    def _drop(self, connection: KeptConnection) -> None:
        self._idle.pop(connection).cancel()
        connection.transport.abort()

    async def _connect(self, url: str) -> KeptConnection:
        loop, connection = asyncio.get_running_loop(), KeptConnection(self._keep)
        try:
            async with asyncio.timeout(http.CONNECT_TIMEOUT):
                if self._path:
                    await loop.create_unix_connection(lambda: connection, str(self._path))
                else:
                    await self._connect_to_origin(connection, url)
        except (socket.gaierror, UnicodeError):
            raise Unreachable(http.UNRESOLVED, sent=False) from None
        except ssl.SSLError:
            raise Unreachable(http.BAD_TLS, sent=False) from None
        except OSError:
            raise Unreachable(http.NOT_ACCEPTED, sent=False) from None
        if connection.transport.is_closing():
            raise Unreachable(http.NOT_ACCEPTED, sent=False)
        return connection

    async def _connect_to_origin(self, connection: KeptConnection, url: str) -> None:
        loop, origin = asyncio.get_running_loop(), as_written(url)
        host = origin.raw_host or ""
        addresses = await loop.getaddrinfo(host, origin.port, type=socket.SOCK_STREAM)
        tls = (self._tls or _system_tls()) if origin.scheme == "https" else None
        await loop.create_connection(
            lambda: connection,
            sock=await aiohappyeyeballs.start_connection(
                addresses, happy_eyeballs_delay=NEXT_ADDRESS
            ),
            ssl=tls,
            server_hostname=host.rstrip(".") if tls else None,
        )


def client_of_origin(url: str, general: HttpClient) -> LeanClient | HttpClient:
    """Return a client for one origin. It is lean, unless the URL has a proxy or a user's name."""
    proxy = general.proxy_for(url)
    with suppress(ValueError):
        origin = as_written(url)
        is_plain = origin.scheme in ("http", "https") and "@" not in origin.raw_authority
        if is_plain and origin.raw_host and not proxy:
            return LeanClient(general.tls)
    return general.by_way_of(general.tls, proxy or http.DIRECT)


def _request(method: str, url: str, headers: Mapping[str, str], body: bytes | None) -> bytes:
    try:
        target, own = _start_of(url)
        given = set(map(str.lower, headers))
        lines = [f"{method} {target} HTTP/1.1"]
        lines += [f"{name}: {value}" for name, value in own if name not in given]
        lines += map(": ".join, headers.items())
        if body is not None:
            lines.append(f"content-length: {len(body)}")
        text = "".join(lines).encode()
        if "content-length" in given or len(text.translate(None, _CONTROLS)) < len(text):
            raise ValueError
    except ValueError:
        raise Unreachable(http.INVALID, sent=False) from None
    return b"%b\r\n\r\n%b" % ("\r\n".join(lines).encode(), body or b"")


@lru_cache(maxsize=256)
def _start_of(url: str) -> tuple[str, list[tuple[str, object]]]:
    """Return a request's target, and the headers that it has unless it is given others."""
    parsed = as_written(url)
    own = {"host": parsed.host_port_subcomponent, "user-agent": "pratique", "accept": "*/*"}
    return parsed.raw_path_qs, [*own.items(), ("accept-encoding", "gzip")]


@cache
def _system_tls() -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.set_alpn_protocols(["http/1.1"])
    return context
