"""The Streamable HTTP transport. Each message is a POST, answered with JSON or an event stream."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass

from pratique.core import strictjson
from pratique.core.exchange import Event
from pratique.core.refusals import Refusal
from pratique.core.strictjson import Object
from pratique.core.tasks import TaskSet
from pratique.mcp.headers import SESSION
from pratique.mcp.methods import DISCONNECTED
from pratique.mcp.upstream.demultiplexer import SLOW_HOST_TIMEOUT, Demultiplexer, PendingRequest
from pratique.mcp.upstream.http import ConnectionHttp
from pratique.mcp.upstream.transport import Headers, HttpStatusError, require_success
from pratique.net import sse
from pratique.net.http import HttpResponse, TooLarge, Unreachable
from pratique.net.sse import ServerEvent, read_events
from pratique.normalize import messages
from pratique.workspace.context import UpstreamContext

CLOSE_TIMEOUT = 2.0
"""Seconds allowed for ending a session, and for a stream to end after its answer."""
MAX_RETRY = 30.0
MAX_EMPTY_RESUMPTIONS = 5

_POST = {"accept": f"application/json, {sse.MEDIA_TYPE}", "content-type": "application/json"}


@dataclass
class _StreamPosition:
    """Holds the last event id of a session's stream, and the delay before resuming it."""

    event_id: str | None = None
    retry: float = 0.25

    def note(self, event: ServerEvent) -> None:
        if event.id is not None:
            self.event_id = event.id.decode(errors="replace") or None
        if event.retry is not None:
            self.retry = min(event.retry, MAX_RETRY)


class StreamableTransport:
    def __init__(self, context: UpstreamContext, *, sessions: bool) -> None:
        self._context = context
        self._sessions = sessions
        self._session: dict[str, str] = {}
        self._watched = _StreamPosition()
        self._background = TaskSet()

    async def open(self, demultiplexer: Demultiplexer) -> None:
        self._demultiplexer = demultiplexer
        self._http = ConnectionHttp(self._context, demultiplexer)

    async def send(
        self, message: Object, headers: Headers, call: PendingRequest | None = None
    ) -> None:
        sending = {**headers, **self._session, **_POST}
        body = strictjson.dumps(message)
        response = await self._http.open("POST", self._http.url, sending, body, call)
        if self._sessions and message.get("method") == "initialize" and SESSION in response.headers:
            self._session[SESSION] = response.headers[SESSION]
        if call is not None and response.status < 300 and response.media_type == sse.MEDIA_TYPE:
            await self._follow(response, headers, call)
            return
        with response:
            if response.status != 200:
                await require_success(response)
            body = await response.read(self._context.limits.result_size)
        if call is not None:
            if response.media_type.startswith("application/json") and body:
                await self._demultiplexer.receive(body, call)
            call.settle(Unreachable("its answer was no MCP response to the request", sent=True))

    async def watch(self, headers: Headers, opened: Callable[[], None]) -> None:
        """Relay the session's GET stream until it ends."""
        try:
            response = await self._get(headers, self._watched)
        except HttpStatusError:
            self._watched = _StreamPosition()
            raise
        opened()
        await self._relay(response, self._watched, None)

    async def close(self, headers: Headers) -> None:
        await self._background.close()
        if self._session:
            with suppress(Unreachable, Refusal, TimeoutError):
                async with asyncio.timeout(CLOSE_TIMEOUT):
                    sending = {**headers, **self._session}
                    (await self._http.open("DELETE", self._http.url, sending)).release()

    async def _follow(self, response: HttpResponse, headers: Headers, call: PendingRequest) -> None:
        """Relay a request's stream until its answer comes, and resume it if the server hangs up."""
        position = _StreamPosition()
        empty_resumptions = 0
        while True:
            before = position.event_id
            with suppress(Unreachable):
                await self._relay(response, position, call)
            empty_resumptions = empty_resumptions + 1 if position.event_id == before else 0
            if call.is_settled:
                return
            if (
                not self._sessions
                or position.event_id is None
                or empty_resumptions >= MAX_EMPTY_RESUMPTIONS
            ):
                raise Unreachable("its stream ended before the answer", sent=True)
            await call.notify(Event(DISCONNECTED), SLOW_HOST_TIMEOUT)
            await asyncio.sleep(position.retry)
            try:
                response = await self._get(headers, position, call)
            except (HttpStatusError, Unreachable, Refusal):
                raise Unreachable(
                    "its stream ended before the answer, and can't be resumed", sent=True
                ) from None

    async def _get(
        self, headers: Headers, position: _StreamPosition, call: PendingRequest | None = None
    ) -> HttpResponse:
        resuming = {"last-event-id": position.event_id} if position.event_id else {}
        sending = {**headers, **self._session, **resuming, "accept": sse.MEDIA_TYPE}
        response = await self._http.open("GET", self._http.url, sending, call=call)
        if response.status != 200 or response.media_type != sse.MEDIA_TYPE:
            with response:
                await require_success(response)
            raise HttpStatusError(405)
        return response

    async def _relay(
        self, response: HttpResponse, position: _StreamPosition, call: PendingRequest | None
    ) -> None:
        events = read_events(response.chunks(), self._context.limits.result_size)
        try:
            async for event in events:
                position.note(event)
                if event.name == b"message" and messages.MARK in event.data:
                    await self._demultiplexer.receive(event.data, call)
                if call is not None and call.is_settled and not response.is_complete:
                    self._background.start(_finish(response, events))
                    return
        except BaseException:
            response.release()
            raise
        response.release()


async def _finish(response: HttpResponse, events: AsyncIterator[ServerEvent]) -> None:
    """Read an answered stream to its end, so that its connection can be used again."""
    with response, suppress(TimeoutError, Unreachable, TooLarge):
        async with asyncio.timeout(CLOSE_TIMEOUT):
            async for _ in events:
                pass
