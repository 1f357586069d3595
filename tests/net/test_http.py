import asyncio
import gzip
import socket
import ssl
import zlib
from contextlib import suppress

import pytest
import trustme
import uvloop

from pratique.net.http import HttpClient, Unreachable
from pratique.net.lean import LeanClient

OK = b"HTTP/1.1 200 OK\r\n"
EMPTY = b"content-length: 0\r\n\r\n"


class Peer:
    """Gives each request the next answer, byte for byte. With none left, it hangs up."""

    def __init__(self):
        self.answers = []
        self.requests = []
        self.connections = 0
        self.hangs_up = False

    async def serve(self, reader, writer):
        self.connections += 1
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                self.requests.append(await reader.readuntil(b"\r\n\r\n"))
                if not self.answers:
                    break
                writer.write(self.answers.pop(0))
                if self.hangs_up:
                    break
        writer.close()


@pytest.fixture
async def peer():
    peer = Peer()
    server = await asyncio.start_server(peer.serve, "127.0.0.1", 0)
    # By name, since a cookie jar ignores addresses.
    peer.url = f"http://localhost:{server.sockets[0].getsockname()[1]}/?key=hunter2"
    yield peer
    server.close()


class Lean(HttpClient):
    """Gives the lean client the general one's `fetch`."""

    def __init__(self):
        self.open = (lean := LeanClient()).open
        self.disconnect = lean.disconnect

    async def close(self):
        self.disconnect()


@pytest.fixture(params=[HttpClient, Lean])
async def http(peer, request):
    client = request.param()
    yield client
    await client.close()


async def failure(request):
    with pytest.raises(Unreachable) as caught:
        await request
    assert "hunter2" not in str(caught.value)
    return caught.value


async def test_redirect_is_not_followed(peer, http):
    peer.answers = [b"HTTP/1.1 307 Moved\r\nlocation: /elsewhere\r\n" + EMPTY, OK + EMPTY]
    assert (await http.fetch("POST", peer.url)).status == 307
    assert len(peer.requests) == 1


async def test_one_callers_cookie_never_reaches_the_next(peer, http):
    peer.answers = [OK + b"set-cookie: session=ana\r\n" + EMPTY, OK + EMPTY]
    await http.fetch("GET", peer.url)
    await http.fetch("GET", peer.url)
    assert b"cookie" not in peer.requests[1].lower()


@pytest.mark.parametrize(
    ("written", "sent"),
    [
        ("/tasks/a%3Acancel?sig=%2Fx%40", None),
        ("/%2E%2E/x", None),
        ("/a b/%20é", "/a%20b/%20%C3%A9"),
        ("/?key=50%off", "/?key=50%25off"),
        ('/a%3Ab?c={"d%25|', "/a%3Ab?c=%7B%22d%25%7C"),
        ("/a/../b%20c", "/b%20c"),
    ],
)
async def test_escapes_are_sent_as_they_were_written(peer, http, written, sent):
    peer.answers = [OK + EMPTY]
    await http.fetch("GET", peer.url.partition("/?")[0] + written)
    assert peer.requests[0].startswith(f"GET {sent or written} HTTP/1.1".encode())


async def test_a_long_header_is_read_and_an_endless_one_is_not(peer, http):
    peer.answers = [
        OK + b"set-cookie: %b\r\n" % (b"x" * size) + EMPTY for size in (20_000, 100_000)
    ]
    assert (await http.fetch("GET", peer.url)).status == 200
    assert (await failure(http.fetch("GET", peer.url))).sent


async def test_body_at_the_limit_is_read(peer, http):
    peer.answers = [OK + b"content-length: 3\r\n\r\nabc"]
    assert (await http.fetch("GET", peer.url, limit=3)).body == b"abc"


BOMB = gzip.compress(bytes(1 << 20))


@pytest.mark.parametrize(
    "rest",
    [
        b"content-length: 2001\r\n\r\n",
        b"transfer-encoding: chunked\r\n\r\n" + b"3\r\nabc\r\n" * 1000,
        b"content-encoding: gzip\r\ncontent-length: %d\r\n\r\n" % len(BOMB) + BOMB,
    ],
    ids=["declared", "unending", "compressed"],
)
async def test_body_past_the_limit_is_refused_and_its_connection_dropped(peer, http, rest):
    peer.answers = [OK + rest, OK + b"content-length: 4\r\n\r\nnext"]
    assert "more than 2000 bytes" in str(await failure(http.fetch("GET", peer.url, limit=2000)))
    assert (await http.fetch("GET", peer.url)).body == b"next"


@pytest.mark.parametrize("method", ["POST", "DELETE", "PUT"])
async def test_request_is_not_sent_again_when_a_kept_connection_breaks(peer, http, method):
    peer.answers = [OK + EMPTY]
    await http.fetch(method, peer.url)

    assert (await failure(http.fetch(method, peer.url))).sent
    assert len(peer.requests) == 2


@pytest.mark.parametrize("answer", [b"", b"hunter2\r\n\r\n", OK + b"content-length: 9\r\n\r\nab"])
async def test_silent_or_garbled_answer_may_have_been_sent(peer, http, answer):
    peer.answers = [answer]
    assert (await failure(http.fetch("POST", peer.url, timeout=0.1))).sent


async def test_refused_connection_was_not_sent(http):
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        assert not (
            await failure(http.fetch("POST", f"http://127.0.0.1:{bound.getsockname()[1]}/hunter2"))
        ).sent


async def test_header_cannot_smuggle_another(peer, http):
    assert not (await failure(http.fetch("POST", peer.url, headers={"a": "hunter2\r\nb: c"}))).sent
    assert peer.requests == []


def packed(encoding, body):
    return OK + b"content-encoding: %b\r\ncontent-length: %d\r\n\r\n" % (encoding, len(body)) + body


@pytest.mark.parametrize(
    "answer",
    [
        OK + b"\r\nabc",
        OK + b"transfer-encoding: identity\r\n\r\nabc",
        b"HTTP/1.0 200 OK\r\n\r\nabc",
        b"HTTP/1.1 200\ncontent-length: 3\n\nabc",
        b"HTTP/1.1 103 Early Hints\r\ncontent-length: 0\r\n\r\n" + OK + b"\r\nabc",
        OK + b"transfer-encoding: chunked\r\n\r\n1 \r\na\r\n2\r\nbc\r\n0\r\nx: y\r\n\r\n",
        packed(b"gzip", gzip.compress(b"a") + gzip.compress(b"bc")),
        packed(b"deflate", zlib.compress(b"abc")),
    ],
)
async def test_every_way_to_frame_a_body_is_read(peer, http, answer):
    peer.answers, peer.hangs_up = [answer], True
    assert (await http.fetch("POST", peer.url)).body == b"abc"


@pytest.mark.parametrize("size", [1 << 18, (1 << 18) + 1, 3 << 20])
async def test_a_large_body_is_read_whole_and_its_connection_kept(peer, http, size):
    body = bytes(size)
    plain = OK + b"content-length: %d\r\n\r\n" % size + body
    peer.answers = [plain, packed(b"gzip", gzip.compress(body)), plain]
    for _ in range(3):
        assert (await http.fetch("POST", peer.url, limit=size)).body == body
    assert peer.connections == 1


@pytest.mark.parametrize("is_lean", [True, False])
@pytest.mark.parametrize("events", [30_000, 50_000, 70_000, 100_000])
def test_a_slow_reader_gets_the_end_of_a_tls_response_whose_server_hangs_up(is_lean, events):
    authority, body = trustme.CA(), b"data: x\n\n" * events
    serving, trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").configure_cert(serving)
    authority.configure_trust(trusting)

    def answer_and_hang_up(listener):
        with serving.wrap_socket(listener.accept()[0], server_side=True) as connection:
            connection.recv(65536)
            connection.sendall(OK + b"content-type: text/event-stream\r\n")
            connection.sendall(b"content-length: %d\r\n\r\n%b" % (len(body), body))

    async def read_slowly(listener):
        general, read = HttpClient(), b""
        client = LeanClient(trusting) if is_lean else general.by_way_of(trusting, "")
        answering = asyncio.create_task(asyncio.to_thread(answer_and_hang_up, listener))
        url = f"https://127.0.0.1:{listener.getsockname()[1]}/"
        with await client.open("GET", url, {}) as response:
            async for chunk in response.chunks():
                read += chunk
                await asyncio.sleep(0.02)
        await asyncio.gather(answering, general.close())
        return read

    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert uvloop.run(read_slowly(listener)) == body


@pytest.mark.parametrize(
    "rest", [b"content-length: 9\r\n\r\nab", b"transfer-encoding: chunked\r\n\r\n2\r\nab\r\n"]
)
async def test_a_body_that_is_cut_short_is_no_answer(peer, http, rest):
    peer.answers, peer.hangs_up = [OK + rest], True
    assert (await failure(http.fetch("POST", peer.url))).sent


@pytest.mark.parametrize("extra", [OK + b"content-length: 3\r\n\r\nold", OK, b"H"])
async def test_a_second_answer_to_one_request_never_reaches_the_next(peer, extra):
    peer.answers, http = [OK + EMPTY + extra, OK + b"content-length: 3\r\n\r\nnew"], Lean()
    assert (await http.fetch("POST", peer.url)).body == b""
    assert (await http.fetch("POST", peer.url)).body == b"new"
    await http.close()


async def test_a_given_header_replaces_the_default_in_any_case(peer, http):
    peer.answers = [OK + EMPTY]
    await http.fetch("POST", peer.url, headers={"User-Agent": "mine", "Host": "inner"})
    head = peer.requests[0].lower()
    assert (head.count(b"user-agent:"), head.count(b"host:")) == (1, 1)
    assert b"mine" in head and b"inner" in head
