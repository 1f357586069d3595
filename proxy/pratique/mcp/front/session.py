"""The front of the session era, whatever the transport: one host's session."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable, Mapping

from msgspec import structs

from pratique.core import jsonrpc
from pratique.core.caller import Caller
from pratique.core.descriptors import LISTED
from pratique.core.exchange import Viewer
from pratique.core.jsonrpc import Id, Message, Notification, Request, Response, member, with_meta
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.core.tasks import Background
from pratique.mcp import methods, revisions
from pratique.mcp.front.dispatch import Arrival, Outlet, dispatch, make_operation, progress_token
from pratique.mcp.front.endpoint import Endpoint
from pratique.mcp.front.errors import RpcError, invalid_request, refusal_error
from pratique.mcp.front.feed import Feed
from pratique.mcp.front.peer import Peer, SessionHost
from pratique.mcp.front.reading import read
from pratique.mcp.front.subscriptions import MAX_SUBSCRIPTIONS, Subscription, too_many
from pratique.mcp.methods import invalid_params

INITIALIZE = "initialize"
MAX_RUNNING = 1024
MAX_BATCH = 100


class Session:
    def __init__(self, endpoint: Endpoint, caller: Caller, params: Object, closing: asyncio.Event) -> None:
        """From the params of `initialize`, which `handle` must then be given. Raises `RpcError`."""
        declared = endpoint.declarable(member(params, "capabilities"))
        info = member(params, "clientInfo") or None
        self.endpoint = endpoint
        self.viewer = Viewer(caller, _negotiate(endpoint, params), declared, info, secrets.token_hex(16))
        self.used_at = time.monotonic()
        self._closing = closing
        self._peer = Peer(self.viewer)
        self._feed: Feed | None = None
        self._has_listened = False
        self._is_introduced = False
        self._renewed = asyncio.Event()
        self._running: dict[Id, asyncio.Task[Object]] = {}
        self._subscriptions: dict[str, asyncio.Task[None]] = {}
        self._background = Background()

    @property
    def is_busy(self) -> bool:
        return bool(self._running or self._feed)

    async def handle(
        self, message: Message, caller: Caller, outlet: Outlet, headers: Mapping[str, str] | None = None
    ) -> Object | None:
        """The response, if there is one. A request goes on if this is cancelled: only its host can cancel it."""
        self._renew(caller)
        if isinstance(message, Response):
            self._peer.answered(message)
            return None
        if isinstance(message, Notification):
            self._notified(message)
            return None
        if message.id in self._running or len(self._running) >= MAX_RUNNING:
            refusal = invalid_request(f"its id is in use, or {MAX_RUNNING} others are running")
            return jsonrpc.error(message.id, refusal_error(refusal))
        arrival = Arrival(self.endpoint, self.viewer, message, headers or {}, outlet.is_connected)
        task = self._background.start(self._respond(arrival, outlet))
        self._running[message.id] = task
        task.add_done_callback(lambda _: self._running.pop(message.id))
        await asyncio.wait([task])
        return None if task.cancelled() else task.result()

    async def handle_batch(
        self, values: list[object], caller: Caller, outlet: Outlet, headers: Mapping[str, str] | None = None
    ) -> list[Object]:
        """Each member passes the gate by itself. Raises a refusal, before any of them has, if one is malformed."""
        if self.viewer.revision != revisions.BATCHING:
            raise invalid_request(f"only revision {revisions.BATCHING} has batches")
        if not 0 < len(values) <= MAX_BATCH:
            raise invalid_request(f"a batch has 1 to {MAX_BATCH} members")
        responses = await asyncio.gather(
            *[self.handle(one, caller, outlet, headers) for one in list(map(read, values))]
        )
        return [response for response in responses if response]

    async def listen(self, caller: Caller, outlet: Outlet, begin: Callable[[], Awaitable[None]]) -> None:
        """Make `outlet` the session's own stream, in place of any other."""
        self._renew(caller)
        if self._feed:
            self._feed.stop()
        feed = self._feed = Feed(self.endpoint, self.viewer, SessionHost(self._peer, None, None))
        for kind in LISTED if self._has_listened else ():
            feed.changed(kind)
        self._has_listened = True
        self._peer.stream = outlet
        try:
            await feed.run(begin, self._closing)
        finally:
            self.used_at = time.monotonic()
            if self._feed is feed:
                self._feed = self._peer.stream = None

    async def close(self) -> None:
        if self._feed:
            self._feed.stop()
        await self._background.close()
        await self._peer.close()
        self.endpoint.leave(self.viewer.session or "")

    def _renew(self, caller: Caller) -> None:
        self.used_at = time.monotonic()
        if caller is not self.viewer.caller:
            self.viewer = structs.replace(self.viewer, caller=caller)
            self._renewed.set()

    async def _valid_viewer(self) -> Viewer:
        while (self.viewer.caller.expires_at or float("inf")) <= time.time():
            self._renewed.clear()
            await self._renewed.wait()
        return self.viewer

    def _notified(self, message: Notification) -> None:
        """Any other notification is dropped."""
        request_id = message.params.get("requestId")
        if message.method == methods.CANCELLED and jsonrpc.is_id(request_id) and request_id in self._running:
            self._running[request_id].cancel()
        elif message.method == methods.ROOTS_CHANGED.method.name and len(self._background) < MAX_RUNNING:
            for name in self.endpoint.members():
                self._background.start(self._tell_of_roots(name))

    async def _tell_of_roots(self, name: str) -> None:
        row = methods.ROOTS_CHANGED
        operation = make_operation(Arrival(self.endpoint, self.viewer, Request(0, row.method.name, {})), row)
        try:
            await self.endpoint.run_at(name, operation, SessionHost(self._peer, None, None))
        except Refusal:
            return  # It is in the evidence, and a notification has no answer.

    async def _respond(self, arrival: Arrival, outlet: Outlet) -> Object:
        request = arrival.request
        try:
            return jsonrpc.result(request.id, await self._answer(arrival, outlet))
        except Refusal as refusal:
            if refusal.operation_id is None:
                refusal = await self.endpoint.turn_away(request.method, arrival.viewer, refusal)
            return jsonrpc.error(request.id, refusal_error(refusal))
        except RpcError as error:
            return jsonrpc.error(request.id, error.body)

    async def _answer(self, arrival: Arrival, outlet: Outlet) -> Object:
        request = arrival.request
        match request.method:
            case "initialize":
                return await self._introduce()
            case "ping":
                return {}
            case "logging/setLevel":
                if request.params.get("level") not in revisions.LOG_LEVELS:
                    raise invalid_params("the log level is not one that MCP has")
                self._peer.level = request.params["level"]
                return {}
            case "resources/subscribe":
                return await self._subscribe(arrival)
            case "resources/unsubscribe":
                if holding := self._subscriptions.pop(methods.text(request.params, "uri"), None):
                    holding.cancel()
                return {}
        if self._peer.level and isinstance(request.params.get("_meta", {}), dict):
            params = with_meta(request.params, {revisions.LOG_LEVEL: self._peer.level})
            arrival = structs.replace(arrival, request=structs.replace(request, params=params))
        return await dispatch(arrival, SessionHost(self._peer, outlet, progress_token(request.params)))

    async def _introduce(self) -> Object:
        if self._is_introduced:
            raise invalid_request("the session has been initialized already")
        self._is_introduced = True
        introduction = await self.endpoint.introduce(self.viewer)
        return {"protocolVersion": self.viewer.revision, **introduction.fields, "serverInfo": introduction.server}

    async def _subscribe(self, arrival: Arrival) -> Object:
        uri = methods.text(arrival.request.params, "uri")
        if earlier := self._subscriptions.pop(uri, None):
            earlier.cancel()
        self._subscriptions = {held: task for held, task in self._subscriptions.items() if not task.done()}
        if len(self._subscriptions) >= MAX_SUBSCRIPTIONS:
            raise too_many()
        subscription = Subscription(arrival, methods.SUBSCRIBE, SessionHost(self._peer, None, None))
        self._subscriptions[uri] = self._background.start(subscription.hold(self._valid_viewer))
        if error := await subscription.begun():
            raise RpcError(error)
        return {}


def _negotiate(endpoint: Endpoint, params: Object) -> str:
    allowed = endpoint.host_revisions
    ours = [revision for revision in allowed if revision in revisions.SESSION]
    requested = params.get("protocolVersion")
    if not isinstance(requested, str):
        raise RpcError(refusal_error(invalid_params('"protocolVersion" must be a string')))
    if not ours:
        details = {"supported": allowed, "requested": requested}
        refusal = Refusal(RefusalType.UNSUPPORTED, "This protocol version is not served.", details=details)
        raise RpcError(refusal_error(refusal, jsonrpc.INVALID_PARAMS))
    return requested if requested in ours else ours[0]
