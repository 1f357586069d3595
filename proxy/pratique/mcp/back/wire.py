"""What the three transports have in common."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from pratique.core import jsonrpc, strictjson
from pratique.core.strictjson import Object
from pratique.mcp.back.calls import Call
from pratique.net.http import Response, TooLarge, Unreachable

Headers: TypeAlias = Mapping[str, str]

MAX_ERROR = 1 << 20


@dataclass(eq=False)
class Rejected(Exception):
    """An HTTP status other than success."""

    status: int
    error: Object | None = None
    """The JSON-RPC error in its body."""
    retry_after: float | None = None


class Inbox(Protocol):
    async def receive(self, data: bytes, call: Call | None) -> None:
        """`call` is the request on whose own stream it came."""

    def overflow(self, error: TooLarge) -> None:
        """A message was dropped unread."""

    def end(self, cause: str) -> None: ...


class Wire(Protocol):
    """Each method may raise `Unreachable` or `Rejected`."""

    async def open(self, inbox: Inbox) -> None: ...

    async def send(self, message: Object, headers: Headers, call: Call | None = None) -> None: ...

    async def close(self, headers: Headers) -> None: ...


async def require_success(response: Response) -> None:
    if 200 <= response.status < 300:
        return
    try:
        message = jsonrpc.read(strictjson.loads(await response.read(MAX_ERROR)))
    except (ValueError, TooLarge, Unreachable):
        message = None
    error = message.body if isinstance(message, jsonrpc.Response) and message.is_error else None
    raise Rejected(response.status, error, response.retry_after)
