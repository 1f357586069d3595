"""The only code that sends an operation upstream. It retries only where that can't act twice."""

import asyncio
from dataclasses import dataclass

from msgspec import structs

from pratique.core.exchange import (
    Clearance,
    Outdated,
    Result,
    Screened,
    Unknown,
    UpstreamClient,
    UpstreamError,
)
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.steps import Pinned
from pratique.gate.pins import PinCheck
from pratique.gate.recorder import MAX_TEXT
from pratique.gate.state import CallState
from pratique.limits.breaker import CircuitBreaker, is_outage

MOST_RECHECKS = 3


@dataclass(frozen=True)
class Sender:
    name: str
    upstream: UpstreamClient
    pins: PinCheck
    breaker: CircuitBreaker
    most_retries: int

    async def send(
        self, call: CallState, clearance: Clearance, pinned: Pinned, screen: Screened
    ) -> Result | UpstreamError:
        delivery = call.delivery
        while True:
            try:
                answer = await self._send_once(call, clearance, screen)
                delivery.is_answered = True
                return answer
            except (Unknown, Refusal) as failure:
                may_retry = (
                    is_outage(failure)
                    and delivery.attempts < pinned.most_attempts
                    and len(delivery.retries) < self.most_retries
                    and not delivery.has_spoken
                    and not call.operation.method.lasting
                )
                pause = (
                    self.breaker.pause_before_retry(len(delivery.retries)) if may_retry else None
                )
                if pause is None:
                    raise
                cause = failure.cause if isinstance(failure, Unknown) else failure.message
                delivery.retries.append({"after": cause[:MAX_TEXT], "attempts": delivery.attempts})
            await asyncio.sleep(pause)

    async def _send_once(
        self, call: CallState, clearance: Clearance, screen: Screened
    ) -> Result | UpstreamError:
        """If the connection or the list has changed, the same form must still be on offer."""
        for _ in range(MOST_RECHECKS):
            call.delivery.attempts += 1
            try:
                return await self.upstream.send(clearance, screen)
            except Outdated:
                call.delivery.attempts -= 1
            except Refusal as refusal:
                call.delivery.attempts -= not refusal.sent
                raise
            pinned = await self.pins.require(clearance.auth, clearance.operation)
            if pinned.descriptor != clearance.descriptor:
                break
            clearance = structs.replace(clearance, offer=pinned.offer, rechecked=True)
            call.attempt.step = clearance
        cause = f"{self.name} changed while the request was being checked"
        message = f"{cause}, and has not acted on it. Try again."
        raise Refusal(RefusalType.UPSTREAM_UNAVAILABLE, message, retry_after=1)
