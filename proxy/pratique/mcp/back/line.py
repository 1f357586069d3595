"""One host session's or one caller's way to an upstream. It outlasts the links that come and go on it."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress

from pratique.core.backoff import Backoff
from pratique.core.descriptors import LISTED, Kind, Survey
from pratique.core.exchange import Listener, Outdated, Unknown, Visit
from pratique.core.refusals import Refusal
from pratique.core.tasks import Background, Shared
from pratique.mcp.back.calls import Recipient
from pratique.mcp.back.connect import Unpinned
from pratique.mcp.back.link import Link, Tenancy
from pratique.mcp.back.switchboard import Scope
from pratique.mcp.revisions import is_stateless
from pratique.workspace.site import Site

SHORT_PAUSE = 1.0
"""A request waits out a backoff of up to this many seconds, and is refused during a longer one."""
RESURVEY_PAUSE = 0.2
"""Seconds between the surveys that an upstream's own notifications cause."""

log = logging.getLogger(__name__)


class Line:
    def __init__(
        self,
        site: Site,
        scope: Scope,
        dial: Callable[["Line", Visit, bool], Awaitable[Link]],
        inspect: Callable[[Survey], Awaitable[None]],
    ) -> None:
        self.tenancy = Tenancy(scope, lambda: [recipient for recipient, _ in self._listeners.values()], self._changed)
        self.link: Link | None = None
        self.busy = 0
        self.used_at = time.monotonic()
        self.has_state = False
        """Whether the link has performed anything that the upstream may remember."""
        self.state_lost = False
        self._site = site
        self._dial = dial
        self._inspect = inspect
        self._listeners: dict[Listener, tuple[Recipient, Visit]] = {}
        self._dialing: Shared[None, Link] = Shared()
        self._background = Background()
        self._crashes = Backoff()
        self._has_dialed = False
        self._is_resting = False
        self._news: set[Kind] = set()
        self._spreading: asyncio.Task[None] | None = None
        self._staying: asyncio.Task[None] | None = None

    @property
    def is_attended(self) -> bool:
        return bool(self._listeners)

    def __enter__(self) -> None:
        """It is not put to rest while it is in use."""
        self.busy += 1

    def __exit__(self, *_: object) -> None:
        self.busy -= 1
        self.used_at = time.monotonic()

    async def connected(self, visit: Visit, *, make_room: bool = True) -> Link:
        link = self.link
        if link is not None and link.revision not in visit.revisions:
            self.rest("its revision is no longer pinned")
        if link is not None and not link.ended.is_set():
            return link
        return await self._dialing.run(None, lambda: self._connect(visit, make_room))

    @contextmanager
    def attending(self, visit: Visit, listener: Listener) -> Iterator[None]:
        recipient = Recipient(listener, visit.viewer)
        self._listeners[listener] = recipient, visit
        if self._staying is None or self._staying.done():
            self._staying = self._background.start(self._stay())
        try:
            yield
        finally:
            recipient.leave()
            del self._listeners[listener]

    def rest(self, cause: str) -> None:
        """End the link on purpose. The next request opens another."""
        if self.link is not None:
            self._is_resting = True
            self.link.end(cause)
            self._drop(self.link)

    async def close(self) -> None:
        self.rest("its connection was closed")
        await self._dialing.close()
        for task in (self._staying, self._spreading):
            if task:
                task.cancel()
        await self._background.wait()

    async def _connect(self, visit: Visit, make_room: bool) -> Link:
        if self.link is not None:
            self._drop(self.link)
        if (pause := self._crashes.remaining) > SHORT_PAUSE:
            raise self._site.unavailable("it keeps ending, so it is restarted after a pause", retry_after=pause)
        await asyncio.sleep(pause)
        is_first, self._has_dialed = not self._has_dialed, True
        with self:
            link = self.link = await self._dial(self, visit, make_room)
            self._is_resting = False
            self._background.start(self._keep(link))
            await link.start_watching()
        if not is_first:
            for kind in LISTED:
                self._announce(kind)
        return link

    async def _keep(self, link: Link) -> None:
        try:
            await link.ended.wait()
            self._drop(link)
        finally:
            await link.close()

    def _drop(self, link: Link) -> None:
        if self.link is not link:
            return
        self.link = None
        # A stateless server keeps nothing in a connection, but a process has its memory.
        if self.has_state and (self._site.upstream.command or not is_stateless(link.revision)):
            self.state_lost = True
        self.has_state = False
        if not self._is_resting:
            log.warning("the connection to %s ended: %s", self._site.name, link.cause)
            self._crashes.fail()

    async def _stay(self) -> None:
        """Keep a link for those who listen. One that was put to rest stays so until a request needs it."""
        backoff = Backoff()
        while self._listeners:
            if not self._is_resting:
                *_, (_, visit) = self._listeners.values()
                with suppress(Refusal, Unknown, Unpinned):
                    await (await self.connected(visit, make_room=False)).ended.wait()
            backoff.fail()
            await asyncio.sleep(max(backoff.remaining, 0.05))

    def _changed(self, kind: Kind) -> None:
        self._news.add(kind)
        if self._spreading is None or self._spreading.done():
            self._spreading = self._background.start(self._spread())

    async def _spread(self) -> None:
        """Check what changed before anybody asks, so that the finding exists when the hosts are told."""
        while self._news:
            kinds, self._news = self._news, set()
            for kind in kinds:
                if self.link is not None and kind is not Kind.RESOURCE:
                    await self._resurvey(self.link, kind)
            for kind in kinds:
                self._announce(kind)
            await asyncio.sleep(RESURVEY_PAUSE)

    async def _resurvey(self, link: Link, kind: Kind) -> None:
        for visit in link.views.visits(kind) or [link.visit]:
            with suppress(Refusal, Unknown, Outdated):
                await self._inspect(await link.views.survey(visit, kind, link.variant(visit.viewer), SHORT_PAUSE))

    def _announce(self, kind: Kind) -> None:
        for listener in self._listeners:
            listener.changed(kind)
