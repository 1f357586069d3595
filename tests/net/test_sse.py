import itertools

import pytest

from pratique.net.http import TooLarge
from pratique.net.sse import KEEP_ALIVE, ServerEvent, frame, read_events


async def events(chunks, limit=100):
    async def stream():
        for chunk in chunks:
            yield chunk

    return [event async for event in read_events(stream(), limit)]


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
async def test_events_are_the_same_wherever_the_stream_is_cut(line_end):
    stream = (
        b"\xef\xbb\xbfdata: a\ndata:  b\n\n: hi\n\nid: 7\nretry: 1500\n\n"
        b"event: x\ndata:c\n\ndata: cut short\n"
    )
    stream = stream.replace(b"\n", line_end)
    expected = [
        ServerEvent(b"a\n b"),
        ServerEvent(b"", id=b"7", retry=1.5),
        ServerEvent(b"c", b"x"),
    ]

    for first, second in itertools.combinations_with_replacement(range(len(stream)), 2):
        assert await events([stream[:first], stream[first:second], stream[second:]]) == expected


async def test_unicode_line_separator_cannot_split_an_event():
    data = '{"text":"a\u2028\u2028data: forged\x85"}'.encode()
    assert await events([KEEP_ALIVE, frame(data)]) == [ServerEvent(data)]


async def test_limit_is_for_each_event_and_exact():
    assert len(await events([frame(b"x" * 100)] * 5)) == 5
    with pytest.raises(TooLarge):
        await events([frame(b"x" * 101)])


@pytest.mark.parametrize("piece", [b"x", b"data: x\n", b"data\n"])
async def test_endless_event_is_refused(piece):
    with pytest.raises(TooLarge):
        await events(itertools.repeat(piece, 1000))
