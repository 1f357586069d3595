"""Reads a session's event streams field by field, for tests of resumption."""

import contextlib

import aiohttp


class EventStream:
    def __init__(self, response):
        self.status = response.status
        self._lines = response.content

    async def event(self):
        """Return the next event's fields, or None at the end of the stream."""
        fields = {}
        async for line in self._lines:
            name, _, value = line.decode().rstrip("\n").partition(":")
            if name:
                fields[name] = value.removeprefix(" ")
            elif line == b"\n":
                return fields
        return None

    async def message(self):
        """Return the next event that has data."""
        while not (event := await self.event())["data"]:
            pass
        return event

    async def rest(self):
        events = []
        while (event := await self.event()) is not None:
            events.append(event)
        return events


@contextlib.asynccontextmanager
async def open_stream(host, message=None, *, after=None, accept=None):
    """POST a message, or else GET the events after an id. Leaving the block hangs up."""
    headers = host.headers_for(message) | {"last-event-id": after}
    headers["accept"] = accept or headers["accept"]
    async with aiohttp.request(
        "POST" if message else "GET",
        host.wire.url,
        json=message,
        headers={name: value for name, value in headers.items() if value},
    ) as response:
        yield EventStream(response)
