"""Reads a call's HTTP request and writes its response, on plain ASGI for the sake of speed."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Mapping, MutableMapping
from contextlib import nullcontext, suppress
from http import HTTPStatus
from typing import Any, TypeAlias
from urllib.parse import parse_qsl

from pratique.core import strictjson
from pratique.core.refusals import Refusal, RefusalType
from pratique.net import sse

Scope: TypeAlias = MutableMapping[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[MutableMapping[str, Any]]]
Send: TypeAlias = Callable[[MutableMapping[str, Any]], Awaitable[None]]
App: TypeAlias = Callable[[Scope, Receive, Send], Awaitable[None]]

MOVED = "pratique.moved"
"""This key is in the scope of a request that another replica has forwarded."""
WHOLE = "pratique.whole"
"""This key is in a scope once the whole body has arrived."""
OWN_ACCOUNT = "pratique.own_account"
"""This key of a scope says whether the connection may be from this process's account or root."""
BODY_TIMEOUT = 60.0
KEEP_ALIVE = 15.0
WATCH_AFTER = 0.05
"""Seconds before a request is watched for a disconnect. Most are answered sooner, and so avoid the
cost.
"""

_SINGLE = (
    "host",
    "origin",
    "authorization",
    "content-type",
    "idempotency-key",
    "last-event-id",
    "mcp-",
    "a2a-version",
)
_STREAM = {"content-type": sse.MEDIA_TYPE, "cache-control": "no-store", "x-accel-buffering": "no"}


class Disconnected(Exception):
    """The client hung up before it had sent the whole body."""


class Exchange:
    """Holds one request and its response, which is JSON unless something is streamed first."""

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.method: str = scope["method"]
        self.path: str = scope["path"]
        self.headers = {
            name.decode("latin-1"): value.decode("latin-1").strip(" \t")
            for name, value in scope["headers"]
        }
        self.has_begun = False
        self.body = b""
        """This is empty until the body has been read."""
        self.refusal_event: Callable[[Refusal], Any] = lambda refusal: None
        """Returns the message, if any, that ends a stream when its request is refused midway."""
        self.extra_headers: dict[str, str] = {}
        """These are added to the response, whichever kind it turns out to be."""
        self._scope = scope
        self._receive = receive
        self._send = send
        self._is_over = False

    @property
    def is_open(self) -> bool:
        """Whether the client is still there and accepts a stream of events."""
        accepted = self.headers.get("accept", "*/*")
        return not self._is_over and (sse.MEDIA_TYPE in accepted or "*/*" in accepted)

    @property
    def raw_path(self) -> str:
        """The path as it was sent, with its percent escapes."""
        return str(self._scope["raw_path"], "latin-1")

    @property
    def query(self) -> list[tuple[str, str]]:
        return parse_qsl(self._scope["query_string"].decode("latin-1"))

    @property
    def has_body(self) -> bool:
        return self.headers.get("content-length", "0") != "0" or "transfer-encoding" in self.headers

    @property
    def may_move(self) -> bool:
        """Whether the request may be forwarded to another process, which happens at most once."""
        return MOVED not in self._scope

    def require_own_account(self) -> None:
        """Refuse other accounts, since in local mode a caller uses the owner's credentials."""
        if not self._scope.get(OWN_ACCOUNT):
            message = (
                "Without auth, only the account that runs pratique is served. "
                "For any other, configure auth."
            )
            raise Refusal(RefusalType.DENIED, message)

    def is_connected(self) -> bool:
        return not self._is_over

    def require_single_headers(self) -> None:
        """Refuse a repeated header, since a load balancer and the proxy might each read another."""
        if len(self.headers) < len(self._scope["headers"]):
            names = [name.decode("latin-1") for name, _ in self._scope["headers"]]
            watched = [name for name in names if name.startswith(_SINGLE)]
            if len(set(watched)) < len(watched):
                raise Refusal(
                    RefusalType.INVALID_REQUEST,
                    "The request repeats a header that must appear only once.",
                )

    async def json_body(self, limit: int) -> bytes:
        media_type, _, parameters = self.headers.get("content-type", "").lower().partition(";")
        is_utf8 = (
            "charset" not in parameters or parameters.replace('"', "").strip() == "charset=utf-8"
        )
        is_json = media_type.strip() == "application/json" or media_type.strip().endswith("+json")
        if (
            not is_json
            or not is_utf8
            or self.headers.get("content-encoding", "identity") != "identity"
        ):
            message = "The body must be application/json, in UTF-8 and not compressed."
            raise Refusal(RefusalType.UNSUPPORTED_MEDIA, message)
        return await self.raw_body(limit)

    async def raw_body(self, limit: int) -> bytes:
        if int(self.headers.get("content-length", 0)) > limit:
            raise _too_large(limit)
        chunks: list[bytes] = []
        size = 0
        try:
            async with nullcontext() if WHOLE in self._scope else asyncio.timeout(BODY_TIMEOUT):
                while (message := await self._receive())["type"] != "http.disconnect":
                    chunks.append(message.get("body", b""))
                    size += len(chunks[-1])
                    if size > limit:
                        raise _too_large(limit)
                    if not message.get("more_body"):
                        self.body = b"".join(chunks)
                        return self.body
                raise Disconnected
        except TimeoutError:
            raise Refusal(
                RefusalType.LAPSED, f"The body did not arrive within {BODY_TIMEOUT:g} s."
            ) from None

    async def hand_to(self, app: App) -> None:
        """Let another ASGI application answer this request."""
        self.has_begun = True
        await app(self._scope, self._receive, self._send)

    def while_connected(self, *, keeps_alive: bool = True) -> "_WhileConnected":
        """Cancel the block, quietly, if the client hangs up."""
        return _WhileConnected(self._until_gone, keeps_alive)

    async def respond(
        self, status: int, body: bytes = b"", headers: Mapping[str, str] = {}
    ) -> None:
        """Send a whole response. A body is JSON unless `headers` say otherwise."""
        described = {"content-type": "application/json"} if body else {}
        await self._begin(status, {**described, "content-length": str(len(body)), **headers})
        await self._end(body)

    async def refuse(self, refusal: Refusal) -> None:
        """Send a refusal. If a response has begun, the server breaks the connection instead."""
        if not self.has_begun:
            await self.respond(*problem(refusal))

    async def begin_stream(self) -> None:
        if not self.has_begun:
            await self._begin(200, _STREAM)
            await self._write(sse.KEEP_ALIVE)

    async def send(self, message: Any) -> None:
        if self.is_open:
            await self.stream(message)

    async def stream(self, message: Any) -> None:
        """Send a message as an event, whatever the client says that it accepts."""
        await self.write_events(sse.frame(strictjson.dumps(message)))

    async def write_events(self, frames: bytes) -> None:
        if not self.has_begun:
            await self._begin(200, _STREAM)
        await self._write(frames)

    async def finish(self, status: int, message: Any, event: bytes = b"message") -> None:
        """End the response with its last message. With None, it is a stream that just ends."""
        if message is not None and not self.has_begun:
            await self.respond(status, strictjson.dumps(message))
            return
        if not self.has_begun:
            await self._begin(200, _STREAM)
        await self._end(b"" if message is None else sse.frame(strictjson.dumps(message), event))

    async def _begin(self, status: int, headers: Mapping[str, str]) -> None:
        self.has_begun = True
        every = {**headers, **self.extra_headers}
        encoded = [(name.encode(), value.encode()) for name, value in every.items()]
        await self._send({"type": "http.response.start", "status": status, "headers": encoded})

    async def _write(self, data: bytes) -> None:
        # A write that waited for a slow reader may find that the answer has ended meanwhile.
        with suppress(RuntimeError):
            await self._send({"type": "http.response.body", "body": data, "more_body": True})

    async def _end(self, data: bytes) -> None:
        self._is_over = True
        await self._send({"type": "http.response.body", "body": data})

    async def _until_gone(self, keeps_alive: bool) -> None:
        while True:
            try:
                async with asyncio.timeout(KEEP_ALIVE):
                    if (await self._receive())["type"] == "http.disconnect":
                        break
            except TimeoutError:
                if keeps_alive and self.has_begun and not self._is_over:
                    await self._write(sse.KEEP_ALIVE)
        self._is_over = True


class _WhileConnected:
    """Cancels the task that entered it when the client hangs up."""

    def __init__(self, until_gone: Callable[[bool], Awaitable[None]], keeps_alive: bool) -> None:
        self._until_gone = until_gone
        self._keeps_alive = keeps_alive
        self._has_cancelled = False

    def __enter__(self) -> None:
        loop = asyncio.get_running_loop()
        task = asyncio.current_task(loop)
        assert task
        self._task = task
        self._watching: asyncio.TimerHandle | asyncio.Task[None] = loop.call_later(
            WATCH_AFTER, self._begin_watching
        )

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> bool:
        """Swallow the cancellation, unless somebody else has asked for one too."""
        self._watching.cancel()
        # The watcher's traceback leads back here, and that cycle would keep the request's body.
        del self._watching
        return self._has_cancelled and not self._task.uncancel() and kind is asyncio.CancelledError

    def _begin_watching(self) -> None:
        self._watching = asyncio.create_task(self._watch())

    async def _watch(self) -> None:
        await self._until_gone(self._keeps_alive)
        self._has_cancelled = self._task.cancel()


def problem(refusal: Refusal) -> tuple[int, bytes, dict[str, str]]:
    """Return the status, the body and the headers of a refusal's problem document (RFC 9457)."""
    status = refusal.type.status
    headers = {"content-type": "application/problem+json"}
    if refusal.retry_after is not None:
        headers["retry-after"] = str(math.ceil(refusal.retry_after))
    standard = {"title": HTTPStatus(status).phrase, "status": status, "detail": refusal.message}
    return status, strictjson.dumps({**refusal.to_json(), **standard}), headers


def _too_large(limit: int) -> Refusal:
    return Refusal(
        RefusalType.TOO_LARGE,
        f"The body is larger than {limit} bytes, which is limits.request_size.",
    )
