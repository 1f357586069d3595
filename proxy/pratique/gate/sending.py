"""The only caller of `Back.send`. It tries again only where that can't cause a second effect."""

import asyncio

from msgspec import structs

from pratique.core.descriptors import Effect
from pratique.core.exchange import Clearance, Outdated, Result, Target, Unknown, UpstreamError
from pratique.core.refusals import Refusal, RefusalType
from pratique.gate.health import is_outage
from pratique.gate.parts import Parts, Visit
from pratique.gate.pins import PinStep
from pratique.gate.record import Record
from pratique.gate.screen import Screen

REPEATABLE = "repeatable"
"""The label by which a maintainer marks a read as safe to send again."""
RECHECKS = 3


class SendStep:
    def __init__(self, parts: Parts, pins: PinStep) -> None:
        self._parts = parts
        self._pins = pins

    def most_attempts(self, target: Target) -> int:
        is_repeatable = REPEATABLE in target.labels and target.effect is Effect.READ
        return 1 + self._parts.upstream.retries if is_repeatable else 1

    async def send(self, clearance: Clearance, visit: Visit, screen: Screen, record: Record) -> Result | UpstreamError:
        retries = 0
        while True:
            try:
                return await self._attempt(clearance, visit, screen, record)
            except (Unknown, Refusal) as failure:
                is_safe = not record.sent or record.attempts < self.most_attempts(record.target)
                may_retry = is_outage(failure) and is_safe and not screen.has_spoken
                if not may_retry or retries >= self._parts.upstream.retries or clearance.operation.method.lasting:
                    raise
                pause = self._parts.health.pause_before_retry(retries)
                if pause is None:
                    raise
                record.retrying(failure)
            retries += 1
            await asyncio.sleep(pause)

    async def _attempt(
        self, clearance: Clearance, visit: Visit, screen: Screen, record: Record
    ) -> Result | UpstreamError:
        """If the connection or the list has changed since the pin was checked, the same form must still be offered."""
        for _ in range(RECHECKS):
            record.attempts += 1
            try:
                return await self._parts.back.send(clearance, screen)
            except Outdated:
                record.attempts -= 1
            except Refusal as refusal:
                record.attempts -= not refusal.sent
                raise
            offer, descriptor = await self._pins.require(visit, clearance.operation)
            if descriptor != clearance.descriptor:
                break
            clearance = structs.replace(clearance, offer=offer, rechecked=True)
            record.cleared(clearance)
        message = f"{self._parts.name} changed while the request was being checked, and has not acted on it. Try again."
        raise Refusal(RefusalType.UPSTREAM_UNAVAILABLE, message, retry_after=1)
