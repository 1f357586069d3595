"""Reads and writes server-sent events.

It works on bytes, because lines end only at CR or LF, and text would also be split at U+2028.
"""

import re
from collections.abc import AsyncIterable, AsyncIterator
from dataclasses import dataclass

from pratique.net.http import TooLarge
from pratique.net.pacing import Pace

MEDIA_TYPE = "text/event-stream"
KEEP_ALIVE = b":\n"
"""A comment. Once events have ids, some clients take a blank line after it for an empty event."""

_AT_ONCE = 1 << 14
_LINE_END = re.compile(rb"\r\n|\r|\n")


@dataclass(frozen=True, slots=True)
class ServerEvent:
    data: bytes
    name: bytes = b"message"
    id: bytes | None = None
    retry: float | None = None
    """How many seconds the server asks a client to wait before it reconnects."""


def frame(data: bytes, event: bytes = b"message") -> bytes:
    """Return one event. `data` must have no line ends, which is true of compact JSON."""
    return b"event: %b\ndata: %b\n\n" % (event, data)


async def read_events(chunks: AsyncIterable[bytes], limit: int) -> AsyncIterator[ServerEvent]:
    """Yield each event as it completes, even one with no data, which may still carry an id."""
    data = bytearray()
    fields: dict[bytes, bytes] = {}
    async for line in _lines(chunks, limit):
        if line:
            name, _, value = line.partition(b":")
            value = value.removeprefix(b" ")
            if name == b"data":
                data += value + b"\n"
            elif name in (b"event", b"id", b"retry"):
                fields[name] = value
            if len(data) > limit + 1:
                raise TooLarge(limit)
        elif data or fields:
            retry = fields.get(b"retry", b"")
            seconds = float(retry) / 1000 if retry.isdigit() else None
            yield ServerEvent(
                bytes(data[:-1]), fields.get(b"event") or b"message", fields.get(b"id"), seconds
            )
            data.clear()
            fields = {}


async def _small(chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    """Cut the chunks so that splitting one into lines is quick, however short the lines are."""
    async for chunk in chunks:
        for start in range(0, len(chunk), _AT_ONCE):
            yield chunk[start : start + _AT_ONCE]


async def _lines(chunks: AsyncIterable[bytes], limit: int) -> AsyncIterator[bytes]:
    unfinished = bytearray()
    after_cr = False
    first = True
    pace = Pace()
    async for chunk in _small(chunks):
        *finished, rest = _LINE_END.split(chunk.removeprefix(b"\n") if after_cr else chunk)
        after_cr = chunk.endswith(b"\r")
        for piece in finished:
            await pace.keep()
            line = bytes(unfinished + piece)
            unfinished.clear()
            yield line.removeprefix(b"\xef\xbb\xbf") if first else line
            first = False
        unfinished += rest
        if len(unfinished) > limit + len(b"data: "):
            raise TooLarge(limit)
