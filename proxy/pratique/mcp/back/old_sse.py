"""HTTP+SSE, the transport of 2024-11-05: one stream brings everything, and names the URL to post to."""

from collections.abc import AsyncIterator
from urllib.parse import urljoin

from pratique.core import strictjson
from pratique.core.exchange import Credential
from pratique.core.strictjson import Object
from pratique.core.tasks import Background
from pratique.mcp.back.calls import Call
from pratique.mcp.back.streamable import STREAM
from pratique.mcp.back.wire import MAX_ERROR, Headers, Inbox, Rejected, require_success
from pratique.net.egress import same_origin
from pratique.net.http import Response, TooLarge, Unreachable
from pratique.net.sse import ServerEvent, read_events
from pratique.workspace.site import Site


class OldSseWire:
    def __init__(self, site: Site, credential: Credential) -> None:
        self._site = site
        self._credential = credential
        self._endpoint = ""
        self._stream: Response | None = None
        self._background = Background()

    async def open(self, inbox: Inbox) -> None:
        url = self._site.expand(self._site.upstream.url or "")
        self._stream = stream = await self._site.http.open("GET", url, {**self._credential.headers, "accept": STREAM})
        await require_success(stream)
        if stream.media_type != STREAM:
            raise Rejected(405)
        events = read_events(stream.chunks(), self._site.limits.result_size)
        async for event in events:
            if event.name == b"endpoint":
                self._endpoint = _same_origin(url, event.data.decode(errors="replace").strip())
                self._background.start(self._read(events, inbox))
                return
        raise Rejected(405)

    async def send(self, message: Object, headers: Headers, call: Call | None = None) -> None:
        sending = {**headers, "content-type": "application/json"}
        with await self._site.http.open("POST", self._endpoint, sending, strictjson.dumps(message)) as response:
            await require_success(response)
            await response.read(MAX_ERROR)

    async def close(self, headers: Headers) -> None:
        await self._background.close()
        if self._stream:
            self._stream.release()

    async def _read(self, events: AsyncIterator[ServerEvent], inbox: Inbox) -> None:
        try:
            async for event in events:
                if event.data and event.name == b"message":
                    await inbox.receive(event.data, None)
        except TooLarge as error:
            inbox.overflow(error)
        except Unreachable:
            pass
        finally:
            inbox.end("its stream ended")


def _same_origin(url: str, endpoint: str) -> str:
    """The credential goes with every POST, so the upstream may not send them elsewhere."""
    try:
        target = urljoin(url, endpoint)
        if same_origin(target, url):
            return target
    except ValueError:
        pass
    raise Unreachable("it asks for messages to be posted to another origin", sent=False)
