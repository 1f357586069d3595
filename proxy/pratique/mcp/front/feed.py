"""A stream to a host of what belongs to no request: list changes, and whatever it has subscribed to."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import AsyncExitStack, suppress

from pratique.core.descriptors import LISTED, Kind
from pratique.core.exchange import Answers, Event, Host, Questions, Viewer
from pratique.core.tasks import Background
from pratique.mcp import methods
from pratique.mcp.front.endpoint import Endpoint


class Feed:
    """A `Listener`. Changes that a slow host has not yet heard of are merged, so they take no memory."""

    def __init__(self, endpoint: Endpoint, viewer: Viewer, host: Host, kinds: Collection[Kind] = LISTED) -> None:
        self._endpoint = endpoint
        self._viewer = viewer
        self._host = host
        self._kinds = kinds
        self._changes: dict[str, None] = {}
        self._wake = asyncio.Event()
        self._attending = asyncio.Event()
        self._is_stopped = False

    def changed(self, kind: Kind) -> None:
        if kind in self._kinds:
            self._changes[methods.LISTINGS[kind].notification] = None
            self._wake.set()

    async def notify(self, event: Event) -> None:
        await self._host.notify(event)

    async def ask(self, questions: Questions) -> Answers:
        return await self._host.ask(questions)

    def stop(self) -> None:
        self._is_stopped = True
        self._wake.set()

    async def run(self, begin: Callable[[], Awaitable[None]], closing: asyncio.Event) -> None:
        """`begin` tells the host that it is being heard. This returns when stopped, or when the token expires."""
        background = Background()
        expires_at = self._viewer.caller.expires_at
        try:
            for task in (background.start(self._attend()), background.start(closing.wait())):
                task.add_done_callback(lambda _: self.stop())
            with suppress(TimeoutError):
                async with asyncio.timeout(None if expires_at is None else expires_at - time.time()):
                    await self._attending.wait()
                    await begin()
                    await self._announce()
        finally:
            await background.close()

    async def _announce(self) -> None:
        while not self._is_stopped:
            await self._wake.wait()
            self._wake.clear()
            changes, self._changes = self._changes, {}
            for method in changes:
                await self._host.notify(Event(method))

    async def _attend(self) -> None:
        """Move to each new release's gates. This ends when the endpoint's upstream is removed."""
        try:
            while (members := self._endpoint.members()) or self._endpoint.name is None:
                gates = self._endpoint.gates
                async with AsyncExitStack() as stack:
                    for gate in members.values():
                        await stack.enter_async_context(gate.attending(self._viewer, self))
                    self._attending.set()
                    changed = await asyncio.shield(gates.succeeded)
                if changed and (self._endpoint.name is None or self._endpoint.name in changed):
                    for kind in LISTED:
                        self.changed(kind)
        finally:
            self._attending.set()
