"""The client for one MCP upstream. It gives each host session or caller a channel."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable
from contextlib import AbstractContextManager
from dataclasses import replace

from msgspec import structs

from pratique.core import strictjson
from pratique.core.backoff import Backoff
from pratique.core.caller import LOCAL_CALLER
from pratique.core.descriptors import Key, Kind, Survey
from pratique.core.digests import bytes_digest
from pratique.core.exchange import (
    Clearance,
    Host,
    Listener,
    Outdated,
    Result,
    Unknown,
    UpstreamAuth,
    UpstreamError,
)
from pratique.core.jsonrpc import without
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.tasks import TaskSet, Turns
from pratique.limits.breaker import is_outage
from pratique.mcp.revisions import STATELESS, by_preference, is_stateless
from pratique.mcp.upstream import shares
from pratique.mcp.upstream.answers import answer_from
from pratique.mcp.upstream.channel import SHORT_PAUSE, Channel
from pratique.mcp.upstream.connect import Unpinned, connect
from pratique.mcp.upstream.connection import Connection
from pratique.mcp.upstream.demultiplexer import Scope
from pratique.workspace.context import UpstreamContext

MAX_CHILDREN = 64
MAX_CONNECTIONS = 4096
MAX_UNCONNECTED = 10_000
"""How many unconnected channels are kept, so that their hosts can be told that state was lost."""
MIN_IDLE = 0.2
"""The least idle time in seconds, so that a connection lasts from an operation's check to its send.
"""


class Pool:
    """Routes each operation to its channel, and limits how many channels are connected."""

    def __init__(
        self, context: UpstreamContext, inspect: Callable[[Survey], Awaitable[None]]
    ) -> None:
        self._context = context
        self._inspect = inspect
        self._max_connections = context.upstream.max_connections or (
            MAX_CHILDREN if context.upstream.command else MAX_CONNECTIONS
        )
        self._channels: dict[Hashable, Channel] = {}
        self._connecting = Counter[str | None]()
        self._starting = Turns(shares.MOST_STARTING)
        self._start_backoff = Backoff()
        self._failure: Exception | None = None
        self._background = TaskSet()
        self._idle_task = asyncio.create_task(self._disconnect_idle())

    async def survey(self, auth: UpstreamAuth, kind: Kind | None, max_age: float) -> Survey:
        channel = self._channel(auth)
        try:
            with channel:
                try:
                    return await (await channel.connected(auth)).survey(auth, kind, max_age)
                except Outdated:
                    return await (await channel.connected(auth)).survey(auth, kind, max_age)
        except Unpinned as unpinned:
            return unpinned.intro
        except Outdated:
            raise self._context.unavailable(
                "its connections end as soon as they are made"
            ) from None
        except Unknown as unknown:
            raise replace(self._context.unavailable(unknown.cause), type=unknown.type) from None
        except Refusal as refusal:
            raise replace(refusal, sent=False) from None

    async def send(self, clearance: Clearance, host: Host) -> Result | UpstreamError:
        channel = self._channel(clearance.auth)
        connection, method = channel.connection, clearance.operation.method
        if connection is None or not connection.surveys.holds(clearance):
            raise Outdated
        if method.target == "task":
            connection.bridge(clearance.operation.client).require("tasks")
        if "task" in clearance.operation.params:
            clearance = _without_unsupported_task(clearance, connection)
        perform = connection.follow if method.lasting else connection.perform
        with channel:
            channel.has_state |= method.invokes
            response = await perform(clearance, host)
        answer = answer_from(clearance, response)
        is_first_since_loss = channel.state_lost and channel.connection is connection
        reaches_host = isinstance(answer, Result) and not clearance.operation.is_probe
        if is_first_since_loss and method.invokes and reaches_host:
            channel.state_lost = False
            return structs.replace(answer, state_lost=True)
        return answer

    def attending(self, auth: UpstreamAuth, listener: Listener) -> AbstractContextManager[None]:
        return self._channel(auth).attending(auth, listener)

    def leave(self, session: str) -> None:
        if channel := self._channels.pop(session, None):
            self._background.start(channel.close())

    async def close(self) -> None:
        self._idle_task.cancel()
        channels, self._channels = self._channels, {}
        await asyncio.gather(*(channel.close() for channel in channels.values()))
        await self._background.wait()

    def _channel(self, auth: UpstreamAuth) -> Channel:
        """Return the channel for this session or caller, and create it if it is new."""
        client = auth.client
        key: Hashable
        if client.session and not self._context.upstream.shared:
            scope, key = Scope.SESSION, client.session
        else:
            scope = Scope.EVERYONE if self._context.upstream.shared else Scope.CALLER
            owner = client.caller.key if scope is Scope.CALLER else None
            if is_stateless(client.revision) and STATELESS in auth.revisions:
                key = owner, STATELESS
            else:
                # A session's capabilities are fixed at its handshake, so they are part of the key.
                revision = by_preference(client.revision, auth.revisions)[:1]
                key = (
                    owner,
                    *revision,
                    is_stateless(client.revision),
                    bytes_digest(strictjson.dumps(client.capabilities)),
                )
        if key not in self._channels:
            if len(self._channels) >= self._max_connections + MAX_UNCONNECTED:
                self._channels = {
                    k: one
                    for k, one in self._channels.items()
                    if one.connection or one.busy or one.listeners
                }
            has_share = scope is not Scope.EVERYONE and client.caller.key != LOCAL_CALLER.key
            holder = client.caller.key if has_share else None
            self._channels[key] = Channel(
                self._context, scope, holder, self._open_connection, self._inspect
            )
        return self._channels[key]

    async def _open_connection(
        self, channel: Channel, auth: UpstreamAuth, make_room: bool
    ) -> Connection:
        """Open a connection for `channel`, if the pool has room for one.

        A command that fails to start fails for everybody, so the pool keeps that backoff.
        """
        if self._failure and self._start_backoff.remaining > SHORT_PAUSE:
            raise self._failure.with_traceback(None)
        await asyncio.sleep(self._start_backoff.remaining)
        self._require_room(channel.owner, make_room)
        self._connecting[channel.owner] += 1
        try:
            # Children that start together would take the processors from other callers.
            async with self._starting.of(channel.owner if self._context.upstream.command else None):
                return await connect(self._context, channel.users, auth)
        except (Unknown, Unpinned, Refusal) as failure:
            # A start is refused as quarantined if its package differs from the pinned hash.
            has_failed = (
                not isinstance(failure, Refusal)
                or is_outage(failure)
                or failure.type is RefusalType.QUARANTINED
            )
            if has_failed and self._context.upstream.command and not self._start_backoff.remaining:
                self._failure = failure
                self._start_backoff.fail()
            raise
        finally:
            self._connecting -= Counter([channel.owner])

    def _require_room(self, owner: str | None, make_room: bool) -> None:
        connected = [channel for channel in self._channels.values() if channel.connection]
        held = self._connecting + Counter(channel.owner for channel in connected)
        if shares.has_room(owner, held, self._max_connections):
            return
        idle = shares.giving_way(owner, held, connected)
        if not (idle and make_room and self._context.upstream.idle < float("inf")):
            message = (
                f"{self._context.name} has all of its {self._max_connections} connections in use, "
                "or all that one caller may have. Try again shortly."
            )
            raise Refusal(RefusalType.RATE_LIMITED, message, retry_after=1)
        idle.disconnect("its connection made room for another")

    async def _disconnect_idle(self) -> None:
        """Disconnect channels that have been idle for too long.

        A connection to a URL costs little, so it stays open while a host listens for events. A
        child process is stopped even then.
        """
        idle = max(self._context.upstream.idle, MIN_IDLE)
        while True:
            await asyncio.sleep(min(idle / 4, 15))
            for channel in self._channels.values():
                if channel.busy or (channel.listeners and not self._context.upstream.command):
                    continue
                if time.monotonic() - channel.used_at > idle:
                    channel.disconnect("its connection was idle")


def _without_unsupported_task(clearance: Clearance, connection: Connection) -> Clearance:
    """Drop the `task` parameter unless the server's support for tasks is approved and usable.

    The host was then never told of that support, and a server without it would ignore `task` too.
    """
    operation = clearance.operation
    is_approved = Key(Kind.CAPABILITY, "tasks") in clearance.offer.served
    if is_approved and connection.bridge(operation.client).allows("tasks"):
        return clearance
    operation = structs.replace(operation, params=without(operation.params, "task"))
    return structs.replace(clearance, operation=operation)
