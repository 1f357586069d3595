"""Gives each message from an upstream to the host that it belongs to. What has no clear owner goes to nobody."""

import asyncio
import itertools
import json
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from enum import Enum, auto
from typing import Any, Protocol

from pratique.core import jsonrpc, strictjson
from pratique.core.descriptors import Kind
from pratique.core.exchange import Event, Held, Host, Operation, Unknown
from pratique.core.jsonrpc import Notification, Request, Response, member, without, without_meta
from pratique.core.masking import scrub
from pratique.core.refusals import RefusalType
from pratique.core.strictjson import Object
from pratique.mcp import methods
from pratique.mcp.back.answers import questions_in
from pratique.mcp.back.calls import Call, Recipient
from pratique.mcp.revisions import PROGRESS_TOKEN, SUBSCRIPTION
from pratique.net.http import TooLarge

SHARED_PATIENCE = 1.0
"""Seconds for which one slow host may hold up a connection that other callers share."""
HOST_PATIENCE = 30.0
"""Seconds for which a question outside any call waits for the session's host to open a stream."""


class Scope(Enum):
    """Whom one connection serves."""

    SESSION = auto()
    CALLER = auto()
    EVERYONE = auto()


class Owner(Protocol):
    """The link that a switchboard belongs to."""

    @property
    def secrets(self) -> Collection[str]: ...

    def asked(self, request: Request, call: Call | None) -> None: ...

    def withdrawn(self, request_id: Any) -> None: ...

    def changed(self, kind: Kind) -> None: ...

    def end(self, cause: str) -> None: ...


class Switchboard:
    def __init__(self, owner: Owner, scope: Scope, listeners: Callable[[], list[Recipient]]) -> None:
        self._owner = owner
        self._scope = scope
        self._listeners = listeners
        self._patience = SHARED_PATIENCE if scope is Scope.EVERYONE else None
        self._ids = itertools.count(1)
        self._calls: dict[int, Call] = {}
        self.subscribers: dict[Recipient, str] = {}

    def open(self, host: Host | None, operation: Operation | None) -> Call:
        call = Call(next(self._ids), host, operation)
        self._calls[call.id] = call
        return call

    def close(self, call: Call) -> None:
        del self._calls[call.id]
        call.leave()

    def fail(self, cause: str, refusal: RefusalType = RefusalType.UPSTREAM_UNAVAILABLE) -> None:
        for call in self._calls.values():
            call.settle(Unknown(cause, refusal))

    def end(self, cause: str) -> None:
        self._owner.end(cause)

    def overflow(self, error: TooLarge) -> None:
        self.fail(str(error), RefusalType.TOO_LARGE)

    async def receive(self, data: bytes, call: Call | None) -> None:
        try:
            value = strictjson.loads(data)
            messages = [jsonrpc.read(each) for each in (value if isinstance(value, list) else [value])]
        except ValueError:
            self._unreadable(data, call)
            return
        for message in messages:
            if isinstance(message, Response):
                # An error that names no request can only be about the one on whose stream it came.
                if answered := call if message.id is None else self._call(message.id, call):
                    answered.settle(message)
            elif isinstance(message, Request):
                self._owner.asked(message, call)
            else:
                await self._notified(message, call)

    async def whom_to_ask(self, call: Call | None) -> Recipient | None:
        """For a question of the session era, which names no request unless it came on that request's stream."""
        if call is not None and call.host is not None:
            return call
        if self._scope is not Scope.SESSION:
            calls = self._candidates()
            free = [each for each in calls if not each.asking] or calls
            return free[0] if len(free) == 1 and call is None else None
        with suppress(TimeoutError):
            async with asyncio.timeout(HOST_PATIENCE):
                while not (recipients := [*self._candidates(), *self._listeners()]):  # noqa: ASYNC110
                    await asyncio.sleep(0.05)
                return recipients[0]
        return None

    def _call(self, id: Any, stream: Call | None) -> Call | None:
        found = self._calls.get(id) if type(id) is int else None
        return found if stream is None or found is stream else None

    def _candidates(self) -> list[Call]:
        """The running operations that a message which names none may be about, oldest first."""
        calls = [call for call in self._calls.values() if call.host is not None and not call.lasting]
        return [] if self._scope is Scope.EVERYONE and len(calls) > 1 else calls

    def _unreadable(self, data: bytes, call: Call | None) -> None:
        """A lenient reading is used only to find out which request has lost its answer."""
        cause = "it sent a message that is not strict JSON-RPC"
        if call is None:
            with suppress(ValueError, RecursionError):
                lenient = member(json.loads(data.decode(errors="replace")))
                call = None if "method" in lenient else self._call(lenient.get("id"), None)
                if call is None and lenient:
                    return
        if call is None:
            self.fail(cause, RefusalType.INVALID_RESULT)
        else:
            call.settle(Unknown(cause, RefusalType.INVALID_RESULT))

    async def _notified(self, message: Notification, call: Call | None) -> None:
        method, params = message.method, message.params
        if method == methods.CANCELLED:
            self._owner.withdrawn(params.get("requestId"))
            ended = self._call(params.get("requestId"), call)
            if ended and ended.lasting:
                ended.settle(Response(ended.id, {}))
        for listing in methods.LISTINGS.values():
            if method == listing.notification:
                self._owner.changed(listing.kind)
        if recipients := self._recipients(method, params, call):
            with suppress(Unknown):
                event = _event(method, scrub(params, self._owner.secrets))
                for recipient in recipients:
                    await recipient.notify(event, self._patience)

    def _recipients(self, method: str, params: Object, call: Call | None) -> list[Recipient]:
        """A notification that is not named here is dropped."""
        found: Sequence[Recipient | None] = []
        own_session = self._listeners() if self._scope is Scope.SESSION else []
        subscription = self._call(member(params, "_meta").get(SUBSCRIPTION), call)
        if method == methods.PROGRESS:
            found = [self._call(params.get(PROGRESS_TOKEN), call)]
        elif method == methods.LOG:
            calls = [call] if call and call.host else self._candidates()
            found = [*(each for each in calls if each.wants_logs), *own_session][:1]
        elif subscription and method in (methods.ACKNOWLEDGED, methods.UPDATED, methods.TASK_CHANGED):
            found = [subscription]
        elif method == methods.UPDATED:
            found = [each for each, uri in self.subscribers.items() if _is_within(params.get("uri"), uri)]
        elif method in (methods.ELICITED, methods.TASK_STATUS):
            found = [call] if call and call.host else [*own_session[:1]]
        return [recipient for recipient in found if recipient]


def _event(method: str, params: Object) -> Event:
    params = without_meta(params, SUBSCRIPTION)
    if method == methods.PROGRESS:
        return Event(method, without(params, PROGRESS_TOKEN))
    if method in (methods.TASK_STATUS, methods.TASK_CHANGED):
        return Event(method, params, Held("task", str(params.get("taskId"))), tuple(questions_in(params).values()))
    return Event(method, params)


def _is_within(uri: Any, subscribed: str) -> bool:
    return isinstance(uri, str) and (uri == subscribed or uri.startswith(subscribed.removesuffix("/") + "/"))
