"""The three ways in which a host's bytes reach a server, and what comes back."""

import asyncio
import contextlib
import re
from dataclasses import dataclass, field

import aiohttp
from yarl import URL

from fixtures.upstream.wire import decode, encode

UNCLAIMED = object()


@dataclass
class Reply:
    body: object = None
    """The JSON-RPC response or problem document, or None if there was no JSON."""
    raw: bytes = field(default=b"", repr=False)
    status: int | None = None
    """None on stdio."""
    headers: dict = field(default_factory=dict, repr=False)

    @property
    def result(self):
        assert isinstance(self.body, dict) and "result" in self.body, (
            f"No result: {self.status} {self.raw[:2000]}"
        )
        return self.body["result"]

    @property
    def error(self):
        """The JSON-RPC error, or None."""
        return self.body.get("error") if isinstance(self.body, dict) else None

    @property
    def text(self):
        """The text of a tool's result, or of any error."""
        if self.error:
            return self.error["message"]
        if self.is_problem:
            return self.body.get("detail", "")
        return "".join(part.get("text", "") for part in self.result["content"])

    @property
    def is_problem(self):
        return self.headers.get("content-type", "").startswith("application/problem+json")

    @property
    def refusal_details(self):
        """The proxy's refusal object, in whichever of its three places it is, or None."""
        if self.is_problem:
            return self.body
        if self.error:
            data = self.error.get("data")
            return data if isinstance(data, dict) and "may_have_been_sent" in data else None
        return self.result.get("_meta", {}).get("pratique/refusal")

    @property
    def refusal(self):
        """The refusal's type, such as "denied", or None."""
        details = self.refusal_details
        return details and re.split("[/:#]", details["type"])[-1]


def _parse(data):
    try:
        return decode(data)
    except ValueError:
        return None


def _is_response(message):
    return not (isinstance(message, dict) and "method" in message)


async def _events(response):
    name, data, pending = "message", [], bytearray()
    async for chunk in response.content.iter_any():
        pending += chunk
        if b"\n" not in chunk:
            continue
        *lines, pending = pending.split(b"\n")
        for line in lines:
            key, _, value = bytes(line).removesuffix(b"\r").partition(b":")
            if key == b"data":
                data.append(value.removeprefix(b" "))
            elif key == b"event":
                name = value.strip().decode()
            elif not key and not line.startswith(b":"):
                if any(data):
                    yield name, b"\n".join(data)
                name, data = "message", []


def _client():
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout(total=None)
    )


class HttpWire:
    """Streamable HTTP. `receive` is given every request and notification from the server."""

    def __init__(self, url):
        self.url = url

    async def open(self, receive):
        self._receive = receive
        self._client = _client()

    async def close(self):
        await self._client.close()

    async def send(self, data, headers, *, verb="POST", opened=None, wait=True):
        """Cancelling it hangs up.

        `opened` is a future for the reply as it stands when its headers have come.
        """
        async with self._client.request(
            verb, self.url, data=data, headers=headers, allow_redirects=False
        ) as response:
            reply = Reply(
                status=response.status, headers={k.lower(): v for k, v in response.headers.items()}
            )
            if response.content_type != "text/event-stream":
                reply.raw = await response.read()
                reply.body = _parse(reply.raw)
                return reply
            if opened is not None:
                opened.set_result(reply)
            async for _, raw in _events(response):
                message = _parse(raw)
                if _is_response(message):
                    reply.body, reply.raw = message, raw
                else:
                    self._receive(message)
            return reply


class _SharedWire:
    """Everything comes back on one stream, so responses are matched by id."""

    async def open(self, receive):
        self._receive = receive
        self._waiting = {}
        self.stray = []
        """Whatever came that nobody was waiting for."""
        self._reader = asyncio.create_task(self._read_all(await self._connect()))

    async def send(self, data, headers, *, wait=True):
        """Bytes with no readable id take the next response that no other request claims."""
        if not wait:
            await self._write(data, headers)
            return Reply()
        message = _parse(data)
        key = encode(message["id"]) if isinstance(message, dict) and "id" in message else UNCLAIMED
        answered = self._waiting[key] = asyncio.get_running_loop().create_future()
        try:
            if self._reader.done():
                raise ConnectionError("The server has closed the connection")
            await self._write(data, headers)
            return await answered
        finally:
            self._waiting.pop(key, None)

    async def _read_all(self, messages):
        try:
            async for raw in messages:
                self._take(_parse(raw), raw)
        finally:
            for answered in self._waiting.values():
                if not answered.done():
                    answered.set_exception(
                        ConnectionError("The server closed the connection before it answered")
                    )

    def _take(self, message, raw):
        if not _is_response(message):
            self._receive(message)
            return
        id = message.get("id") if isinstance(message, dict) else None
        answered = self._waiting.pop(encode(id), None)
        if answered is None and id is None and message is not None and len(self._waiting) == 1:
            answered = self._waiting.popitem()[1]
        answered = answered or self._waiting.pop(UNCLAIMED, None)
        if answered is None or answered.done():
            self.stray.append(raw)
        else:
            answered.set_result(Reply(message, raw))


class StdioWire(_SharedWire):
    def __init__(self, command, **options):
        """`options` are those of a subprocess, such as `cwd` and `env`."""
        self._command = command
        self._options = options
        self.stderr = ""

    async def _connect(self):
        pipe = asyncio.subprocess.PIPE
        self.process = await asyncio.create_subprocess_exec(
            *self._command, stdin=pipe, stdout=pipe, stderr=pipe, limit=1 << 28, **self._options
        )
        self._draining = asyncio.create_task(self._drain())
        return self._lines()

    async def _lines(self):
        async for line in self.process.stdout:
            yield line.removesuffix(b"\n")

    async def _drain(self):
        while data := await self.process.stderr.read(1 << 16):
            self.stderr += data.decode(errors="replace")

    async def _write(self, data, headers):
        self.process.stdin.write(data + b"\n")
        await self.process.stdin.drain()

    async def close(self):
        """Close stdin. A server that does not exit then is killed, and fails the test."""
        self.process.stdin.close()
        try:
            await asyncio.wait_for(self.process.wait(), 20)
            await asyncio.wait([self._reader, self._draining], timeout=1)
        except TimeoutError:
            self.process.kill()
            raise AssertionError(
                f"It did not exit at the end of its input:\n{self.stderr}"
            ) from None
        finally:
            self._reader.cancel()
            self._draining.cancel()
            print(self.stderr, end="")  # Shown if the test fails.


class SseWire(_SharedWire):
    """HTTP+SSE, of 2024-11-05."""

    def __init__(self, url):
        self.url = url

    async def _connect(self):
        self._client = _client()
        self._stream = await self._client.get(self.url, headers={"accept": "text/event-stream"})
        events = _events(self._stream)
        _, endpoint = await anext(events)
        self._endpoint = URL(self.url).join(URL(endpoint.decode()))
        return (raw async for _, raw in events)

    async def _write(self, data, headers):
        async with self._client.post(self._endpoint, data=data, headers=headers) as response:
            response.raise_for_status()

    async def close(self):
        self._reader.cancel()
        with contextlib.suppress(asyncio.CancelledError, aiohttp.ClientError):
            await self._reader
        self._stream.close()
        await self._client.close()
