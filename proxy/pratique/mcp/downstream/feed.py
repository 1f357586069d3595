"""Streams to a host the events that belong to no request, such as changes of lists."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress

from pratique.core.descriptors import LISTED, Kind
from pratique.core.exchange import ClientContext, Event, Host, Listener
from pratique.core.tasks import TaskSet
from pratique.mcp import methods
from pratique.mcp.downstream.endpoint import Endpoint


class Feed:
    """Listens to the upstreams for one host.

    Changes that a slow host has not yet heard of are merged, so they take no memory.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        client: ClientContext,
        host: Host,
        kinds: Collection[Kind] = LISTED,
    ) -> None:
        self._endpoint = endpoint
        self._client = client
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

    def stop(self) -> None:
        self._is_stopped = True
        self._wake.set()

    async def run(self, begin: Callable[[], Awaitable[None]], closing: asyncio.Event) -> None:
        """Stream until this is stopped or the host's token expires.

        `begin` is called first, to tell the host that its stream is open.
        """
        background = TaskSet()
        expires_at = self._client.caller.expires_at
        try:
            for task in (background.start(self._attend()), background.start(closing.wait())):
                task.add_done_callback(lambda _: self.stop())
            with (
                self._endpoint.gateway.throttles.stream_slot(self._client.caller),
                suppress(TimeoutError),
            ):
                async with asyncio.timeout(
                    None if expires_at is None else expires_at - time.time()
                ):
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
        """Listen under each release in turn, until the endpoint's upstream is removed."""
        endpoint = self._endpoint
        try:
            while (upstreams := endpoint.upstreams()) or endpoint.name is None:
                listener = Listener(self._host, self.changed, connects=not endpoint.has_search)
                async with endpoint.gateway.listening(
                    upstreams, self._client, listener
                ) as replaced:
                    self._attending.set()
                    changed = await asyncio.shield(replaced)
                if changed and (endpoint.name is None or endpoint.name in changed):
                    for kind in LISTED:
                        self.changed(kind)
        finally:
            self._attending.set()
