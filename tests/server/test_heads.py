"""A stranger can't hold memory or a connection with a request's head."""

import asyncio
import re
from contextlib import suppress
from urllib.parse import urlsplit

import pytest

from pratique.net import asgi
from pratique.server import heads
from tests.harness.waiting import eventually

START = b"POST /mcp HTTP/1.1\r\nhost: localhost\r\n"


async def connect(proxy):
    url = urlsplit((await proxy.start()).url)
    return await asyncio.open_connection(url.hostname, url.port)


@pytest.mark.parametrize(
    "start",
    [b"GET /", START + b"x: ", START + b"transfer-encoding: chunked\r\n\r\n0\r\nx: "],
    ids=["url", "header", "trailer"],
)
async def test_an_endless_head_is_cut_off(proxy, start):
    _, writer = await connect(proxy)
    writer.write(start)

    with pytest.raises(ConnectionError):
        for _ in range(500):
            writer.write(b"x" * 65536)
            await writer.drain()
            await asyncio.sleep(0)


@pytest.mark.parametrize("sent", [b"", START], ids=["nothing", "half"])
async def test_a_head_that_never_ends_is_not_waited_for(proxy, monkeypatch, sent):
    monkeypatch.setattr(heads, "HEAD_TIMEOUT", 0.2)
    reader, writer = await connect(proxy)
    writer.write(sent)

    with suppress(ConnectionError):
        assert await asyncio.wait_for(reader.read(), 30) == b""


async def test_nor_is_a_body_that_never_ends(proxy, monkeypatch):
    monkeypatch.setattr(asgi, "BODY_TIMEOUT", 0.2)
    reader, writer = await connect(proxy)
    head = (
        b"POST /mcp HTTP/1.1\r\nhost: 127.0.0.1\r\n"
        b"content-type: application/json\r\ncontent-length: 2\r\n\r\n"
    )
    writer.write(head + b"{}" + head + b"{")

    answers = await asyncio.wait_for(reader.readuntil(b"did not arrive"), 30)

    assert re.findall(rb"HTTP/1.1 (\d+)", answers) == [b"400", b"408"]


async def test_a_long_call_outlasts_that_wait(proxy, calendar, monkeypatch):
    monkeypatch.setattr(heads, "HEAD_TIMEOUT", 1)
    await proxy.approve("calendar")
    host = await proxy.host("calendar")
    running = host.start(host.call("wait", text="x" * 1_000_000))
    await eventually(lambda: calendar.blocked)

    await asyncio.sleep(1.2)
    calendar.release()

    assert (await running).text == "Released"
