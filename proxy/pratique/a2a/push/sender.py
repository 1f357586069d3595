"""Delivers stored pushes to hosts' webhooks, in order.

Each batch passes the gate as one operation of the task's owner.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress

from pratique.a2a import legacy, progress
from pratique.a2a.methods import PUSH, PUSH_TOKEN, TASK
from pratique.a2a.tracking import TaskTracker
from pratique.core import strictjson
from pratique.core.descriptors import CARD
from pratique.core.exchange import (
    Event,
    Operation,
    OwnedId,
    SilentHost,
)
from pratique.core.jsonrpc import member
from pratique.core.refusals import Refusal, RefusalType
from pratique.net.egress import Egress
from pratique.net.http import Unreachable
from pratique.outbox.runner import LEASE, JobRunner, next_attempt
from pratique.store.relays import BATCH, Push, PushRelay, Relays, StoredRelay, due, lease

HOLD = 60
"""The longest time, in seconds, that a chunk waits for the rest of its artifact."""

_TEMPORARY = (
    RefusalType.UNANSWERED,
    RefusalType.QUARANTINED,
    RefusalType.POLICY_ERROR,
    RefusalType.INTERNAL_ERROR,
)

log = logging.getLogger(__name__)


class PushSender:
    """Takes each relay that is due, delivers its pushes, and schedules any retry."""

    def __init__(self, egress: Callable[[], Egress], relays: Relays, tracker: TaskTracker) -> None:
        self._egress = egress
        self._relays = relays
        self._tracker = tracker
        self.jobs = JobRunner(
            relays.store,
            due,
            lambda tx, relay: lease(tx, relay.id, LEASE),
            self._send_batch,
            tracker.has_agents,
        )

    async def _send_batch(self, stored: StoredRelay) -> None:
        relay = self._relays.decrypted(stored)
        pushes = await self._relays.waiting(relay.id)
        seen = pushes[-1].number if pushes else 0
        # A push that came before the task was known may turn out to be about another task.
        own = [push for push in pushes if progress.task_id(push.event) in (None, relay.task_id)]
        webhook = _HostWebhook(relay, own, self._egress(), self._relays)
        if foreign := [push.number for push in pushes if push.number not in webhook.waiting]:
            await self._relays.acknowledge(relay.id, foreign, LEASE)
        try:
            is_full = len(pushes) == BATCH
            refusal = await self._deliver(relay, webhook, flush=is_full) if own else None
        except asyncio.CancelledError:
            with suppress(Refusal):
                await self._relays.release(relay.id, seen, stored.attempts, time.time())
            raise
        left = list(webhook.waiting.values())
        failures = 1 if len(left) < len(own) else stored.attempts + 1
        if refusal is None:
            await self._relays.release(
                relay.id, seen, 0, left[0].created_at + HOLD if left else None
            )
        elif (refusal.type.retry or refusal.type in _TEMPORARY) and (at := next_attempt(failures)):
            await self._relays.release(relay.id, seen, failures, at)
        else:
            log.warning("%d pushes from %s were dropped: %s", len(left), relay.upstream, refusal)
            await self._relays.acknowledge(relay.id, list(webhook.waiting), LEASE)
            await self._relays.release(relay.id, seen, 0, None)

    async def _deliver(
        self, relay: PushRelay, webhook: "_HostWebhook", *, flush: bool
    ) -> Refusal | None:
        task_id = relay.task_id or ""
        pushes = list(webhook.waiting.values())
        params = {
            "pushes": [{"number": push.number, "event": push.event} for push in pushes],
            "flush": flush or pushes[0].created_at + HOLD <= time.time(),
        }
        arguments = {"id": task_id, "url": relay.webhook["url"]}
        operation = Operation(
            PUSH, relay.client, task_id, arguments, params, CARD, (OwnedId(TASK, task_id),)
        )
        outcome = await self._tracker.run(relay.upstream, operation, webhook)
        return outcome if isinstance(outcome, Refusal) else None


class _HostWebhook(SilentHost):
    """Posts each push that the gate lets through, and acknowledges it by its number."""

    def __init__(
        self, relay: PushRelay, pushes: list[Push], egress: Egress, relays: Relays
    ) -> None:
        self.waiting = {push.number: push for push in pushes}
        """The pushes that have not been delivered yet, oldest first."""
        self._relay = relay
        self._egress = egress
        self._relays = relays

    async def notify(self, event: Event) -> None:
        push = next(iter(self.waiting.values()))
        if event.number != push.number:
            raise Refusal(RefusalType.UNANSWERED, "An earlier push must be delivered first.")
        config = self._relay.webhook
        proof = member(config, "authentication")
        headers = {"content-type": push.media_type}
        if config.get("token"):
            headers[PUSH_TOKEN] = config["token"]
        if proof.get("scheme") and proof.get("credentials"):
            headers["authorization"] = f"{proof['scheme']} {proof['credentials']}"
        reply = legacy.write(event.params, "Reply") if push.is_legacy else event.params
        body = strictjson.dumps(reply)
        try:
            answer = await self._egress.fetch("POST", config["url"], headers=headers, body=body)
        except Unreachable as failure:
            message = f"The webhook did not take a push: {failure}."
            raise Refusal(RefusalType.UNANSWERED, message, sent=True) from None
        if not 200 <= answer.status < 300:
            message = f"The webhook answered a push with HTTP {answer.status}."
            raise Refusal(RefusalType.UNANSWERED, message, sent=True)
        del self.waiting[push.number]
        await self._relays.acknowledge(self._relay.id, [push.number], LEASE)
