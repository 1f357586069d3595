"""The open HTTP sessions. A session's id works only for the caller that it was given to."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable

from pratique.core.caller import Caller
from pratique.core.strictjson import Object
from pratique.core.tasks import TaskSet
from pratique.mcp.downstream.endpoint import Endpoint
from pratique.mcp.downstream.seals import Seals
from pratique.mcp.downstream.session import Session
from pratique.mcp.downstream.streams import ReplayBuffer, Streams
from pratique.workspace.settings import LimitSettings


class HttpSession(Session):
    """A session with the streams that carry its messages over HTTP."""

    def __init__(
        self,
        endpoint: Endpoint,
        caller: Caller,
        params: Object,
        closing: asyncio.Event,
        kept: ReplayBuffer,
    ) -> None:
        super().__init__(endpoint, caller, params, closing)
        self.streams = Streams(self.client.revision, kept)

    async def close(self) -> None:
        await super().close()
        await self.streams.close()


class Sessions:
    def __init__(self, seals: Seals, limits: Callable[[], LimitSettings]) -> None:
        self._seals = seals
        self._limits = limits
        self._open: dict[str, HttpSession] = {}
        self._closing = TaskSet()
        self._sweeping = asyncio.create_task(self._sweep())

    def add(self, session: HttpSession) -> str:
        """Keep a session and return its id.

        If there are too many, the caller who has the most loses the one that they have not used for
        longest.
        """
        if len(self._open) >= self._limits().sessions:
            holders = Counter(each.client.caller.key for each in self._open.values())
            [(biggest, _)] = holders.most_common(1)
            theirs = [
                (each.is_busy, each.used_at, id)
                for id, each in self._open.items()
                if _owner(each) == biggest
            ]
            self.end(min(theirs)[2])
        session_id = self._seals.seal("session", "", _owner(session))
        self._open[session_id] = session
        return session_id

    def find(self, session_id: str, caller: Caller, endpoint: Endpoint) -> HttpSession | None:
        session = self._open.get(session_id)
        if (
            session is None
            or _owner(session) != caller.key
            or (session.endpoint.name, session.endpoint.toolset)
            != (endpoint.name, endpoint.toolset)
        ):
            return None
        if self._has_expired(session) or session.client.revision not in endpoint.host_revisions:
            self.end(session_id)
            return None
        return session

    def end(self, session_id: str) -> None:
        if session := self._open.pop(session_id, None):
            self._closing.start(session.close())

    def end_own(self, session_id: str, caller: Caller) -> None:
        if session_id in self._open and _owner(self._open[session_id]) == caller.key:
            self.end(session_id)

    async def close(self) -> None:
        self._sweeping.cancel()
        for session_id in list(self._open):
            self.end(session_id)
        await self._closing.wait()

    def _has_expired(self, session: Session) -> bool:
        return (
            not session.is_busy and time.monotonic() - session.used_at > self._limits().session_idle
        )

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(60)
            for session_id in [
                id for id, session in self._open.items() if self._has_expired(session)
            ]:
                self.end(session_id)


def _owner(session: Session) -> str:
    return session.client.caller.key
