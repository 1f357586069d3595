"""Holds a host's subscriptions. Whenever one ends by itself, it passes the gate again."""

import asyncio
from collections.abc import Awaitable, Callable

from msgspec import structs

from pratique.core.backoff import Backoff
from pratique.core.exchange import ClientContext, Event, Host, SilentHost
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.mcp import methods
from pratique.mcp.downstream.dispatch import HostRequest, make_operation, result_of
from pratique.mcp.downstream.errors import RpcError, refusal_error
from pratique.mcp.methods import Row

MAX_SUBSCRIPTIONS = 1000
"""The most subscriptions of one session, or of one `subscriptions/listen`."""


def too_many() -> Refusal:
    return Refusal(
        RefusalType.TOO_LARGE,
        f"A host may hold at most {MAX_SUBSCRIPTIONS} subscriptions together.",
    )


class Subscription(SilentHost):
    def __init__(self, incoming: HostRequest, row: Row, host: Host) -> None:
        self._incoming = incoming
        self._row = row
        self._host = host
        self._settled = asyncio.Event()
        self._error: Object | None = refusal_error(
            Refusal(RefusalType.LAPSED, "The subscription ended at once.")
        )

    async def begun(self) -> Object | None:
        """Wait until the subscription has begun, or return the error that says why it won't."""
        await self._settled.wait()
        return self._error

    async def hold(self, client: Callable[[], Awaitable[ClientContext]]) -> None:
        """Keep the subscription open, and return once it is refused for good.

        `client` returns the host's context, with a token that is still valid.
        """
        backoff = Backoff()
        try:
            while await self._run(await client()) and self._settled.is_set():
                backoff.fail()
                await asyncio.sleep(backoff.remaining)
        finally:
            self._settled.set()

    async def notify(self, event: Event) -> None:
        if event.method != methods.ACKNOWLEDGED:
            await self._host.notify(event)
        elif not self._settled.is_set():
            self._error = None
            self._settled.set()
        elif self._row is methods.SUBSCRIBE:
            # An update may have fallen in the gap.
            await self._host.notify(
                Event(methods.UPDATED, {"uri": self._incoming.request.params["uri"]})
            )

    async def _run(self, client: ClientContext) -> bool:
        """Run the subscription once, and return whether it is worth running again."""
        try:
            operation = make_operation(structs.replace(self._incoming, client=client), self._row)
            result_of(self._row.method.name, await self._incoming.endpoint.run(operation, self))
        except Refusal as refusal:
            self._fail(refusal_error(refusal))
            return refusal.type.retry
        except RpcError as error:
            self._fail(error.body)
            return False
        return True

    def _fail(self, error: Object) -> None:
        if not self._settled.is_set():
            self._error = error
