import asyncio
import os

import pytest

from pratique.net.http import TooLarge
from pratique.net.pipes import LineReader, open_writer


@pytest.fixture
async def pipe():
    reading, writing = os.pipe()
    reader = await LineReader.open(os.fdopen(reading, "rb"))
    writer = await open_writer(os.fdopen(writing, "wb"))
    yield reader, writer
    writer.close()
    reader.close()


async def test_lines_arrive_whole_and_the_last_needs_no_end(pipe):
    reader, writer = pipe
    lines = [b"x" * 2_000_000 + b"\n", "a\u2028b\rc\n".encode(), b"\n", b"last", b""]
    writer.write(b"".join(lines))
    writer.close()
    assert [await reader.read(2_000_000) for _ in lines] == lines


@pytest.mark.parametrize("size", [11, 2_000_000])
async def test_tail_of_a_long_line_is_never_taken_for_a_message(pipe, size):
    reader, writer = pipe
    writer.write(b"x" * size + b"\nnext\n")
    with pytest.raises(TooLarge):
        await reader.read(10)
    assert await reader.read(10) == b"next\n"


async def test_line_that_never_ends_is_refused_without_waiting_for_its_end(pipe):
    reader, writer = pipe
    writer.write(b"x" * 2_000_000)
    with pytest.raises(TooLarge):
        await asyncio.wait_for(reader.read(1_000_000), 3)


async def test_cancelled_read_loses_no_part_of_a_line(pipe):
    reader, writer = pipe
    writer.write(b"x" * 1_000_000)
    reading = asyncio.create_task(reader.read(2_000_000))
    await writer.drain()
    reading.cancel()
    await asyncio.wait([reading])
    writer.write(b"\n")
    assert len(await reader.read(2_000_000)) == 1_000_001
