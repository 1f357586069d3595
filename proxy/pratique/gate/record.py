"""One operation's evidence. However the operation ends, it leaves one refusal or one receipt."""

import logging
import time
from dataclasses import replace

from pratique.core.descriptors import Effect
from pratique.core.digests import value_digest
from pratique.core.exchange import Clearance, Decision, Operation, Target, Unknown
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.gate.parts import Parts

MAX_TEXT = 2048
"""Of a name or a reason in a record. A caller chooses them, and must not be able to fill the store."""

log = logging.getLogger(__name__)


class Record:
    def __init__(self, parts: Parts, operation: Operation) -> None:
        self._parts = parts
        self._operation = operation
        self._began = self._lap = time.perf_counter()
        self._timings: dict[str, float] = {}
        self._intended = False
        self.sent = False
        self.answered = False
        self.target = Target(operation.method.target, operation.name, operation.method.effect)
        self._fields: Object = {
            "caller": operation.caller.summary(),
            "protocol": operation.method.protocol,
            "method": operation.method.name,
            "upstream": parts.name,
            "release": parts.release.digest,
            "revision": operation.viewer.revision,
            "arguments_digest": value_digest(operation.arguments),
            "trace_id": operation.trace_id,
        }

    @property
    def has_effect(self) -> bool:
        return self.target.effect is not Effect.READ

    def lap(self, step: str) -> None:
        now = time.perf_counter()
        self._timings[step] = round((now - self._lap) * 1000, 3)
        self._lap = now

    def decided(self, decision: Decision) -> None:
        self.lap("policy_ms")
        rules = {rule: getattr(decision, rule) for rule in ("deny", "confirm", "escalate", "approvers", "redact")}
        fired = {rule: [text[:MAX_TEXT] for text in texts[:20]] for rule, texts in rules.items() if texts}
        self._fields["decision"] = {"allow": decision.allow, **({"hide": True} if decision.hide else {}), **fired}

    def cleared(self, clearance: Clearance) -> None:
        self._fields["upstream_revision"] = clearance.offer.survey.revision
        self._fields["audience"] = clearance.credential.audience

    async def intent(self) -> None:
        """What has an effect is on disk before it is sent. What has none only needs a store that works."""
        self._parts.ledger.require_healthy()
        if self.has_effect:
            self._intended = True
            await self._parts.ledger.append("intent", self._operation.id, self._describe(), sync=True)
        self.lap("clearance_ms")

    async def answer(self, body: Object, *, error: bool = False, reconnected: bool = False) -> None:
        outcome = "error" if error else "tool-error" if body.get("isError") is True else "ok"
        ending: Object = {"outcome": outcome, "result_digest": value_digest(body)}
        await self._write({**ending, "reconnected": True} if reconnected else ending)

    async def cancel(self) -> None:
        await self._write({"outcome": "unknown" if self._in_doubt() else "cancelled", "reason": "cancelled"})

    async def refuse(self, failure: Exception) -> Refusal:
        """Every way in which an operation can fail becomes a refusal."""
        refusal = self._refusal(failure)
        self.sent = refusal.sent or self.answered
        outcome = "unknown" if refusal.type is RefusalType.OUTCOME_UNKNOWN else "refused"
        await self._write({"outcome": outcome, "refusal": refusal.type.slug, "reason": refusal.message[:MAX_TEXT]})
        return replace(refusal, sent=self.sent, operation_id=self._operation.id)

    def _refusal(self, failure: Exception) -> Refusal:
        if isinstance(failure, Refusal):
            return failure
        if isinstance(failure, Unknown):
            return self._lost(failure.type, failure.cause)
        if isinstance(failure, TimeoutError):
            return self._lost(RefusalType.DEADLINE_EXCEEDED, f"it took more than {self._parts.upstream.deadline:g} s")
        log.error("operation %s failed", self._operation.id, exc_info=failure)
        return self._lost(RefusalType.INTERNAL_ERROR, "pratique met a fault of its own")

    def _in_doubt(self) -> bool:
        return self.sent and self.has_effect and not self.answered

    def _lost(self, refusal: RefusalType, cause: str) -> Refusal:
        name = self._parts.name
        if self._in_doubt():
            advice = "It may have taken effect, so find out before you repeat it."
            return Refusal(RefusalType.OUTCOME_UNKNOWN, f"The call to {name} got no answer: {cause}. {advice}", True)
        return Refusal(refusal, f"The request to {name} failed: {cause}.", self.sent)

    async def _write(self, ending: Object) -> None:
        self._timings["total_ms"] = round((time.perf_counter() - self._began) * 1000, 3)
        fields = {**self._describe(), **ending, "timings": self._timings}
        kind = "receipt" if self.sent or self._intended else "refusal"
        try:
            await self._parts.ledger.append(kind, self._operation.id, fields, sync=False)
        except Refusal:
            log.warning("the end of operation %s could not be recorded", self._operation.id)

    def _describe(self) -> Object:
        target = self.target
        return {
            **self._fields,
            "target": {
                "kind": target.kind,
                "name": target.name[:MAX_TEXT],
                "effect": target.effect.value,
                "digest": target.digest,
                "labels": list(target.labels),
            },
        }
