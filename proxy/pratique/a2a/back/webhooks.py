"""An agent is given the proxy's webhook in place of the host's, and the host is shown its own again."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from pratique.a2a.back.wire import Failed, Wire
from pratique.a2a.methods import CREATE_WEBHOOK, DELETE_WEBHOOK, LIST_WEBHOOKS, Call
from pratique.a2a.push.relays import Relay, Relays
from pratique.core.exchange import Viewer
from pratique.core.jsonrpc import member
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object

INLINE = "taskPushNotificationConfig"
_OWN = ("url", "token", "authentication")


class Webhooks:
    """For one operation. `inbox` is the URL under which the agent reaches its relays."""

    def __init__(self, relays: Relays, upstream: str, viewer: Viewer, inbox: str) -> None:
        self._relays = relays
        self._upstream = upstream
        self._viewer = viewer
        self._inbox = inbox
        self._unbound: Relay | None = None

    @asynccontextmanager
    async def swapped(self, params: Object) -> AsyncIterator[Object]:
        """The parameters of a message, as the agent gets them. Call `bind` once its task is known."""
        webhook = member(params, "configuration", INLINE)
        if not webhook:
            yield params
            return
        async with self._opened(webhook) as given:
            yield {**params, "configuration": {**params["configuration"], INLINE: given}}

    async def bind(self, task_id: str | None, webhook_id: str | None = None) -> None:
        """An agent that is given no id for a webhook takes the task's."""
        if task_id and (relay := self._unbound):
            await self._relays.bind(relay.id, task_id, webhook_id or relay.webhook.get("id", task_id))
            self._unbound = None

    async def carry(self, wire: Wire, call: Call, params: Object) -> Object:
        """The four operations on a task's webhooks."""
        task_id = params["taskId"]
        if call is CREATE_WEBHOOK:
            async with self._opened(params) as given:
                answer = await wire.ask(call, given)
                await self.bind(task_id, answer.get("id"))
            return {**_less_own(answer), **{field: params[field] for field in _OWN if field in params}}
        answer = await wire.ask(call, params)
        if call is DELETE_WEBHOOK:
            await self._relays.remove_named(
                self._upstream, self._viewer.caller.key, task_id, params.get("id") or task_id
            )
            return answer
        if call is LIST_WEBHOOKS:
            shown = [await self._shown(each, task_id) for each in answer.get("configs", [])]
            return {**answer, "configs": [each for each in shown if each]} if shown else answer
        if webhook := await self._shown(answer, task_id):
            return webhook
        raise Refusal(RefusalType.NOT_FOUND, "There is no such push configuration.", sent=True)

    @asynccontextmanager
    async def _opened(self, webhook: Object) -> AsyncIterator[Object]:
        """A relay is dropped unless it is bound. One whose request has an unknown outcome is left to expire."""
        relay = self._unbound = await self._relays.open(self._upstream, self._viewer, webhook)
        proof = {"token": relay.secret, "authentication": {"scheme": "Bearer", "credentials": relay.secret}}
        try:
            yield {**_less_own(webhook), "url": self._inbox + relay.id, **proof}
        except (Failed, Refusal):
            await self._drop()
            raise
        await self._drop()

    async def _drop(self) -> None:
        if self._unbound:
            await self._relays.remove(self._unbound.id)

    async def _shown(self, given: Object, task_id: str) -> Object | None:
        """One that was not made through the proxy is not this caller's to see."""
        relay = await self._relays.find(self._upstream, given["url"].rpartition("/")[2])
        if relay is None or relay.task_id != task_id:
            return None
        return {**_less_own(given), **{field: relay.webhook[field] for field in _OWN if field in relay.webhook}}


def _less_own(webhook: Object) -> Object:
    return {field: value for field, value in webhook.items() if field not in (*_OWN, "tenant")}
