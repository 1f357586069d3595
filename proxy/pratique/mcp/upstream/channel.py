"""Holds the upstream connection of one session or caller, and reconnects when it drops."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress

from pratique.core.backoff import Backoff
from pratique.core.descriptors import LISTED, Kind, Survey
from pratique.core.exchange import Listener, Outdated, Unknown, UpstreamAuth
from pratique.core.refusals import Refusal
from pratique.core.tasks import SingleFlight, TaskSet
from pratique.mcp.revisions import is_stateless
from pratique.mcp.upstream.connect import Unpinned
from pratique.mcp.upstream.connection import Connection, ConnectionUsers
from pratique.mcp.upstream.demultiplexer import Recipient, Scope
from pratique.workspace.context import UpstreamContext

SHORT_PAUSE = 1.0
"""A request waits for a backoff of up to this many seconds, and is refused during a longer one."""
RESURVEY_PAUSE = 0.2
"""Seconds between the surveys that an upstream's own notifications cause."""

log = logging.getLogger(__name__)


class Channel:
    """Outlives its connections, and remembers which hosts listen for their events."""

    def __init__(
        self,
        context: UpstreamContext,
        scope: Scope,
        owner: str | None,
        open_connection: Callable[["Channel", UpstreamAuth, bool], Awaitable[Connection]],
        inspect: Callable[[Survey], Awaitable[None]],
    ) -> None:
        self.users = ConnectionUsers(
            scope, lambda: [recipient for recipient, _ in self.listeners.values()], self._changed
        )
        self.owner = owner
        """The caller whose share this counts against, unless it is shared or `local`."""
        self.connection: Connection | None = None
        self.busy = 0
        self.used_at = time.monotonic()
        self.has_state = False
        """Whether the connection has carried an operation that the upstream may remember."""
        self.state_lost = context.has_lost_state and bool(context.upstream.command)
        self._context = context
        self._open_connection = open_connection
        self._inspect = inspect
        self.listeners: dict[Listener, tuple[Recipient, UpstreamAuth]] = {}
        self._connecting: SingleFlight[None, Connection] = SingleFlight()
        self._background = TaskSet()
        self._crash_backoff = Backoff()
        self._has_connected = False
        self._ended_on_purpose = False
        self._changed_kinds: set[Kind] = set()
        self._announcing: asyncio.Task[None] | None = None
        self._reconnecting: asyncio.Task[None] | None = None

    def __enter__(self) -> None:
        """Mark the channel as in use, so that the pool does not disconnect it."""
        self.busy += 1

    def __exit__(self, *_: object) -> None:
        self.busy -= 1
        self.used_at = time.monotonic()

    async def connected(self, auth: UpstreamAuth, *, make_room: bool = True) -> Connection:
        connection = self.connection
        if connection is not None and connection.revision not in auth.revisions:
            self.disconnect("its revision is no longer pinned")
        if connection is not None and not connection.ended.is_set():
            return connection
        return await self._connecting.run(None, lambda: self._connect(auth, make_room))

    @contextmanager
    def attending(self, auth: UpstreamAuth, listener: Listener) -> Iterator[None]:
        recipient = Recipient(listener.host, auth.client)
        self.listeners[listener] = recipient, auth
        if self._reconnecting is None or self._reconnecting.done():
            self._reconnecting = self._background.start(self._reconnect())
        try:
            yield
        finally:
            recipient.leave()
            del self.listeners[listener]

    def disconnect(self, cause: str) -> None:
        """End the connection on purpose. The next request opens another."""
        if self.connection is not None:
            self._ended_on_purpose = True
            self.connection.end(cause)
            self._drop(self.connection)

    async def close(self) -> None:
        self.disconnect("its connection was closed")
        await self._connecting.close()
        for task in (self._reconnecting, self._announcing):
            if task:
                task.cancel()
        await self._background.wait()

    async def _connect(self, auth: UpstreamAuth, make_room: bool) -> Connection:
        if self.connection is not None:
            self._drop(self.connection)
        if (pause := self._crash_backoff.remaining) > SHORT_PAUSE:
            raise self._context.unavailable(
                "it keeps ending, so it is restarted after a pause", retry_after=pause
            )
        await asyncio.sleep(pause)
        is_first, self._has_connected = not self._has_connected, True
        with self:
            connection = self.connection = await self._open_connection(self, auth, make_room)
            self._ended_on_purpose = False
            self._background.start(self._close_when_ended(connection))
            await connection.start_watching()
        if not is_first:
            for kind in LISTED:
                self._announce(kind)
        return connection

    async def _close_when_ended(self, connection: Connection) -> None:
        try:
            await connection.ended.wait()
            self._drop(connection)
        finally:
            await connection.close()

    def _drop(self, connection: Connection) -> None:
        if self.connection is not connection:
            return
        self.connection = None
        # A stateless server keeps nothing for a connection, but a child process loses its memory.
        keeps_state = self._context.upstream.command or not is_stateless(connection.revision)
        if self.has_state and keeps_state:
            self.state_lost = True
        self.has_state = False
        if not self._ended_on_purpose:
            log.warning("the connection to %s ended: %s", self._context.name, connection.cause)
            self._crash_backoff.fail()

    async def _reconnect(self) -> None:
        """Reconnect while hosts listen, unless the connection was ended on purpose."""
        backoff = Backoff()
        while auths := [auth for each, (_, auth) in self.listeners.items() if each.connects]:
            if not self._ended_on_purpose:
                auth = auths[-1]
                with suppress(Refusal, Unknown, Unpinned):
                    await (await self.connected(auth, make_room=False)).ended.wait()
            backoff.fail()
            await asyncio.sleep(max(backoff.remaining, 0.05))

    def _changed(self, kind: Kind) -> None:
        self._changed_kinds.add(kind)
        if self._announcing is None or self._announcing.done():
            self._announcing = self._background.start(self._announce_changes())

    async def _announce_changes(self) -> None:
        """Survey each list that has changed, and then notify the listening hosts.

        The survey comes first so that any finding is recorded by the time that the hosts are told.
        """
        while self._changed_kinds:
            kinds, self._changed_kinds = self._changed_kinds, set()
            for kind in kinds:
                if self.connection is not None and kind is not Kind.RESOURCE:
                    await self._resurvey(self.connection, kind)
            for kind in kinds:
                self._announce(kind)
            await asyncio.sleep(RESURVEY_PAUSE)

    async def _resurvey(self, connection: Connection, kind: Kind) -> None:
        for auth in connection.surveys.fetched_with(kind) or [connection.auth]:
            with suppress(Refusal, Unknown, Outdated):
                await self._inspect(await connection.surveys.survey(auth, kind, SHORT_PAUSE))

    def _announce(self, kind: Kind) -> None:
        for listener in self.listeners:
            listener.changed(kind)
