"""Gives an agent the proxy's webhook in place of the host's, and shows the host its own again."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from pratique.a2a.methods import CREATE_WEBHOOK, DELETE_WEBHOOK, LIST_WEBHOOKS, A2aMethod
from pratique.a2a.upstream.transport import AgentTransport, Failed
from pratique.core.exchange import ClientContext
from pratique.core.jsonrpc import member, with_fields_of, without
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.store.relays import PushRelay, Relays

INLINE = "taskPushNotificationConfig"


@dataclass
class Webhooks:
    """Swaps the webhooks of one operation. `inbox` is the URL to which the agent posts pushes."""

    relays: Relays
    upstream: str
    client: ClientContext
    inbox: str
    _unbound: PushRelay | None = None

    @asynccontextmanager
    async def swapped(self, params: Object) -> AsyncIterator[Object]:
        """Yield a message's parameters for the agent. Call `bind` once its task is known."""
        webhook = member(params, "configuration", INLINE)
        if not webhook:
            yield params
            return
        async with self._opened(webhook) as given:
            yield {**params, "configuration": {**params["configuration"], INLINE: given}}

    async def bind(self, task_id: str | None, webhook_id: str | None = None) -> None:
        """Attach the new relay to its task. A webhook with no id takes the task's id."""
        if task_id and (relay := self._unbound):
            await self.relays.bind(
                relay.id, task_id, webhook_id or relay.webhook.get("id", task_id)
            )
            self._unbound = None

    async def send(self, transport: AgentTransport, call: A2aMethod, params: Object) -> Object:
        """Create, get, list or delete a task's webhooks."""
        task_id = params["taskId"]
        if call is CREATE_WEBHOOK:
            async with self._opened(params) as given:
                answer = await transport.ask(call, given)
                await self.bind(task_id, answer.get("id"))
            return _with_address_of(params, answer)
        answer = await transport.ask(call, params)
        if call is DELETE_WEBHOOK:
            await self.relays.remove(
                upstream=self.upstream,
                owner=self.client.caller.key,
                task_id=task_id,
                webhook_id=params.get("id") or task_id,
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
        """Create a relay, and delete it again unless it is bound to a task.

        If the request's outcome is unknown, the relay is left to expire.
        """
        relay = self._unbound = await self.relays.open(self.upstream, self.client, webhook)
        own = {
            "url": self.inbox + relay.id,
            "token": relay.secret,
            "authentication": {"scheme": "Bearer", "credentials": relay.secret},
        }
        try:
            yield _with_address_of(own, webhook)
        except (Failed, Refusal):
            await self._drop()
            raise
        await self._drop()

    async def _drop(self) -> None:
        if self._unbound:
            await self.relays.remove(id=self._unbound.id)

    async def _shown(self, given: Object, task_id: str) -> Object | None:
        """Return the host's own webhook, or None if this caller did not create it here."""
        relay = await self.relays.find(self.upstream, given["url"].rpartition("/")[2])
        if relay is None or relay.task_id != task_id:
            return None
        return _with_address_of(relay.webhook, given)


def _with_address_of(source: Object, webhook: Object) -> Object:
    """Return `webhook` with the address and the secrets of `source`, and with no tenant."""
    return with_fields_of(source, without(webhook, "tenant"), "url", "token", "authentication")
