"""Serves one host's session, over any transport."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress

from msgspec import structs

from pratique.core import jsonrpc
from pratique.core.caller import Caller
from pratique.core.descriptors import LISTED
from pratique.core.exchange import ClientContext
from pratique.core.jsonrpc import Id, Message, Notification, Request, Response, member, with_meta
from pratique.core.refusals import Refusal, invalid_request
from pratique.core.strictjson import Object
from pratique.core.tasks import TaskSet
from pratique.mcp import methods, revisions
from pratique.mcp.downstream.dispatch import (
    HostRequest,
    Outlet,
    dispatch,
    make_operation,
    progress_token,
)
from pratique.mcp.downstream.endpoint import Endpoint
from pratique.mcp.downstream.errors import (
    RpcError,
    refusal_error,
    unserved_version,
)
from pratique.mcp.downstream.feed import Feed
from pratique.mcp.downstream.peer import Peer, SessionHost
from pratique.mcp.downstream.reading import read
from pratique.mcp.downstream.subscriptions import MAX_SUBSCRIPTIONS, Subscription, too_many
from pratique.mcp.methods import invalid_params

INITIALIZE = "initialize"
MAX_RUNNING = 1024
MAX_BATCH = 100


class Session:
    def __init__(
        self, endpoint: Endpoint, caller: Caller, params: Object, closing: asyncio.Event
    ) -> None:
        """`params` are those of `initialize`. `handle` must then be given that request."""
        declared = member(params, "capabilities")
        info = member(params, "clientInfo") or None
        self.endpoint = endpoint
        self.client = endpoint.client(
            caller, _negotiate(endpoint, params), declared, info, secrets.token_hex(16)
        )
        self.used_at = time.monotonic()
        self._closing = closing
        self._peer = Peer(self.client)
        self._feed: Feed | None = None
        self._has_listened = False
        self._is_introduced = False
        self._renewed = asyncio.Event()
        self._running: dict[Id, asyncio.Task[Object]] = {}
        self._subscriptions: dict[str, asyncio.Task[None]] = {}
        self._background = TaskSet()

    @property
    def is_busy(self) -> bool:
        return bool(self._running or self._feed)

    def resume(self) -> None:
        """Take the place of a session that another process began. Its lists may have changed."""
        self._is_introduced = self._has_listened = True

    async def handle(
        self,
        message: Message,
        caller: Caller,
        outlet: Outlet,
        headers: Mapping[str, str] | None = None,
    ) -> Object | None:
        """Handle one message, and return its response if it has one.

        A request goes on if this is cancelled, because only its host may cancel it.
        """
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
        incoming = HostRequest(
            self.endpoint, self.client, message, headers or {}, outlet.is_connected
        )
        task = self._background.start(self._respond(incoming, outlet))
        self._running[message.id] = task
        task.add_done_callback(lambda _: self._running.pop(message.id))
        await asyncio.wait([task])
        return None if task.cancelled() else task.result()

    async def handle_batch(
        self,
        values: list[object],
        caller: Caller,
        outlet: Outlet,
        headers: Mapping[str, str] | None = None,
    ) -> list[Object]:
        """Handle each member of a batch by itself.

        If one is malformed, this raises a refusal before any is handled.
        """
        if self.client.revision != revisions.BATCHING:
            raise invalid_request(f"only revision {revisions.BATCHING} has batches")
        if not 0 < len(values) <= MAX_BATCH:
            raise invalid_request(f"a batch has 1 to {MAX_BATCH} members")
        responses = await asyncio.gather(
            *[self.handle(one, caller, outlet, headers) for one in list(map(read, values))]
        )
        return [response for response in responses if response]

    async def listen(
        self, caller: Caller, outlet: Outlet, begin: Callable[[], Awaitable[None]]
    ) -> None:
        """Make `outlet` the session's own stream, in place of any other."""
        self._renew(caller)
        if self._feed:
            self._feed.stop()
        feed = self._feed = Feed(self.endpoint, self.client, SessionHost(self._peer, None, None))
        for kind in LISTED if self._has_listened else ():
            feed.changed(kind)
        self._has_listened = True
        self._peer.stream = outlet
        try:
            await feed.run(begin, self._closing)
        finally:
            self.used_at = time.monotonic()
            if self._feed is feed:
                self._feed = None

    async def close(self) -> None:
        if self._feed:
            self._feed.stop()
        await self._background.close()
        await self._peer.close()
        self.endpoint.gateway.end_session(self.client.caller, self.client.session or "")

    def _renew(self, caller: Caller) -> None:
        self.used_at = time.monotonic()
        if caller is not self.client.caller:
            self.client = structs.replace(self.client, caller=caller)
            self._renewed.set()

    async def _valid_client(self) -> ClientContext:
        while (self.client.caller.expires_at or float("inf")) <= time.time():
            self._renewed.clear()
            await self._renewed.wait()
        return self.client

    def _notified(self, message: Notification) -> None:
        """Act on a cancellation or a change of roots. Any other notification is dropped."""
        request_id = message.params.get("requestId")
        if (
            message.method == methods.CANCELLED
            and jsonrpc.is_id(request_id)
            and request_id in self._running
        ):
            self._running[request_id].cancel()
        elif (
            message.method == methods.ROOTS_CHANGED.method.name
            and len(self._background) < MAX_RUNNING
        ):
            for name in self.endpoint.in_use():
                self._background.start(self._tell_of_roots(name))

    async def _tell_of_roots(self, name: str) -> None:
        row = methods.ROOTS_CHANGED
        operation = make_operation(
            HostRequest(self.endpoint, self.client, Request(0, row.method.name, {})), row
        )
        # A refusal is in the evidence, and a notification has no answer.
        with suppress(Refusal):
            await self.endpoint.run(operation, SessionHost(self._peer, None, None), name)

    async def _respond(self, incoming: HostRequest, outlet: Outlet) -> Object:
        try:
            return jsonrpc.result(incoming.request.id, await self._answer(incoming, outlet))
        except (Refusal, RpcError) as failure:
            return await incoming.error_response(failure)

    async def _answer(self, incoming: HostRequest, outlet: Outlet) -> Object:
        request = incoming.request
        match request.method:
            case "initialize":
                return await self._introduce(request.params.get("protocolVersion"))
            case "ping":
                return {}
            case "logging/setLevel":
                if request.params.get("level") not in revisions.LOG_LEVELS:
                    raise invalid_params("the log level is not one that MCP has")
                self._peer.level = request.params["level"]
                return {}
            case "resources/subscribe":
                return await self._subscribe(incoming)
            case "resources/unsubscribe":
                if holding := self._subscriptions.pop(methods.text(request.params, "uri"), None):
                    holding.cancel()
                return {}
        if self._peer.level and isinstance(request.params.get("_meta", {}), dict):
            params = with_meta(request.params, {revisions.LOG_LEVEL: self._peer.level})
            incoming = structs.replace(incoming, request=structs.replace(request, params=params))
        return await dispatch(
            incoming, SessionHost(self._peer, outlet, progress_token(request.params))
        )

    async def _introduce(self, requested: object) -> Object:
        if self._is_introduced:
            raise invalid_request("the session has been initialized already")
        self._is_introduced, allowed = True, self.endpoint.host_revisions
        if not isinstance(requested, str):
            raise RpcError(refusal_error(invalid_params('"protocolVersion" must be a string')))
        if self.client.revision not in allowed:
            raise RpcError(
                refusal_error(unserved_version(requested, allowed), jsonrpc.INVALID_PARAMS)
            )
        introduction = await self.endpoint.introduce(self.client)
        return {
            "protocolVersion": self.client.revision,
            **introduction.fields,
            "serverInfo": introduction.server,
        }

    async def _subscribe(self, incoming: HostRequest) -> Object:
        uri = methods.text(incoming.request.params, "uri")
        if earlier := self._subscriptions.pop(uri, None):
            earlier.cancel()
        self._subscriptions = {
            held: task for held, task in self._subscriptions.items() if not task.done()
        }
        if len(self._subscriptions) >= MAX_SUBSCRIPTIONS:
            raise too_many()
        subscription = Subscription(
            incoming, methods.SUBSCRIBE, SessionHost(self._peer, None, None)
        )
        self._subscriptions[uri] = self._background.start(subscription.hold(self._valid_client))
        if error := await subscription.begun():
            raise RpcError(error)
        return {}


def _negotiate(endpoint: Endpoint, params: Object) -> str:
    """Return the requested revision if it is served, or else the newest that has sessions."""
    ours = [each for each in endpoint.host_revisions if each in revisions.SESSION]
    requested = params.get("protocolVersion")
    return str(requested) if requested in ours else (ours or revisions.SESSION)[0]
