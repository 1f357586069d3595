"""A subscription is an operation that lasts. Whenever it ends by itself, it passes the gate again."""

import asyncio
from collections.abc import Awaitable, Callable

from msgspec import structs

from pratique.core.backoff import Backoff
from pratique.core.exchange import Answers, Event, Host, Questions, Viewer
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.mcp import methods
from pratique.mcp.front.dispatch import Arrival, make_operation, result_of, undeclared
from pratique.mcp.front.errors import RpcError, refusal_error
from pratique.mcp.methods import Row

MAX_SUBSCRIPTIONS = 1000
"""Of one session, or of one `subscriptions/listen`."""


def too_many() -> Refusal:
    return Refusal(RefusalType.TOO_LARGE, f"A host may hold at most {MAX_SUBSCRIPTIONS} subscriptions together.")


class Subscription:
    def __init__(self, arrival: Arrival, row: Row, host: Host) -> None:
        self._arrival = arrival
        self._row = row
        self._host = host
        self._settled = asyncio.Event()
        self._error: Object | None = refusal_error(Refusal(RefusalType.LAPSED, "The subscription ended at once."))

    async def begun(self) -> Object | None:
        """Wait until it has begun, or give the error for why it won't."""
        await self._settled.wait()
        return self._error

    async def hold(self, viewer: Callable[[], Awaitable[Viewer]]) -> None:
        """`viewer` gives the host with a token that is still good. This returns once it is refused for good."""
        backoff = Backoff()
        try:
            while await self._run(await viewer()) and self._settled.is_set():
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
            await self._host.notify(Event(methods.UPDATED, {"uri": self._arrival.request.params["uri"]}))

    async def ask(self, questions: Questions) -> Answers:
        raise undeclared()

    async def _run(self, viewer: Viewer) -> bool:
        """Whether it is worth running again."""
        try:
            operation = make_operation(structs.replace(self._arrival, viewer=viewer), self._row)
            result_of(self._row.method.name, await self._arrival.endpoint.run(operation, self))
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
