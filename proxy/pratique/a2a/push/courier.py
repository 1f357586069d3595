"""Delivers stored pushes, in order. Each round of deliveries is an operation of the task's owner."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from pratique.a2a import legacy, progress
from pratique.a2a.methods import PUSH, PUSH_TOKEN, TASK
from pratique.a2a.push.relays import BATCH, Push, Relay, Relays
from pratique.a2a.rounds import Rounds
from pratique.a2a.trail import Trail
from pratique.core import strictjson
from pratique.core.descriptors import CARD
from pratique.core.exchange import Answers, Event, Held, Operation, Questions, Unanswered
from pratique.core.jsonrpc import member
from pratique.core.refusals import Refusal, RefusalType
from pratique.gate.gates import Current
from pratique.net.egress import Egress
from pratique.net.http import Unreachable

PAUSES = (1, 2, 5, 15, 60, 300, 900, 3600)
"""After each failure in a row. After the last, the waiting pushes are dropped."""
HOLD = 60
"""The longest that a chunk waits for the rest of its artifact."""
LEASE = 30

_MAY_PASS = (RefusalType.UNANSWERED, RefusalType.QUARANTINED, RefusalType.POLICY_ERROR, RefusalType.INTERNAL_ERROR)

log = logging.getLogger(__name__)


class Courier:
    def __init__(self, current: Current, egress: Callable[[], Egress], relays: Relays, trail: Trail) -> None:
        self._current = current
        self._egress = egress
        self._relays = relays
        self._trail = trail
        self.rounds = Rounds(current, lambda most: relays.take_due(most, LEASE), self._round)

    async def _round(self, relay: Relay) -> None:
        pushes = await self._relays.waiting(relay.id)
        seen = pushes[-1].number if pushes else 0
        # Those that came before the task was known have not been checked against it.
        own = [push for push in pushes if progress.task_id(push.event) in (None, relay.task_id)]
        webhook = _Webhook(
            relay, own, self._egress(), lambda push: self._relays.done_with(relay.id, push.number, LEASE)
        )
        try:
            refusal = await self._deliver(relay, webhook, flush=len(pushes) == BATCH) if own else None
        except asyncio.CancelledError:
            with suppress(Refusal):
                await self._relays.put_back(relay.id, seen, relay.failures, time.time())
            raise
        failures = 1 if len(webhook.waiting) < len(own) else relay.failures + 1
        if refusal is None and webhook.waiting:
            await self._relays.put_back(relay.id, seen, 0, webhook.waiting[0].created_at + HOLD)
        elif refusal and (refusal.type.retry or refusal.type in _MAY_PASS) and failures <= len(PAUSES):
            await self._relays.put_back(relay.id, seen, failures, time.time() + PAUSES[failures - 1])
        else:
            if refusal:
                log.warning("%d pushes from %s were dropped: %s", len(webhook.waiting), relay.upstream, refusal)
            await self._relays.done_with(relay.id, seen, LEASE)
            await self._relays.put_back(relay.id, seen, 0, None)

    async def _deliver(self, relay: Relay, webhook: "_Webhook", *, flush: bool) -> Refusal | None:
        gate, task_id = self._current(relay.viewer.caller).agents.get(relay.upstream), relay.task_id or ""
        if gate is None:
            return Refusal(RefusalType.NOT_FOUND, "The agent has been removed from the configuration.")
        flush = flush or webhook.waiting[0].created_at + HOLD <= time.time()
        params = {"events": [push.event for push in webhook.waiting], "flush": flush}
        arguments = {"id": task_id, "url": relay.webhook["url"]}
        operation = Operation(PUSH, relay.viewer, task_id, arguments, params, CARD, (Held(TASK, task_id),))
        outcome = await self._trail.run(gate, operation, webhook)
        return outcome if isinstance(outcome, Refusal) else None


class _Webhook:
    """The host of a push. It is told of the waiting pushes one by one, as the gate has screened them."""

    def __init__(
        self, relay: Relay, waiting: list[Push], egress: Egress, delivered: Callable[[Push], Awaitable[None]]
    ) -> None:
        self.waiting = list(waiting)
        self._config = relay.webhook
        self._egress = egress
        self._delivered = delivered

    async def notify(self, event: Event) -> None:
        push, proof = self.waiting[0], member(self._config, "authentication")
        headers = {"content-type": push.media_type}
        if self._config.get("token"):
            headers[PUSH_TOKEN] = self._config["token"]
        if proof.get("scheme") and proof.get("credentials"):
            headers["authorization"] = f"{proof['scheme']} {proof['credentials']}"
        body = strictjson.dumps(legacy.write(event.params, "Reply") if push.is_legacy else event.params)
        try:
            status = (await self._egress.fetch("POST", self._config["url"], headers=headers, body=body)).status
        except Unreachable as failure:
            raise Refusal(RefusalType.UNANSWERED, f"The webhook did not take a push: {failure}.", sent=True) from None
        if not 200 <= status < 300:
            raise Refusal(RefusalType.UNANSWERED, f"The webhook answered a push with HTTP {status}.", sent=True)
        await self._delivered(self.waiting.pop(0))

    async def ask(self, questions: Questions) -> Answers:
        raise Unanswered({})
