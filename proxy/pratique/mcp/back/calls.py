"""Requests that wait for an upstream's answer, and hosts that wait for its events."""

import asyncio

from pratique.core.exchange import Event, Host, Operation, Viewer
from pratique.core.jsonrpc import Response, member
from pratique.mcp.revisions import LOG_LEVEL


class Recipient:
    """A host on a connection that others may share. Its slowness holds the connection back, but not past its stay."""

    def __init__(self, host: Host | None, viewer: Viewer | None = None) -> None:
        self.host = host
        self.viewer = viewer
        self.asking = 0
        """How many questions it has yet to answer."""
        self._notifying: asyncio.Task[None] | None = None

    async def notify(self, event: Event, patience: float | None) -> None:
        """A host that has outstayed `patience` misses events until it has caught up."""
        while self._notifying and not self._notifying.done():
            if patience is not None:
                return
            await asyncio.wait([self._notifying])
        if self.host is not None:
            self._notifying = asyncio.create_task(self._notify(self.host, event))
            await asyncio.wait([self._notifying], timeout=patience)

    def leave(self) -> None:
        self.host = None
        if self._notifying:
            self._notifying.cancel()

    async def _notify(self, host: Host, event: Event) -> None:
        await host.notify(event)


class Call(Recipient):
    """Its id is also its progress token and its subscription id."""

    def __init__(self, id: int, host: Host | None, operation: Operation | None) -> None:
        super().__init__(host, operation.viewer if operation else None)
        self.id = id
        self.wants_logs = bool(
            operation and (operation.viewer.session or LOG_LEVEL in member(operation.params, "_meta"))
        )
        self.lasting = False
        self._outcome: asyncio.Future[Response | Exception] = asyncio.get_running_loop().create_future()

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
