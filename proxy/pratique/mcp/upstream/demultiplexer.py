"""Gives each message from an upstream to the host that it belongs to.

A message with no clear owner is dropped, because it could hold another caller's data.
"""

import asyncio
import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress
from enum import Enum, auto
from functools import partial
from typing import TYPE_CHECKING, Any

from pratique.core import jsonrpc, strictjson
from pratique.core.exchange import ClientContext, Event, Host, Operation, OwnedId, Unknown
from pratique.core.jsonrpc import Notification, Request, Response, member, without, without_meta
from pratique.core.masking import scrub
from pratique.core.refusals import RefusalType
from pratique.core.strictjson import Object
from pratique.core.tasks import give_way, one_pass
from pratique.mcp import methods
from pratique.mcp.revisions import LOG_LEVEL, PROGRESS_TOKEN, SUBSCRIPTION
from pratique.mcp.upstream.answers import questions_in
from pratique.normalize import messages

if TYPE_CHECKING:
    from pratique.mcp.upstream.connection import Connection

SLOW_HOST_TIMEOUT = 1.0
"""Seconds for which one slow host may hold up a connection that other callers share."""
LISTENER_TIMEOUT = 30.0
"""Seconds for which a question outside any call waits for the session's host to open a stream."""
FRAGMENT_GRACE = 1.0
"""Seconds for which a request waits after a broken response, which may be a log's cut copy."""
_NOT_JSON_RPC = "it sent a message that is not valid JSON-RPC"


class Scope(Enum):
    """Says whom one connection serves: one host session, one caller, or all callers."""

    SESSION = auto()
    CALLER = auto()
    EVERYONE = auto()


class Recipient:
    """A host that receives events from a connection, which other hosts may share.

    A slow host holds up the connection, but only until that host leaves.
    """

    def __init__(self, host: Host | None, client: ClientContext | None = None) -> None:
        self.host = host
        self.client = client
        self.asking = 0
        """How many of the upstream's questions the host has yet to answer."""
        self._notifying: asyncio.Task[None] | None = None

    async def notify(self, event: Event, timeout: float | None) -> None:
        """Give the host an event, and wait up to `timeout` seconds for it to be taken.

        A host that takes longer misses further events until it has caught up.
        """
        while self._notifying and not self._notifying.done():
            if timeout is not None:
                return
            await asyncio.wait([self._notifying])
        if self.host is not None:
            self._notifying = asyncio.create_task(self._notify(self.host, event))
            await asyncio.wait([self._notifying], timeout=timeout)

    def leave(self) -> None:
        self.host = None
        if self._notifying:
            self._notifying.cancel()

    async def _notify(self, host: Host, event: Event) -> None:
        await host.notify(event)


class PendingRequest(Recipient):
    """A request that awaits its response. Its id is also its progress token and subscription id."""

    def __init__(self, id: int, host: Host | None, operation: Operation | None) -> None:
        super().__init__(host, operation.client if operation else None)
        self.id = id
        self.wants_logs = bool(
            operation
            and (operation.client.session or LOG_LEVEL in member(operation.params, "_meta"))
        )
        self.lasting = False
        self._outcome: asyncio.Future[Response | Exception] = (
            asyncio.get_running_loop().create_future()
        )

    @property
    def is_settled(self) -> bool:
        return self._outcome.done()

    def settle(self, outcome: Response | Exception) -> None:
        if not self._outcome.done():
            self._outcome.set_result(outcome)

    async def response(self) -> Response:
        outcome = await self._outcome
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    async def _notify(self, host: Host, event: Event) -> None:
        try:
            await host.notify(event)
        except Exception as failure:
            self.settle(failure)


class Demultiplexer:
    """Tracks the open requests of one connection, and routes what its transport receives."""

    def __init__(
        self, connection: "Connection", scope: Scope, listeners: Callable[[], list[Recipient]]
    ) -> None:
        self.connection = connection
        self.scope = scope
        self._listeners = listeners
        self._timeout = SLOW_HOST_TIMEOUT if scope is Scope.EVERYONE else None
        self._ids = itertools.count(1)
        self._calls: dict[int, PendingRequest] = {}
        self.subscribers: dict[Recipient, str] = {}

    def open(self, host: Host | None, operation: Operation | None) -> PendingRequest:
        call = PendingRequest(next(self._ids), host, operation)
        self._calls[call.id] = call
        return call

    def close(self, call: PendingRequest) -> None:
        del self._calls[call.id]
        call.leave()

    def fail(self, cause: str, refusal: RefusalType, call: PendingRequest | None = None) -> None:
        """Fail one open request, or all of them if it is not known which one is concerned."""
        for each in [call] if call else self._calls.values():
            each.settle(Unknown(cause, refusal))

    async def receive(
        self,
        data: bytes,
        call: PendingRequest | None,
        read: Callable[[bytes], list[Any]] = messages.in_body,
    ) -> None:
        """Route the messages that `read` finds. `call` is the request whose stream had them."""
        try:
            values = await one_pass(len(data), partial(read, data))
        except strictjson.TooManyValues as error:
            head = strictjson.head_of(data)
            lost = call or (None if "method" in head else self._call(head.get("id"), None))
            self.fail(f"it sent {error}", RefusalType.TOO_LARGE, lost)
            return
        except ValueError:
            self._unreadable(data, call)
            return
        await give_way(len(data))
        for value in values:
            try:
                message = jsonrpc.read(value)
            except jsonrpc.InvalidMessage:
                self._invalid(member(value), call)
                continue
            if isinstance(message, Response):
                # An error without an id can only be about the request whose stream carried it.
                if answered := call if message.id is None else self._call(message.id, call):
                    answered.settle(message)
            elif isinstance(message, Request):
                self.connection.on_request(message, call)
            else:
                await self._notified(message, call)

    async def whom_to_ask(self, call: PendingRequest | None) -> Recipient | None:
        """Return the host that should answer a server's request, or None if that is unclear.

        Such a request does not say which call it belongs to, unless it came on that call's stream.
        """
        if call is not None and call.host is not None:
            return call
        if self.scope is not Scope.SESSION:
            calls = self._candidates()
            free = [each for each in calls if not each.asking] or calls
            return free[0] if len(free) == 1 and call is None else None
        with suppress(TimeoutError):
            async with asyncio.timeout(LISTENER_TIMEOUT):
                while not (recipients := [*self._candidates(), *self._listeners()]):  # noqa: ASYNC110
                    await asyncio.sleep(0.05)
                return recipients[0]
        return None

    def _call(self, id: Any, stream: PendingRequest | None) -> PendingRequest | None:
        found = self._calls.get(messages.own_id(id) or 0)
        return found if stream is None or found is stream else None

    def _candidates(self) -> list[PendingRequest]:
        """Return the calls that a message without a request id may be about, oldest first."""
        calls = [
            call for call in self._calls.values() if call.host is not None and not call.lasting
        ]
        return [] if self.scope is Scope.EVERYONE and len(calls) > 1 else calls

    def _unreadable(self, data: bytes, call: PendingRequest | None) -> None:
        """Fail the request whose answer is not JSON, or all if it can't be identified."""
        id = messages.id_in_fragment(data)
        if call or (id is None and data.startswith(b"{")):
            self.fail(_NOT_JSON_RPC, RefusalType.INVALID_RESULT, call)
        elif broken := self._call(id, None):
            failure = Unknown(_NOT_JSON_RPC, RefusalType.INVALID_RESULT)
            asyncio.get_running_loop().call_later(FRAGMENT_GRACE, broken.settle, failure)

    def _invalid(self, value: Object, call: PendingRequest | None) -> None:
        """Fail the request that an invalid response is for. Anything else invalid is dropped."""
        is_response = "method" not in value or "result" in value or "error" in value
        if is_response and (lost := call or self._call(value.get("id"), None)):
            self.fail(_NOT_JSON_RPC, RefusalType.INVALID_RESULT, lost)

    async def _notified(self, message: Notification, call: PendingRequest | None) -> None:
        method, params = message.method, message.params
        if method == methods.CANCELLED:
            self.connection.on_cancelled(params.get("requestId"))
            ended = self._call(params.get("requestId"), call)
            if ended and ended.lasting:
                ended.settle(Response(ended.id, {}))
        for listing in methods.LISTINGS.values():
            if method == listing.notification:
                self.connection.changed(listing.kind)
        if recipients := self._recipients(method, params, call):
            with suppress(Unknown):
                event = _event(method, scrub(params, self.connection.secrets))
                for recipient in recipients:
                    await recipient.notify(event, self._timeout)

    def _recipients(
        self, method: str, params: Object, call: PendingRequest | None
    ) -> list[Recipient]:
        """Return the hosts that get a notification. One of an unknown kind goes to none."""
        found: Sequence[Recipient | None] = []
        own_session = self._listeners() if self.scope is Scope.SESSION else []
        subscription = self._call(member(params, "_meta").get(SUBSCRIPTION), call)
        if method == methods.PROGRESS:
            found = [self._call(params.get(PROGRESS_TOKEN), call)]
        elif method == methods.LOG:
            calls = [call] if call and call.host else self._candidates()
            found = [*(each for each in calls if each.wants_logs), *own_session][:1]
        elif subscription and method in (
            methods.ACKNOWLEDGED,
            methods.UPDATED,
            methods.TASK_CHANGED,
        ):
            found = [subscription]
        elif method == methods.UPDATED:
            found = [
                each for each, uri in self.subscribers.items() if _is_within(params.get("uri"), uri)
            ]
        elif method in (methods.ELICITED, methods.TASK_STATUS):
            found = [call] if call and call.host else [*own_session[:1]]
        return [recipient for recipient in found if recipient]


def _event(method: str, params: Object) -> Event:
    params = without_meta(params, SUBSCRIPTION)
    if method == methods.PROGRESS:
        return Event(method, without(params, PROGRESS_TOKEN))
    if method in (methods.TASK_STATUS, methods.TASK_CHANGED):
        return Event(
            method,
            params,
            OwnedId("task", str(params.get("taskId"))),
            tuple(questions_in(params).values()),
        )
    return Event(method, params)


def _is_within(uri: Any, subscribed: str) -> bool:
    return isinstance(uri, str) and (
        uri == subscribed or uri.startswith(subscribed.removesuffix("/") + "/")
    )
