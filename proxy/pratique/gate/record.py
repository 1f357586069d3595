"""One operation's evidence. However the operation ends, it leaves one refusal or one receipt."""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import Connection

from pratique.core import strictjson
from pratique.core.descriptors import Effect
from pratique.core.digests import parsed_digest
from pratique.core.exchange import Answer, Clearance, Decision, Operation, Target, Unknown, UpstreamError
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.core.tasks import aside
from pratique.core.tracing import trace_id
from pratique.effects.stakes import Ending, Stake
from pratique.evidence.records import Along
from pratique.gate.budgets import FREE
from pratique.gate.parts import Parts
from pratique.store.payloads import Row

MAX_TEXT = 2048
"""Of a name or a reason in a record. A caller chooses them, and must not be able to fill the store."""
MAX_IDLE_INPUT = 64 << 10
"""Bytes of arguments that are kept of an operation which has no intent."""

_NOT_ACTED_ON = (RefusalType.CREDENTIAL_REFUSED, RefusalType.RATE_LIMITED)

log = logging.getLogger(__name__)


class Record:
    def __init__(self, parts: Parts, operation: Operation) -> None:
        self.parts = parts
        self.target = Target(operation.method.target, operation.name, operation.method.effect)
        self.arguments_digest = parsed_digest(operation.arguments)
        self.price = FREE
        self.provenance: Sequence[Object] = ()
        self.attempts = 0
        """How often the request may have reached the upstream."""
        self.answered = False
        self.is_large = False
        """Whether its answer is."""
        self.so_far: Answer | None = None
        """What a stream or a call with a key has answered. It stands if the operation is then broken off."""
        self.has_waited = False
        self.operation = operation
        self.span = parts.telemetry.begin(operation)
        self._began = self._lap = time.perf_counter()
        self._timings: dict[str, float] = {}
        self._notes: Object = {}
        self._input: bytes | None = None
        self._stakes: Sequence[Stake] = ()
        self._intending = False
        self._intended = False

    @property
    def sent(self) -> bool:
        return self.attempts > 0

    @property
    def has_intent(self) -> bool:
        return self._intending

    def note(self, **fields: Any) -> None:
        self._notes |= fields

    def decided(self, decision: Decision, document: bytes, provenance: Sequence[Object]) -> None:
        """`document` is what policy was asked."""
        self._mark("policy_ms")
        self._input, self.provenance = document, provenance
        self._notes["decision"] = decision.summary()

    def cleared(self, clearance: Clearance) -> None:
        self.note(upstream_revision=clearance.offer.survey.revision, audience=clearance.credential.audience)

    def retrying(self, failure: Unknown | Refusal) -> None:
        cause = failure.cause if isinstance(failure, Unknown) else failure.message
        self._notes.setdefault("retries", []).append({"after": cause[:MAX_TEXT], "attempts": self.attempts})

    async def intent(self, stakes: Sequence[Stake] = ()) -> None:
        """What has an effect or a stake is on disk before it is sent. Anything else only needs a store that works."""
        ledger = self.parts.stores.ledger
        ledger.require_healthy()
        if stakes or self.target.effect is not Effect.READ:
            fields = self._describe(attempts=1)
            along = [*(stake.place for stake in stakes), self._placed] if stakes else []
            # If this wait is cancelled the intent is still written, and the receipt follows it.
            self._stakes, self._intending = stakes, True
            try:
                await ledger.append("intent", self.operation.id, fields, sync=True, along=along, kept=self._kept(True))
            except Exception:
                self._stakes, self._intending, self._intended = (), False, False
                raise
        self._mark("clearance_ms")

    async def digest(self, answer: Answer) -> str:
        return await aside(parsed_digest, answer.body) if self.is_large else parsed_digest(answer.body)

    async def answer(self, answer: Answer, digest: str) -> None:
        failed = "tool-error" if answer.body.get("isError") is True else "ok"
        if answer.state_lost:
            self.note(reconnected=True)
        self.note(result_digest=digest)
        await self._end("error" if isinstance(answer, UpstreamError) else failed, answer)

    async def host_answer(self, body: Object) -> None:
        self.note(result_digest=parsed_digest(body))
        await self._end("ok")

    async def cancel(self) -> None:
        if self.so_far:
            self.note(reason="the host left before the end")
            await self.answer(self.so_far, parsed_digest(self.so_far.body))
            return
        self.note(reason="cancelled")
        await self._end("unknown" if self._in_doubt() else "cancelled")

    async def refuse(self, failure: Exception) -> Refusal:
        """Every way in which an operation can fail becomes a refusal."""
        refusal = self._refusal(failure)
        self.note(refusal=refusal.type.slug, reason=refusal.message[:MAX_TEXT])
        is_unknown = refusal.type is RefusalType.OUTCOME_UNKNOWN and self.sent
        await self._end("unknown" if is_unknown else "refused", refusal=refusal)
        return replace(refusal, sent=self.sent, operation_id=self.operation.id)

    def _refusal(self, failure: Exception) -> Refusal:
        if isinstance(failure, Refusal):
            return failure
        if isinstance(failure, Unknown):
            return self._lost(failure.type, failure.cause)
        if isinstance(failure, TimeoutError):
            return self._lost(RefusalType.DEADLINE_EXCEEDED, f"it took more than {self.parts.upstream.deadline:g} s")
        log.error("operation %s failed", self.operation.id, exc_info=failure)
        return self._lost(RefusalType.INTERNAL_ERROR, "pratique met a fault of its own")

    def _in_doubt(self) -> bool:
        return self.sent and self.target.effect is not Effect.READ and not self.answered

    def _lost(self, refusal: RefusalType, cause: str) -> Refusal:
        name = self.parts.name
        if self._in_doubt():
            advice = "It may have taken effect, so find out before you repeat it."
            return Refusal(RefusalType.OUTCOME_UNKNOWN, f"The call to {name} got no answer: {cause}. {advice}")
        return Refusal(refusal, f"The request to {name} failed: {cause}.")

    def _placed(self, connection: Connection) -> None:
        self._intended = True

    async def _end(self, outcome: str, answer: Answer | None = None, refusal: Refusal | None = None) -> None:
        self._timings["total_ms"] = round((time.perf_counter() - self._began) * 1000, 3)
        fields = {**self._describe(self.attempts), "outcome": outcome, "timings": self._timings}
        self.parts.telemetry.end(self.span, fields)
        self.parts.on_end(fields, self._input)
        kind = "receipt" if self.sent or self._intending or answer else "refusal"
        along = [self._settling(outcome, answer, refusal)] if self._stakes else []
        kept = () if self._intending else self._kept(False)
        try:
            await self.parts.stores.ledger.append(kind, self.operation.id, fields, sync=False, along=along, kept=kept)
        except Refusal:
            log.warning("the end of operation %s could not be recorded", self.operation.id)

    def _settling(self, outcome: str, answer: Answer | None, refusal: Refusal | None) -> Along:
        turned_down = refusal is not None and refusal.type in _NOT_ACTED_ON
        acted = self.answered or (self._in_doubt() and not turned_down)
        undelivered = self.answered and (answer is None or not self.operation.host_is_there())
        ending = Ending(answer or self.so_far, refusal, self.attempts, acted, outcome == "unknown", undelivered)

        def settle(connection: Connection) -> None:
            for stake in self._stakes if self._intended else ():
                stake.settle(connection, ending)

        return settle

    def _kept(self, whole: bool) -> Sequence[Row]:
        if not self.parts.release.settings.retention.arguments:
            return ()
        document = self._input or strictjson.dumps({"arguments": self.operation.arguments})
        if len(document) > MAX_IDLE_INPUT and not whole:
            return ()
        return [self.parts.stores.payloads.row(self.operation.id, "input", document)]

    def _mark(self, step: str) -> None:
        now = time.perf_counter()
        self._timings[step] = round((now - self._lap) * 1000, 3)
        self._lap = now

    def _describe(self, attempts: int) -> Object:
        operation, target = self.operation, self.target
        return {
            "caller": operation.caller.summary(),
            "protocol": operation.method.protocol,
            "method": operation.method.name,
            "upstream": self.parts.name,
            "release": self.parts.release.digest,
            "revision": operation.viewer.revision,
            "arguments_digest": self.arguments_digest,
            "trace_id": trace_id(self.span.trace),
            "target": {
                "kind": target.kind,
                "name": target.name[:MAX_TEXT],
                "effect": target.effect,
                "digest": target.digest,
                "labels": target.labels,
            },
            "attempts": attempts,
            **({"cost": self.price * attempts} if self.price else {}),
            **self._notes,
        }
