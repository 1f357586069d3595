"""The one HTTP client. It keeps no cookies, follows no redirects and reads no body past a limit."""

import asyncio
import copy
import re
import ssl
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    import aiohttp
    from yarl import URL

CONNECT_TIMEOUT = 10
MAX_HEADER = 64 << 10
"""Of an answer. aiohttp's own 8 KiB is less than some cookies and security policies need."""
# Uvicorn and Node close an idle connection after five seconds. A request that met that closing would have an
# unknown outcome, so the client lets go first.
KEEP_ALIVE = 4

_STRAY_PERCENT = re.compile(r"%(?![0-9A-Fa-f]{2})")
_FORBIDDEN = "its address is not public, and egress.allow does not list it"


@dataclass(eq=False)
class Unreachable(Exception):
    """No whole answer came. `cause` quotes neither the URL, which may hold a secret, nor the peer."""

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
    status: int
    headers: Mapping[str, str]
    body: bytes


class Response:
    """An answer whose body has not been read. Leaving it unread closes the connection."""

    def __init__(self, response: "aiohttp.ClientResponse") -> None:
        self._response = response
        self.status = response.status
        self.headers = response.headers

    @property
    def media_type(self) -> str:
        return self.headers.get("content-type", "").partition(";")[0].strip().lower()

    @property
    def retry_after(self) -> float | None:
        wait = self.headers.get("retry-after", "")
        return float(wait) if wait.isdecimal() and len(wait) < 7 else None

    @property
    def is_complete(self) -> bool:
        """Whether all of it has arrived, so that leaving it costs no connection."""
        return self._response.content.is_eof()

    async def chunks(self) -> AsyncIterator[bytes]:
        while chunk := await self._chunk():
            yield chunk

    async def read(self, limit: int) -> bytes:
        if (self._response.content_length or 0) > limit:
            raise TooLarge(limit)
        body = bytearray()
        while chunk := await self._chunk():
            body += chunk
            if len(body) > limit:
                raise TooLarge(limit)
        return bytes(body)

    async def _chunk(self) -> bytes:
        import aiohttp

        try:
            return await self._response.content.readany()
        except (aiohttp.ClientError, OSError):
            raise Unreachable("the connection broke during its answer", sent=True) from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self.release()

    def release(self) -> None:
        self._response.release()


class HttpClient:
    """aiohttp is loaded at the first request. It is slow to import, and local servers never need it."""

    def __init__(self, connector: "Callable[[], aiohttp.BaseConnector] | None" = None) -> None:
        self._connector = connector
        self._sessions: list[aiohttp.ClientSession] = []
        """None or one, shared with every copy."""
        self._way: dict[str, Any] = {}

    def by_way_of(self, tls: ssl.SSLContext | None, proxy: str | None) -> Self:
        """It shares this one's pool, which keeps each way's connections apart, and needs no closing."""
        other = copy.copy(self)
        other._way = {name: value for name, value in {"ssl": tls, "proxy": proxy}.items() if value}
        return other

    async def open(self, method: str, url: str, headers: Mapping[str, str], body: bytes | None = None) -> Response:
        import aiohttp

        try:
            response = await self._session().request(
                method, _as_written(url), headers=headers, data=body, allow_redirects=False, **self._way
            )
        except aiohttp.ClientConnectorDNSError:
            raise Unreachable("its name does not resolve", sent=False) from None
        except (aiohttp.ClientHttpProxyError, aiohttp.ClientProxyConnectionError):
            raise Unreachable("its HTTP proxy is down, or refused the connection", sent=False) from None
        except aiohttp.ClientSSLError:
            raise Unreachable("its TLS certificate or handshake was not accepted", sent=False) from None
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            if _FORBIDDEN in str(error.__cause__):  # Several addresses' errors arrive merged into one.
                raise Unreachable(_FORBIDDEN, sent=False) from None
            raise Unreachable("it does not accept connections", sent=False) from None
        except (aiohttp.NonHttpUrlClientError, ValueError):
            raise Unreachable("its URL or a header for it is not valid", sent=False) from None
        except (aiohttp.ClientError, OSError):
            raise Unreachable("the connection broke before it answered", sent=True) from None
        return Response(response)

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
        """One small request and its whole answer. Every failure is `Unreachable`."""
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

            session = aiohttp.ClientSession(
                connector=self._connector()
                if self._connector
                else aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEP_ALIVE),
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_TIMEOUT),
                headers={"user-agent": "pratique"},
                max_field_size=MAX_HEADER,
                max_line_size=MAX_HEADER,
            )
            # Otherwise aiohttp sends a PUT or DELETE again when a kept connection breaks. It has no public switch.
            session._retry_connection = False
            self._sessions.append(session)
        return self._sessions[0]


@lru_cache(maxsize=256)
def _as_written(url: str) -> "URL":
    """Left to itself, aiohttp undoes escapes. That breaks a signed URL, and turns the id `a%3Acancel` into a verb."""
    from yarl import URL

    # Escaped once more, they come through its quoting of everything else.
    doubled = _STRAY_PERCENT.sub("%25", url).replace("%", "%25")
    return URL(str(URL(doubled)).replace("%25", "%"), encoded=True)
