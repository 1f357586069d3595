"""The sessions of the HTTP front. An id is no credential: it opens only for the caller that it was given to."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable

from pratique.core.caller import Caller
from pratique.core.tasks import Background
from pratique.mcp.front.endpoint import Endpoint
from pratique.mcp.front.seals import Seals
from pratique.mcp.front.session import Session
from pratique.workspace.settings import Limits


class Sessions:
    def __init__(self, seals: Seals, limits: Callable[[], Limits]) -> None:
        self._seals = seals
        self._limits = limits
        self._open: dict[str, Session] = {}
        self._closing = Background()
        self._sweeping = asyncio.create_task(self._sweep())

    def add(self, session: Session) -> str:
        """When the table is full, the caller who holds the most gives up their longest unused."""
        if len(self._open) >= self._limits().sessions:
            holders = Counter(each.viewer.caller.key for each in self._open.values())
            [(biggest, _)] = holders.most_common(1)
            theirs = [(each.is_busy, each.used_at, id) for id, each in self._open.items() if _owner(each) == biggest]
            self.end(min(theirs)[2])
        session_id = self._seals.seal("session", "", _owner(session))
        self._open[session_id] = session
        return session_id

    def find(self, session_id: str, caller: Caller, endpoint: Endpoint) -> Session | None:
        session = self._open.get(session_id)
        if session is None or _owner(session) != caller.key or session.endpoint.name != endpoint.name:
            return None
        if self._has_expired(session) or session.viewer.revision not in endpoint.host_revisions:
            self.end(session_id)
            return None
        return session

    def end(self, session_id: str) -> None:
        if session := self._open.pop(session_id, None):
            self._closing.start(session.close())

    async def close(self) -> None:
        self._sweeping.cancel()
        for session_id in list(self._open):
            self.end(session_id)
        await self._closing.wait()

    def _has_expired(self, session: Session) -> bool:
        return not session.is_busy and time.monotonic() - session.used_at > self._limits().session_idle

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(60)
            for session_id in [id for id, session in self._open.items() if self._has_expired(session)]:
                self.end(session_id)


def _owner(session: Session) -> str:
    return session.viewer.caller.key
