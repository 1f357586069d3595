"""The event streams of an HTTP session, which a host can resume after its connection breaks.

Every event has an id and is kept for a while, because the proxy can't know what the host has read.
"""

import asyncio
import secrets
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from pratique.core import strictjson
from pratique.core.refusals import invalid_request
from pratique.core.tasks import TaskSet
from pratique.net import sse
from pratique.net.asgi import Exchange

T = TypeVar("T")

KEPT_FOR = 300.0
"""The seconds for which an event can be replayed."""
SESSION_BYTES = 32 << 20
PROCESS_BYTES = 128 << 20
EVENT_OVERHEAD = 1024
"""The bytes that each kept event counts for besides its text, which bounds their number too."""
PRIME_AFTER = 5.0
"""The seconds after which a silent request is given a stream, so that it can be resumed.

Until then its response can still be plain JSON, or carry a challenge to sign in.
"""
PRIMING_SINCE = "2025-11-25"
"""Clients of earlier revisions fail on an event with no data."""

_PRIMING = b"retry: 1000\ndata: \n\n"
_OF_REQUEST = "request."


@dataclass(eq=False, slots=True)
class _KeptEvent:
    stream: "Stream"
    number: int
    frame: bytes
    buffers: tuple["ReplayBuffer", ...]

    def drop(self) -> None:
        self.stream.last_dropped = max(self.stream.last_dropped, self.number)
        for buffer in self.buffers:
            buffer.remove(self)


class ReplayBuffer:
    """Holds the events of one session or of the whole process, and drops the oldest when full."""

    def __init__(self, limit: int) -> None:
        self.events: OrderedDict[_KeptEvent, asyncio.TimerHandle] = OrderedDict()
        self._room = limit

    def add(self, event: _KeptEvent, expiry: asyncio.TimerHandle) -> None:
        self.events[event] = expiry
        self._room -= len(event.frame) + EVENT_OVERHEAD

    def remove(self, event: _KeptEvent) -> None:
        self.events.pop(event).cancel()
        self._room += len(event.frame) + EVENT_OVERHEAD

    def trim(self) -> None:
        while self._room < 0:
            next(iter(self.events)).drop()


class Streams:
    """Holds one session's streams. A request's stream lasts while it runs or has events kept."""

    def __init__(self, revision: str, of_process: ReplayBuffer) -> None:
        self.primes = revision >= PRIMING_SINCE
        self.own = Stream(self, f"session.{secrets.token_hex(8)}")
        """The stream that carries what belongs to no request."""
        self.background = TaskSet()
        self._buffer = ReplayBuffer(SESSION_BYTES)
        self._buffers = (self._buffer, of_process)
        self._by_name: WeakValueDictionary[str, Stream] = WeakValueDictionary()

    def for_request(self) -> "Stream":
        return Stream(self, _OF_REQUEST + secrets.token_hex(8))

    def find(self, event_id: str) -> tuple["Stream", int | None]:
        """Return the stream that a GET asks for, and the number of the last event that it has read.

        The session's own stream can always go on. A request's is refused if events are missing.
        """
        name, _, digits = event_id.rpartition(".")
        stream = self._by_name.get(name)
        number = int(digits) if digits.isdecimal() and len(digits) < 20 else -1
        if not name.startswith(_OF_REQUEST):
            return self.own, number if stream and number > 0 else None
        if stream is None or not stream.last_dropped <= number <= stream.last_sent:
            raise invalid_request(
                "the events after its Last-Event-ID are not kept. The call may have taken effect"
            )
        return stream, number

    def keep(self, stream: "Stream", number: int, frame: bytes) -> None:
        self._by_name[stream.name] = stream
        event = _KeptEvent(stream, number, frame, self._buffers)
        expiry = asyncio.get_running_loop().call_later(KEPT_FOR, event.drop)
        for buffer in self._buffers:
            buffer.add(event, expiry)
        for buffer in self._buffers:
            buffer.trim()

    def frames_after(self, stream: "Stream", number: int) -> bytes:
        events = self._buffer.events
        return b"".join(one.frame for one in events if one.stream is stream and one.number > number)

    async def close(self) -> None:
        await self.background.close()
        for event in list(self._buffer.events):
            event.drop()


class Stream:
    """An `Outlet` that outlasts the HTTP responses which carry it, one after another."""

    def __init__(self, streams: Streams, name: str) -> None:
        self.name = name
        self.last_sent = 0
        self.last_dropped = 0
        self._streams = streams
        self._exchange: Exchange | None = None
        self._detached: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._answering: asyncio.Task[None]

    @property
    def is_open(self) -> bool:
        """Whether a message can reach the host now, or when it resumes from an earlier event."""
        return self.last_sent > 0 or (self._exchange is not None and self._exchange.is_open)

    @property
    def is_preferred(self) -> bool:
        """Whether the host can resume, and names event streams first among what it accepts."""
        accepted = self._exchange.headers.get("accept", "") if self._exchange else ""
        return self._streams.primes and accepted.startswith(sse.MEDIA_TYPE)

    def is_connected(self) -> bool:
        return self._exchange is not None and self._exchange.is_connected()

    async def send(self, message: Any) -> None:
        if self.is_open:
            priming = b"" if self.last_sent else self._priming()
            await self._write(priming + self._event(sse.frame(strictjson.dumps(message))))

    async def disconnect(self) -> None:
        """Make a host that prefers streams resume this one, as the upstream has made the proxy."""
        exchange = self._exchange
        if self.is_preferred:
            await self._write(self._priming())
            self._detach(exchange)

    @contextmanager
    def carried_by(self, exchange: Exchange) -> Iterator[None]:
        """Let go of an HTTP response, and so of its request's body, when the block ends."""
        try:
            yield
        finally:
            self._detach(exchange)

    async def answer(self, exchange: Exchange, respond: Callable[[], Awaitable[T]]) -> T | None:
        """Carry a request's events on its POST, and return its response unless that is streamed.

        The request goes on if the host hangs up.
        """
        self._exchange = exchange
        unstreamed: list[T | Exception] = []
        self._answering = self._streams.background.start(self._respond(respond, unstreamed))
        await self._until_over(PRIME_AFTER)
        is_silent = not (self.last_sent or self._answering.done())
        if is_silent and sse.MEDIA_TYPE in exchange.headers.get("accept", ""):
            await self._write(self._priming())
        if self._exchange is exchange and not self._answering.done():
            await self._until_over()
        outcome = unstreamed.pop() if unstreamed else None
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    async def resume(self, exchange: Exchange, after: int) -> None:
        """Carry the rest of a request's events on a GET. Status 204 says that there are no more."""
        if self._answering.done() and after == self.last_sent:
            await exchange.respond(204)
            return
        await self.attach(exchange, after, is_over=self._answering.done())
        if self._exchange is exchange:
            await self._until_over()
        await exchange.finish(200, None)

    async def attach(self, exchange: Exchange, after: int | None, is_over: bool = False) -> None:
        """Move the stream to a GET, and replay the events that follow the one numbered `after`."""
        await exchange.begin_stream()
        self._detach(self._exchange)
        self._exchange, self._detached = exchange, asyncio.get_running_loop().create_future()
        missed = b"" if after is None else self._streams.frames_after(self, after)
        await self._write(missed if is_over else missed + self._priming())

    def _detach(self, exchange: Exchange | None) -> None:
        if exchange is not None and exchange is self._exchange:
            self._exchange = None
            self._detached.set_result(None)

    async def _respond(
        self, respond: Callable[[], Awaitable[T]], unstreamed: list[T | Exception]
    ) -> None:
        """Stream the response if the stream has begun. Otherwise hand it to `answer`.

        It is not this task's result, because that would stay in memory as long as the stream does.
        """
        try:
            response = await respond()
        except Exception as failure:
            unstreamed.append(failure)
            return
        if not self.last_sent:
            unstreamed.append(response)
        elif response:
            await self.send(response)

    async def _until_over(self, timeout: float | None = None) -> None:
        await asyncio.wait(
            [self._answering, self._detached], timeout=timeout, return_when=asyncio.FIRST_COMPLETED
        )

    def _priming(self) -> bytes:
        return self._event(_PRIMING) if self._streams.primes else b""

    def _event(self, fields: bytes) -> bytes:
        self.last_sent += 1
        frame = b"id: %b.%d\n%b" % (self.name.encode(), self.last_sent, fields)
        self._streams.keep(self, self.last_sent, frame)
        return frame

    async def _write(self, frames: bytes) -> None:
        """Wait for a slow reader, but not for a dead connection that the host has replaced."""
        if frames and self._exchange and self._exchange.is_open:
            writing = asyncio.create_task(self._exchange.write_events(frames))
            try:
                await asyncio.wait([writing, self._detached], return_when=asyncio.FIRST_COMPLETED)
            finally:
                writing.cancel()
