"""Reads and writes pipes as asyncio streams of lines."""

import asyncio
import io
import os
from typing import IO

from pratique.net.http import TooLarge
from pratique.net.pacing import SLICE, Pace

_BUFFERED = 1 << 18


class LineReader:
    """Reads lines from a pipe. It buffers little, so a slow reader holds the writer back."""

    def __init__(self, stream: asyncio.StreamReader, transport: asyncio.BaseTransport) -> None:
        self._stream = stream
        self._transport = transport
        # The unfinished line is kept here, so that after a read which was cancelled or refused,
        # the rest of it never passes for a line of its own.
        self._line = bytearray()
        self._dropping = False
        self._pace = Pace()

    @classmethod
    async def open(cls, pipe: IO[bytes]) -> "LineReader":
        stream = asyncio.StreamReader(limit=_BUFFERED)
        loop = asyncio.get_running_loop()
        transport, _ = await loop.connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(stream), _for_the_loop(pipe)
        )
        return cls(stream, transport)

    async def read(self, limit: int) -> bytes:
        """Return the next line with its ending, or no bytes at the end of input.

        A line over `limit` is dropped whole, and raises `TooLarge`.
        """
        while True:
            await self._pace.keep()
            piece, ended = await self._piece()
            if self._dropping:
                self._dropping = not ended
                continue
            self._line += piece
            if len(self._line) - piece.endswith(b"\n") > limit:
                self._line.clear()
                self._dropping = not ended
                raise TooLarge(limit)
            if ended:
                line = bytes(self._line)
                self._line.clear()
                return line

    async def skip(self) -> bool:
        """Drop what has arrived, and the rest of its last line. Return False if input ended."""
        await asyncio.sleep(SLICE)
        data = await self._stream.read(_BUFFERED)
        self._line.clear()
        self._dropping = not data.endswith(b"\n")
        return bool(data)

    def close(self) -> None:
        self._transport.close()

    async def _piece(self) -> tuple[bytes, bool]:
        try:
            return await self._stream.readuntil(b"\n"), True
        except asyncio.IncompleteReadError as end:
            return end.partial, True
        except asyncio.LimitOverrunError as overrun:
            return await self._stream.readexactly(overrun.consumed), False


async def open_writer(pipe: IO[bytes]) -> asyncio.StreamWriter:
    loop = asyncio.get_running_loop()
    protocol = asyncio.StreamReaderProtocol(asyncio.StreamReader())
    transport, _ = await loop.connect_write_pipe(lambda: protocol, _for_the_loop(pipe))
    return asyncio.StreamWriter(transport, protocol, None, loop)


def _for_the_loop(pipe: IO[bytes]) -> IO[bytes]:
    """Close a pipe, and return a copy of it whose descriptor is closed exactly once.

    asyncio closes a pipe's file. uvloop closes its descriptor itself, so a file that did so too
    would close whatever has that number by then, such as another host's connection.
    """
    closes_file = isinstance(asyncio.get_running_loop(), asyncio.BaseEventLoop)
    with pipe:
        return io.FileIO(os.dup(pipe.fileno()), pipe.mode, closefd=closes_file)
