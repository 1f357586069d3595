"""The HTTP+SSE transport of 2024-11-05. One stream names the URL to post to, and brings all
replies.
"""

from collections.abc import AsyncIterator
from contextlib import suppress
from urllib.parse import urljoin

from pratique.core import strictjson
from pratique.core.exchange import Credential
from pratique.core.refusals import RefusalType
from pratique.core.strictjson import Object
from pratique.core.tasks import TaskSet
from pratique.mcp.upstream.demultiplexer import Demultiplexer, PendingRequest
from pratique.mcp.upstream.http import ConnectionHttp
from pratique.mcp.upstream.transport import (
    MAX_ERROR,
    Headers,
    HttpStatusError,
    require_success,
)
from pratique.net import sse
from pratique.net.egress import same_origin
from pratique.net.http import HttpResponse, TooLarge, Unreachable
from pratique.net.sse import ServerEvent, read_events
from pratique.normalize import messages
from pratique.workspace.context import UpstreamContext


class SseTransport:
    def __init__(self, context: UpstreamContext, credential: Credential) -> None:
        self._context = context
        self._credential = credential
        self._endpoint = ""
        self._stream: HttpResponse | None = None
        self._background = TaskSet()

    async def open(self, demultiplexer: Demultiplexer) -> None:
        self._http = ConnectionHttp(self._context, demultiplexer)
        self._stream = stream = await self._http.open(
            "GET", self._http.url, {**self._credential.headers, "accept": sse.MEDIA_TYPE}
        )
        await require_success(stream)
        if stream.media_type != sse.MEDIA_TYPE:
            raise HttpStatusError(405)
        events = read_events(stream.chunks(), self._context.limits.result_size)
        async for event in events:
            if event.name == b"endpoint":
                endpoint = event.data.decode(errors="replace").strip()
                self._endpoint = _same_origin(self._http.url, endpoint)
                self._background.start(self._read(events, demultiplexer))
                return
        raise HttpStatusError(405)

    async def send(
        self, message: Object, headers: Headers, call: PendingRequest | None = None
    ) -> None:
        sending = {**headers, "content-type": "application/json"}
        with await self._http.open(
            "POST", self._endpoint, sending, strictjson.dumps(message), call
        ) as response:
            await require_success(response)
            await response.read(MAX_ERROR)

    async def close(self, headers: Headers) -> None:
        await self._background.close()
        if self._stream:
            self._stream.release()

    async def _read(self, events: AsyncIterator[ServerEvent], demultiplexer: Demultiplexer) -> None:
        try:
            async for event in events:
                if event.name == b"message" and messages.MARK in event.data:
                    await demultiplexer.receive(event.data, None)
        except TooLarge as error:
            demultiplexer.fail(str(error), RefusalType.TOO_LARGE)
        except Unreachable:
            pass
        finally:
            demultiplexer.connection.end("its stream ended")


def _same_origin(url: str, endpoint: str) -> str:
    """Return the URL to post to. It must have the stream's origin, since it gets the credential."""
    with suppress(ValueError):
        target = urljoin(url, endpoint)
        if same_origin(target, url):
            return target

    raise Unreachable("it asks for messages to be posted to another origin", sent=False)
