"""A load generator that costs almost nothing, and checks every answer."""

import asyncio
import time
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import httptools
import msgspec

STATELESS = "2026-07-28"
TEXT = ("The quick brown fox jumps over the lazy dog. " * 23)[:1000]


@dataclass
class Target:
    """Where calls go. Each caller takes the next token."""

    url: str
    tool: str = "read"
    tokens: list = field(default_factory=list)
    revision: str = STATELESS
    arguments: dict = field(default_factory=lambda: {"text": TEXT, "path": "/srv/app/notes.txt"})

    @property
    def expected(self):
        return "x" * self.arguments.get("size", 0) or self.arguments["text"]


class Caller(asyncio.Protocol):
    def __init__(self, target, number):
        self.target = target
        self.headers = {
            "content-type": "application/json",
            "accept": "application/json, text/event-stream",
        }
        if target.tokens:
            self.headers["authorization"] = f"Bearer {target.tokens[number % len(target.tokens)]}"
        self.parser = httptools.HttpResponseParser(self)
        self.url = urlsplit(target.url)
        self.ids = 0
        self.body = []
        self.answer = None

    @classmethod
    async def connect(cls, target, number=0):
        caller = cls(target, number)
        await asyncio.get_running_loop().create_connection(
            lambda: caller, caller.url.hostname, caller.url.port
        )
        if target.revision != STATELESS:
            hello = {
                "protocolVersion": target.revision,
                "capabilities": {},
                "clientInfo": {"name": "l", "version": "1"},
            }
            await caller.request("initialize", hello)
            caller.headers["mcp-protocol-version"] = target.revision
            await caller.post({"jsonrpc": "2.0", "method": "notifications/initialized"}, {})
        return caller

    def connection_made(self, transport):
        self.transport = transport

    def connection_lost(self, error):
        if self.answer and not self.answer.done():
            self.answer.set_exception(ConnectionError("The connection broke"))

    def data_received(self, data):
        self.parser.feed_data(data)

    def on_header(self, name, value):
        if name.lower() == b"mcp-session-id":
            self.headers["mcp-session-id"] = value.decode()

    def on_body(self, chunk):
        self.body.append(chunk)

    def on_message_complete(self):
        body, self.body = b"".join(self.body), []
        if not self.answer.done():
            self.answer.set_result(body)

    def post(self, message, headers):
        body = msgspec.json.encode(message)
        lines = "".join(f"{name}: {value}\r\n" for name, value in (self.headers | headers).items())
        head = (
            f"POST {self.url.path} HTTP/1.1\r\nhost: {self.url.netloc}\r\n"
            f"{lines}content-length: {len(body)}\r\n\r\n"
        )
        self.answer = asyncio.get_running_loop().create_future()
        self.transport.write(head.encode() + body)
        return self.answer

    def begin(self, method, params):
        self.ids += 1
        headers = {}
        if self.target.revision == STATELESS:
            meta = {
                "io.modelcontextprotocol/protocolVersion": STATELESS,
                "io.modelcontextprotocol/clientCapabilities": {},
            }
            params = {**params, "_meta": meta}
            headers = {"mcp-protocol-version": STATELESS, "mcp-method": method}
            headers |= {"mcp-name": params["name"]} if "name" in params else {}
        return self.post(
            {"jsonrpc": "2.0", "id": self.ids, "method": method, "params": params}, headers
        )

    async def request(self, method, params):
        body = await self.begin(method, params)
        message = msgspec.json.decode(
            body if body.startswith(b"{") else body.rpartition(b"data:")[2]
        )
        assert message.get("id") == self.ids and "result" in message, body[:1000]
        return message["result"]

    async def call(self):
        result = await self.request(
            "tools/call", {"name": self.target.tool, "arguments": self.target.arguments}
        )
        assert result["content"][0]["text"] == self.target.expected, str(result)[:1000]

    async def keep_calling(self, seconds):
        """The latency of each call."""
        latencies = []
        until = time.perf_counter() + seconds
        while (began := time.perf_counter()) < until:
            await self.call()
            latencies.append(time.perf_counter() - began)
        return latencies


async def connected(target, count):
    """Each has made one call, so that its token and its view are known."""
    callers = [await Caller.connect(target, number) for number in range(count)]
    await asyncio.gather(*(caller.call() for caller in callers))
    return callers


def hang_up(callers):
    for caller in callers:
        caller.transport.abort()
