"""The idempotency step: a repeat gets its predecessor's outcome, or is refused. It is never sent."""

import asyncio
import time
from dataclasses import replace
from functools import partial

from msgspec import structs

from pratique.core.descriptors import Effect
from pratique.core.digests import value_digest
from pratique.core.exchange import Offer, Operation, Result, UpstreamError
from pratique.core.refusals import Refusal, RefusalType
from pratique.effects.claims import Claim, Earlier, State
from pratique.gate.again import Again
from pratique.gate.parts import Parts
from pratique.gate.record import Record

LONGEST_POLL = 0.5

_WHY = {
    State.RUNNING: "is still running",
    State.DONE: "was carried out, although its result did not reach you",
}


class RepeatStep:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._stores = parts.stores
        self._settings = parts.release.settings.idempotency

    def claim(self, operation: Operation, record: Record, deadline: float) -> Claim | None:
        """Most hosts send no key, so an irreversible call without one is known by its content."""
        key = operation.idempotency_key
        if key is None and (record.target.effect is not Effect.IRREVERSIBLE or not self._settings.window):
            return None
        payload = value_digest(
            operation.content or [operation.method.name, record.target.name, record.arguments_digest]
        )
        claim_id = value_digest([operation.caller.key, self._parts.name, key, None if key else payload])
        lifetime = self._settings.keys if key else self._settings.window
        writer, payloads = self._stores.ledger.writer_id, self._stores.payloads
        return Claim(claim_id, payload, operation.id, writer, key is not None, deadline, lifetime, payloads)

    async def stored(self, claim: Claim, offer: Offer, record: Record) -> Result | UpstreamError | None:
        """The outcome of the claim's earlier holder. Raises `Again` to wait for one."""
        earlier = await self._stores.claims.earlier(claim.id)
        if earlier is None:
            return None
        details = {"earlier_operation_id": earlier.operation_id}
        record.note(repeats=earlier.operation_id)
        if earlier.payload != claim.payload:
            message = "This idempotency key was used for another call. Use a new key."
            raise Refusal(RefusalType.IDEMPOTENCY_CONFLICT, message, details=details)
        if earlier.state is State.UNKNOWN:
            message = "The same call was sent before and got no answer, so it is not sent again. Ask your person."
            raise Refusal(RefusalType.OUTCOME_UNKNOWN, message, details={**details, "may_have_been_sent": True})
        if not claim.keyed:
            message = f"The same call {_WHY[earlier.state]}, so it is not sent again. Check what it did."
            wait = None if earlier.state is State.RUNNING else round(earlier.expires_at - time.time())
            raise Refusal(RefusalType.DUPLICATE, message, retry_after=wait, details=details)
        if earlier.state is State.RUNNING:
            raise Again(partial(self._until_ended, claim))
        return await self._outcome(earlier, offer)

    async def _outcome(self, earlier: Earlier, offer: Offer) -> Result | UpstreamError:
        stored = await self._stores.payloads.get(earlier.operation_id, "result")
        if stored is None:
            message = "The call with this key was sent, and there is no result to give. It is not sent again."
            raise Refusal(RefusalType.DUPLICATE, message, details={"earlier_operation_id": earlier.operation_id})
        then = structs.replace(offer, survey=replace(offer.survey, revision=stored["revision"]))
        return Result(stored["result"], then) if "result" in stored else UpstreamError(stored["error"], then)

    async def _until_ended(self, claim: Claim) -> None:
        pause = 0.01
        while (earlier := await self._stores.claims.earlier(claim.id)) and earlier.state is State.RUNNING:
            await asyncio.sleep(pause)
            pause = min(2 * pause, LONGEST_POLL)
