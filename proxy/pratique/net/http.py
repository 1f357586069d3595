"""The general HTTP client. It keeps no cookies, follows no redirects and limits every body.

aiohttp is imported at the first request. It is slow to import, and a proxy that has only MCP
upstreams may never need it, since `lean.py` speaks to those.
"""

import asyncio
import copy
import io
import re
import ssl
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from types import TracebackType
from typing import TYPE_CHECKING, Self

from pratique.net import proxies

if TYPE_CHECKING:
    import aiohttp
    from multidict import MultiMapping
    from yarl import URL

CONNECT_TIMEOUT = 10
LONGEST_RETRY_AFTER = 1_000_000
MAX_HEADER = 64 << 10
"""The longest header of a response. aiohttp's own 8 KiB is too little for some cookies."""
# Uvicorn and Node close an idle connection after five seconds. A request sent at that moment would
# have an unknown outcome, so this client closes it first.
KEEP_ALIVE = 4
DIRECT = ""
"""Given in place of a proxy's URL, this makes a client ignore the environment's proxy."""

UNRESOLVED = "its name does not resolve"
NOT_ACCEPTED = "it does not accept connections"
BAD_TLS = "its TLS certificate or handshake was not accepted"
INVALID = "its URL or a header for it is not valid"
BROKE_BEFORE = "the connection broke before it answered"
BROKE_DURING = "the connection broke during its answer"

_STRAY_PERCENT = re.compile(r"%(?![0-9A-Fa-f]{2})")
_FORBIDDEN = "its address is not public, and egress.allow does not list it"


@dataclass(eq=False)
class Unreachable(Exception):
    """No whole answer came. `sent` says whether the request may have arrived.

    `cause` quotes neither the URL, which may hold a secret, nor the peer.
    """

    cause: str
    sent: bool

    def __str__(self) -> str:
        return self.cause


class Forbidden(OSError):
    """The egress guard refused an address."""

    def __str__(self) -> str:
        return _FORBIDDEN


class TooLarge(Exception):
    def __init__(self, limit: int) -> None:
        super().__init__(f"it sent a message of more than {limit} bytes")


@dataclass(frozen=True, slots=True)
class Fetched:
    """Holds a response whose body has been read."""

    status: int
    headers: Mapping[str, str]
    body: bytes


def retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the seconds that a `Retry-After` header names, if it names any."""
    wait = headers.get("retry-after", "")
    return min(float(wait), LONGEST_RETRY_AFTER) if wait.isdecimal() else None


def keep_last_bytes(transport: asyncio.BaseTransport | None) -> None:
    """Stop reading a TLS connection's socket while any of its bytes wait to be decrypted.

    The event loop drops such bytes when it sees that the server has hung up, so a slow reader
    would lose the end of a response.
    """
    if transport and transport.get_extra_info("ssl_object"):
        transport.set_read_buffer_limits(high=1, low=0)  # type: ignore[attr-defined]


class HttpResponse(ABC):
    """Holds a response whose body has not been read. Leaving it unread closes the connection."""

    status: int
    headers: "MultiMapping[str]"

    @property
    def media_type(self) -> str:
        return self.headers.get("content-type", "").partition(";")[0].strip().lower()

    @property
    def retry_after(self) -> float | None:
        return retry_after(self.headers)

    @property
    def challenge(self) -> str:
        return ", ".join(self.headers.getall("www-authenticate", ()))

    @property
    @abstractmethod
    def is_complete(self) -> bool:
        """Whether the whole body has arrived, so that releasing it keeps the connection open."""

    async def chunks(self) -> AsyncIterator[bytes]:
        while chunk := await self._chunk():
            yield chunk

    async def read(self, limit: int) -> bytes:
        length = self.headers.get("content-length", "")
        if length.isdecimal() and float(length) > limit:
            raise TooLarge(limit)
        body = io.BytesIO()
        while chunk := await self._chunk():
            body.write(chunk)
            if body.tell() > limit:
                raise TooLarge(limit)
        return body.getvalue()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self.release()

    @abstractmethod
    def release(self) -> None: ...

    @abstractmethod
    async def _chunk(self) -> bytes:
        """Return the next part of the body, or no bytes at its end."""


class _GeneralResponse(HttpResponse):
    def __init__(self, response: "aiohttp.ClientResponse") -> None:
        self._response = response
        self.status = response.status
        self.headers = response.headers

    @property
    def is_complete(self) -> bool:
        return self._response.content.is_eof()

    def release(self) -> None:
        self._response.release()

    async def _chunk(self) -> bytes:
        import aiohttp

        try:
            return await self._response.content.readany()
        except (aiohttp.ClientError, OSError):
            raise Unreachable(BROKE_DURING, sent=True) from None


class HttpClient:
    """Sends requests over one pool of connections, and turns failures into `Unreachable`."""

    def __init__(self, connector: "Callable[[], aiohttp.BaseConnector] | None" = None) -> None:
        self._connector = connector
        self._sessions: list[aiohttp.ClientSession] = []
        """Holds at most one session. It is a list so that every copy of this client shares it."""
        self.tls: ssl.SSLContext | None = None
        self._proxy: str | None = None
        self._check: Callable[[str], Awaitable[None]] | None = None

    def by_way_of(self, tls: ssl.SSLContext | None, proxy: str | None) -> Self:
        """Return a client that uses this TLS context and HTTP proxy. None stands for the default.

        It needs no closing. It shares this client's pool, which keeps connections with different
        options apart.
        """
        other = copy.copy(self)
        other.tls, other._proxy = tls, proxy
        return other

    def checking(self, check: Callable[[str], Awaitable[None]]) -> Self:
        """Return a client that first passes each request's host to `check`, which may raise."""
        other = copy.copy(self)
        other._check = check
        return other

    def proxy_for(self, url: str) -> str | None:
        """Return the HTTP proxy for a URL: this client's own, or else the environment's."""
        return proxies.from_environment(url) if self._proxy is None else self._proxy or None

    async def open(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None = None
    ) -> HttpResponse:
        import aiohttp

        proxy = self.proxy_for(url)
        if proxy and not proxy.lower().startswith(("http://", "https://")):
            raise Unreachable("its proxy's URL must start with http:// or https://", sent=False)
        try:
            if self._check:
                await self._check(as_written(url).raw_host or "")
            response = await self._session().request(
                method,
                as_written(url),
                headers=headers,
                data=body,
                allow_redirects=False,
                ssl=self.tls or True,
                proxy=proxy,
            )
        except aiohttp.ClientConnectorDNSError:
            raise Unreachable(UNRESOLVED, sent=False) from None
        except (aiohttp.ClientHttpProxyError, aiohttp.ClientProxyConnectionError):
            raise Unreachable(
                "its HTTP proxy is down, or refused the connection", sent=False
            ) from None
        except aiohttp.ClientSSLError:
            raise Unreachable(BAD_TLS, sent=False) from None
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            # The errors of several addresses arrive merged into one.
            if _FORBIDDEN in str(error.__cause__):
                raise Unreachable(_FORBIDDEN, sent=False) from None
            raise Unreachable(NOT_ACCEPTED, sent=False) from None
        except (aiohttp.NonHttpUrlClientError, ValueError):
            raise Unreachable(INVALID, sent=False) from None
        except (aiohttp.ClientError, OSError):
            raise Unreachable(BROKE_BEFORE, sent=True) from None
        return _GeneralResponse(response)

    async def fetch(
        self,
        method: str,
        url: str,
        *,
        headers: Mapping[str, str] | None = None,
        body: bytes | None = None,
        timeout: float = 10,
        limit: int = 1 << 20,
    ) -> Fetched:
        """Make one small request and read its whole answer. Every failure raises `Unreachable`."""
        try:
            async with asyncio.timeout(timeout):
                with await self.open(method, url, headers or {}, body) as response:
                    return Fetched(response.status, response.headers, await response.read(limit))
        except TimeoutError:
            raise Unreachable(f"it did not answer within {timeout:g} s", sent=True) from None
        except TooLarge as error:
            raise Unreachable(str(error), sent=True) from None

    async def close(self) -> None:
        for session in self._sessions:
            await session.close()

    def _session(self) -> "aiohttp.ClientSession":
        if not self._sessions:
            import aiohttp

            class WholeRequest(aiohttp.ClientRequest):
                async def send(self, conn: aiohttp.connector.Connection) -> aiohttp.ClientResponse:
                    keep_last_bytes(conn.transport)
                    return await super().send(conn)

            session = aiohttp.ClientSession(
                connector=self._connector()
                if self._connector
                else aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEP_ALIVE),
                request_class=WholeRequest,
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_TIMEOUT),
                headers={"user-agent": "pratique"},
                max_field_size=MAX_HEADER,
                max_line_size=MAX_HEADER,
            )
            # Otherwise aiohttp sends a PUT or DELETE again when a kept connection breaks. It has
            # no public switch for that.
            session._retry_connection = False
            self._sessions.append(session)
        return self._sessions[0]


@lru_cache(maxsize=256)
def as_written(url: str) -> "URL":
    """Return the URL with its percent escapes intact.

    aiohttp would undo them, which breaks a signed URL and turns the id `a%3Acancel` into a verb.
    """
    from yarl import URL

    # Each escape is escaped once more, so that it survives while yarl quotes everything else.
    doubled = _STRAY_PERCENT.sub("%25", url).replace("%", "%25")
    return URL(str(URL(doubled)).replace("%25", "%"), encoded=True)
