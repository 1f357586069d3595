"""Serves `subscriptions/listen`, which is the stateless era's one stream for changes."""

import asyncio

from msgspec import structs

from pratique.core import jsonrpc
from pratique.core.exchange import ClientContext, Event, SilentHost
from pratique.core.jsonrpc import Request, member, with_meta
from pratique.core.strictjson import Object
from pratique.core.tasks import TaskSet
from pratique.mcp import methods
from pratique.mcp.downstream.dispatch import HostRequest, Outlet
from pratique.mcp.downstream.feed import Feed
from pratique.mcp.downstream.subscriptions import MAX_SUBSCRIPTIONS, Subscription, too_many
from pratique.mcp.methods import invalid_params
from pratique.mcp.revisions import SERVER_INFO, SUBSCRIPTION

_FOLLOWED = {
    "resourceSubscriptions": (methods.SUBSCRIBE, "uri"),
    "taskIds": (methods.FOLLOW_TASK, "taskId"),
}


class Listen(SilentHost):
    def __init__(self, incoming: HostRequest, outlet: Outlet) -> None:
        self._incoming = incoming
        self._outlet = outlet
        self._tag = {SUBSCRIPTION: incoming.request.id}
        self._is_acknowledged = False
        self._holding = TaskSet()

    async def run(self, closing: asyncio.Event) -> Object:
        """Stream until any part can no longer be honoured.

        The stream then ends cleanly, so that the host opens it again.
        """
        incoming = self._incoming
        wanted = _wanted(incoming.request.params)
        introduction = await incoming.endpoint.introduce(incoming.client)
        offered = [
            each
            for each in methods.LISTINGS.values()
            if each.method.capability in introduction.capabilities
        ]
        listings = [each for each in offered if wanted.get(each.flag) is True]
        feed = Feed(incoming.endpoint, incoming.client, self, [each.kind for each in listings])

        async def begin() -> None:
            granted: Object = {each.flag: True for each in listings}
            for field in _FOLLOWED.keys() & wanted.keys():
                if names := await self._follow(field, wanted[field] or [], feed):
                    granted[field] = names
            await self._send(Event(methods.ACKNOWLEDGED, {"notifications": granted}))
            self._is_acknowledged = True

        try:
            await feed.run(begin, closing)
        finally:
            await self._holding.close()
        return {"resultType": "complete", "_meta": {**self._tag, SERVER_INFO: introduction.server}}

    async def notify(self, event: Event) -> None:
        if self._is_acknowledged and event.method not in (methods.LOG, methods.DISCONNECTED):
            await self._send(event)

    async def _send(self, event: Event) -> None:
        await self._outlet.send(
            jsonrpc.notification(event.method, with_meta(event.params, self._tag))
        )

    async def _follow(self, field: str, names: list[str], feed: Feed) -> list[str]:
        row, parameter = _FOLLOWED[field]

        async def client() -> ClientContext:
            return self._incoming.client

        async def follow(name: str) -> bool:
            request = Request(self._incoming.request.id, row.method.name, {parameter: name})
            subscription = Subscription(structs.replace(self._incoming, request=request), row, self)
            holding = self._holding.start(subscription.hold(client))
            if await subscription.begun() is not None:
                return False
            holding.add_done_callback(lambda _: feed.stop())
            return True

        names = list(dict.fromkeys(names))
        begun = await asyncio.gather(*map(follow, names))
        return [name for name, has_begun in zip(names, begun, strict=True) if has_begun]


def _wanted(params: Object) -> Object:
    if not isinstance(params.get("notifications"), dict):
        raise invalid_params('"notifications" must be an object')
    wanted = member(params, "notifications")
    for field in _FOLLOWED:
        names = wanted.get(field) or []
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise invalid_params(f'"{field}" must be a list of strings')
        if len(names) > MAX_SUBSCRIPTIONS:
            raise too_many()
    return wanted
