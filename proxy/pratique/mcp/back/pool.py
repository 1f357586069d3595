"""The back for one MCP upstream: which line serves whom, and how many may be connected."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable
from contextlib import AbstractContextManager
from dataclasses import replace

from msgspec import structs

from pratique.core import strictjson
from pratique.core.backoff import Backoff
from pratique.core.descriptors import Key, Kind, Survey
from pratique.core.exchange import Clearance, Host, Listener, Outdated, Result, Unknown, UpstreamError, Visit
from pratique.core.jsonrpc import without
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.tasks import Background
from pratique.mcp.back.answers import answer_from
from pratique.mcp.back.connect import Unpinned, connect
from pratique.mcp.back.line import SHORT_PAUSE, Line
from pratique.mcp.back.link import Link
from pratique.mcp.back.switchboard import Scope
from pratique.mcp.revisions import STATELESS, by_preference, is_stateless
from pratique.workspace.site import Site

MAX_CHILDREN = 64
MAX_CONNECTIONS = 4096
MAX_UNCONNECTED = 10_000
"""Lines that are remembered only to say that their state was lost."""
MIN_IDLE = 0.2
"""Seconds, so that a link lasts from an operation's survey to its sending."""


class Pool:
    def __init__(self, site: Site, inspect: Callable[[Survey], Awaitable[None]]) -> None:
        self._site = site
        self._inspect = inspect
        self._most = site.upstream.max_connections or (MAX_CHILDREN if site.upstream.command else MAX_CONNECTIONS)
        self._lines: dict[Hashable, Line] = {}
        self._dialing = 0
        self._starts = Backoff()
        self._failure: Exception | None = None
        self._background = Background()
        self._sweeping = asyncio.create_task(self._sweep())

    async def survey(self, visit: Visit, kind: Kind | None, max_age: float) -> Survey:
        line = self._line(visit)
        try:
            with line:
                try:
                    return await (await line.connected(visit)).survey(visit, kind, max_age)
                except Outdated:
                    return await (await line.connected(visit)).survey(visit, kind, max_age)
        except Unpinned as unpinned:
            return unpinned.intro
        except Outdated:
            raise self._site.unavailable("its connections end as soon as they are made") from None
        except Unknown as unknown:
            raise replace(self._site.unavailable(unknown.cause), type=unknown.type) from None
        except Refusal as refusal:
            raise replace(refusal, sent=False) from None

    async def send(self, clearance: Clearance, host: Host) -> Result | UpstreamError:
        line = self._line(clearance.visit)
        link, method = line.link, clearance.operation.method
        if link is None or not link.holds(clearance):
            raise Outdated
        clearance = _fitting_tasks(clearance, link)
        with line:
            line.has_state |= method.invokes
            response = await (link.follow if method.lasting else link.perform)(clearance, host)
        answer = answer_from(clearance, response)
        if line.state_lost and line.link is link and isinstance(answer, Result) and method.invokes:
            line.state_lost = False
            return structs.replace(answer, state_lost=True)
        return answer

    def attending(self, visit: Visit, listener: Listener) -> AbstractContextManager[None]:
        return self._line(visit).attending(visit, listener)

    def leave(self, session: str) -> None:
        if line := self._lines.pop(session, None):
            self._background.start(line.close())

    async def close(self) -> None:
        self._sweeping.cancel()
        lines, self._lines = self._lines, {}
        await asyncio.gather(*(line.close() for line in lines.values()))
        await self._background.wait()

    def _line(self, visit: Visit) -> Line:
        viewer = visit.viewer
        key: Hashable
        if viewer.session and not self._site.upstream.shared:
            scope, key = Scope.SESSION, viewer.session
        else:
            scope = Scope.EVERYONE if self._site.upstream.shared else Scope.CALLER
            owner = viewer.caller.key if scope is Scope.CALLER else None
            if is_stateless(viewer.revision) and STATELESS in visit.revisions:
                key = owner, STATELESS
            else:
                # A session's capabilities are fixed at its handshake.
                revision = by_preference(viewer.revision, visit.revisions)[:1]
                key = owner, *revision, is_stateless(viewer.revision), strictjson.dumps(viewer.capabilities)
        line = self._lines.get(key)
        if line is None:
            if len(self._lines) >= self._most + MAX_UNCONNECTED:
                self._lines = {k: one for k, one in self._lines.items() if one.link or one.busy or one.is_attended}
            line = self._lines[key] = Line(self._site, scope, self._dial, self._inspect)
        return line

    async def _dial(self, line: Line, visit: Visit, make_room: bool) -> Link:
        """A command that fails to start fails for everybody, so its backoff is not the line's."""
        if self._failure and self._starts.remaining > SHORT_PAUSE:
            raise self._failure.with_traceback(None)
        await asyncio.sleep(self._starts.remaining)
        self._require_room(make_room)
        self._dialing += 1
        try:
            return await connect(self._site, line.tenancy, visit)
        except (Unknown, Unpinned, Refusal) as failure:
            is_callers = isinstance(failure, Refusal) and failure.type is not RefusalType.UPSTREAM_UNAVAILABLE
            if self._site.upstream.command and not is_callers and not self._starts.remaining:
                self._failure = failure
                self._starts.fail()
            raise
        finally:
            self._dialing -= 1

    def _require_room(self, make_room: bool) -> None:
        connected = [line for line in self._lines.values() if line.link]
        if len(connected) + self._dialing < self._most:
            return
        idle = [line for line in connected if not line.busy]
        if not (idle and make_room and self._site.upstream.idle < float("inf")):
            message = f"{self._site.name} has all of its {self._most} connections in use. Try again shortly."
            raise Refusal(RefusalType.RATE_LIMITED, message, retry_after=1)
        min(idle, key=lambda line: line.used_at).rest("its connection made room for another")

    async def _sweep(self) -> None:
        """A connection to a URL costs little, so it stays for a host that listens. A child does not."""
        idle = max(self._site.upstream.idle, MIN_IDLE)
        while True:
            await asyncio.sleep(min(idle / 4, 15))
            for line in self._lines.values():
                stays = line.busy or (line.is_attended and not self._site.upstream.command)
                if not stays and time.monotonic() - line.used_at > idle:
                    line.rest("its connection was idle")


def _fitting_tasks(clearance: Clearance, link: Link) -> Clearance:
    """A server that declares no tasks ignores `task`, and a host sees none declared unless they are approved."""
    operation = clearance.operation
    if operation.method.target == "task":
        link.bridge(operation.viewer).require("tasks")
    if "task" not in operation.params:
        return clearance
    if Key(Kind.CAPABILITY, "tasks") in clearance.offer.served and link.bridge(operation.viewer).allows("tasks"):
        return clearance
    return structs.replace(clearance, operation=structs.replace(operation, params=without(operation.params, "task")))
