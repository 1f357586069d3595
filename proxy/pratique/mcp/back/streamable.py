"""Streamable HTTP, in both eras: a POST for each message, answered with JSON or with a stream."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass

from pratique.core import strictjson
from pratique.core.strictjson import Object
from pratique.core.tasks import Background
from pratique.mcp.back.calls import Call
from pratique.mcp.back.wire import Headers, Inbox, Rejected, require_success
from pratique.mcp.headers import SESSION
from pratique.net.http import Response, TooLarge, Unreachable
from pratique.net.sse import ServerEvent, read_events
from pratique.workspace.site import Site

STREAM = "text/event-stream"
FAREWELL = 2.0
"""Seconds for ending a session, and for the end of a stream that has been answered."""
MAX_RETRY = 30.0
FRUITLESS_RESUMPTIONS = 5

_POST = {"accept": f"application/json, {STREAM}", "content-type": "application/json"}


@dataclass
class _Place:
    """Where a stream of the session era can be resumed."""

    event_id: str | None = None
    retry: float = 0.25

    def note(self, event: ServerEvent) -> None:
        if event.id is not None:
            self.event_id = event.id.decode(errors="replace") or None
        if event.retry is not None:
            self.retry = min(event.retry, MAX_RETRY)


class StreamableWire:
    def __init__(self, site: Site, *, sessions: bool) -> None:
        self._site = site
        self._url = site.expand(site.upstream.url or "")
        self._sessions = sessions
        self._session: dict[str, str] = {}
        self._watched = _Place()
        self._background = Background()

    async def open(self, inbox: Inbox) -> None:
        self._inbox = inbox

    async def send(self, message: Object, headers: Headers, call: Call | None = None) -> None:
        sending = {**headers, **self._session, **_POST}
        response = await self._site.http.open("POST", self._url, sending, strictjson.dumps(message))
        if self._sessions and message.get("method") == "initialize" and SESSION in response.headers:
            self._session[SESSION] = response.headers[SESSION]
        if call is not None and response.status == 200 and response.media_type == STREAM:
            await self._follow(response, headers, call)
            return
        with response:
            await require_success(response)
            body = await response.read(self._site.limits.result_size)
        if call is not None:
            if response.media_type == "application/json" and body:
                await self._inbox.receive(body, call)
            call.settle(Unreachable("its answer was no MCP response to the request", sent=True))

    async def watch(self, headers: Headers, opened: Callable[[], None]) -> None:
        """Relay the session's own stream until it ends."""
        try:
            response = await self._get(headers, self._watched)
        except Rejected:
            self._watched = _Place()
            raise
        opened()
        await self._relay(response, self._watched, None)

    async def close(self, headers: Headers) -> None:
        await self._background.close()
        if self._session:
            with suppress(Unreachable):
                await self._site.http.fetch("DELETE", self._url, headers={**headers, **self._session}, timeout=FAREWELL)

    async def _follow(self, response: Response, headers: Headers, call: Call) -> None:
        """A server of the session era may hang up, and expect to be asked for the rest."""
        place = _Place()
        fruitless = 0
        while True:
            before = place.event_id
            with suppress(Unreachable):
                await self._relay(response, place, call)
            fruitless = fruitless + 1 if place.event_id == before else 0
            if call.is_settled:
                return
            if not self._sessions or place.event_id is None or fruitless >= FRUITLESS_RESUMPTIONS:
                raise Unreachable("its stream ended before the answer", sent=True)
            await asyncio.sleep(place.retry)
            try:
                response = await self._get(headers, place)
            except (Rejected, Unreachable):
                raise Unreachable("its stream ended before the answer, and can't be resumed", sent=True) from None

    async def _get(self, headers: Headers, place: _Place) -> Response:
        resuming = {"last-event-id": place.event_id} if place.event_id else {}
        sending = {**headers, **self._session, **resuming, "accept": STREAM}
        response = await self._site.http.open("GET", self._url, sending)
        if response.status != 200 or response.media_type != STREAM:
            with response:
                await require_success(response)
            raise Rejected(405)
        return response

    async def _relay(self, response: Response, place: _Place, call: Call | None) -> None:
        events = read_events(response.chunks(), self._site.limits.result_size)
        try:
            async for event in events:
                place.note(event)
                if event.data and event.name == b"message":
                    await self._inbox.receive(event.data, call)
                if call is not None and call.is_settled and not response.is_complete:
                    self._background.start(_finish(response, events))
                    return
        except BaseException:
            response.release()
            raise
        response.release()


async def _finish(response: Response, events: AsyncIterator[ServerEvent]) -> None:
    """Read an answered stream to its end, so that its connection can be used again."""
    with response, suppress(TimeoutError, Unreachable, TooLarge):
        async with asyncio.timeout(FAREWELL):
            async for _ in events:
                pass
