"""The interface that the stdio, Streamable HTTP and HTTP+SSE transports share."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias

from pratique.core import jsonrpc
from pratique.core.strictjson import Object
from pratique.mcp.upstream.demultiplexer import Demultiplexer, PendingRequest
from pratique.net.http import HttpResponse, TooLarge, Unreachable
from pratique.normalize import messages

Headers: TypeAlias = Mapping[str, str]

MAX_ERROR = 1 << 20


@dataclass(eq=False)
class HttpStatusError(Exception):
    """The upstream answered with an HTTP status other than success."""

    status: int
    error: Object | None = None
    """The JSON-RPC error in the response's body, if there was one."""
    retry_after: float | None = None
    challenge: str = field(default="", repr=False)


class Transport(Protocol):
    """Carries messages to and from an upstream. It may raise `Unreachable` or `HttpStatusError`."""

    async def open(self, demultiplexer: Demultiplexer) -> None: ...

    async def send(
        self, message: Object, headers: Headers, call: PendingRequest | None = None
    ) -> None: ...

    async def close(self, headers: Headers) -> None: ...


async def require_success(response: HttpResponse) -> None:
    if 200 <= response.status < 300:
        return
    try:
        [message] = map(jsonrpc.read, messages.in_body(await response.read(MAX_ERROR)))
    except (ValueError, TooLarge, Unreachable):
        raise HttpStatusError(
            response.status, None, response.retry_after, response.challenge
        ) from None
    error = message.body if isinstance(message, jsonrpc.Response) and message.is_error else None
    raise HttpStatusError(response.status, error, response.retry_after, response.challenge)
