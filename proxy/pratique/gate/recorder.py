"""Writes an operation's evidence: an intent before it is sent, and a receipt or refusal after."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from pratique.core import strictjson
from pratique.core.descriptors import OUTWARD, Effect
from pratique.core.digests import bytes_digest, parsed_digest
from pratique.core.exchange import (
    Answer,
    Clearance,
    ClientContext,
    Operation,
    Unknown,
    ending_of,
    new_operation_id,
)
from pratique.core.refusals import Refusal, RefusalType, ScopeWanted
from pratique.core.steps import Replay, Wait
from pratique.core.strictjson import Object
from pratique.core.tasks import one_pass
from pratique.core.tracing import trace_id, with_baggage_of
from pratique.evidence.ledger import Ledger
from pratique.evidence.people import People
from pratique.gate.health import Health
from pratique.gate.state import Attempt, CallState
from pratique.store.payloads import Payloads, Row
from pratique.store.reservations import Ending, LostRace, Reservation
from pratique.store.transactions import Transaction
from pratique.telemetry import Telemetry
from pratique.workspace.release import Release

MAX_TEXT = 2048
"""The longest name or reason in a record. A caller chooses them, and must not fill the store."""
MAX_HOST_TEXT = 200
MAX_IDLE_INPUT = 64 << 10
"""The most bytes of input that are kept of an operation which has no intent."""

_NOT_ACTED_ON = (RefusalType.CREDENTIAL_REFUSED, RefusalType.RATE_LIMITED)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Recorder:
    ledger: Ledger
    payloads: Payloads
    people: People
    telemetry: Telemetry
    on_end: Callable[[Object, bytes | None], None]
    """Called when an operation ends, with its last record and its policy input.

    A canary uses it to compare two releases.
    """
    health: defaultdict[str, Health] = field(default_factory=lambda: defaultdict(Health))
    """By upstream. Every release and every host on stdio shares it."""

    def begin(self, upstream: str, operation: Operation, release: Release) -> CallState:
        self.people.note(operation.caller, release.settings.retention.names)
        trace = operation.trace and with_baggage_of(operation.trace, self.telemetry.baggage)
        span = self.telemetry.traces.begin(operation, trace) if self.telemetry.traces else None
        return CallState(upstream, operation, Attempt(release), span.trace if span else trace, span)

    async def intent(self, call: CallState, reservations: Sequence[Reservation]) -> bool:
        """Put a call on disk together with its reservations. Return False if it lost a race.

        A read that reserves nothing and stays inside only needs a store that works.
        """
        self.ledger.require_healthy()
        delivery, target = call.delivery, call.target
        labels = call.attempt.release.settings.upstreams[call.upstream].labels
        if reservations or target.effect is not Effect.READ or OUTWARD & {*target.labels, *labels}:

            def reserve(tx: Transaction) -> None:
                for reservation in reservations:
                    reservation.place(tx)
                delivery.reserved = reservations

            # If this wait is cancelled the intent is still written, and the receipt follows it.
            delivery.has_intent, delivery.is_reserving = True, bool(reservations)
            try:
                await self.ledger.append(
                    "intent",
                    call.operation.id,
                    describe(call, attempts=1),
                    sync=True,
                    hooks=[reserve] if reservations else [],
                    kept=self._kept_input(call),
                )
            except Exception as failure:
                delivery.has_intent, delivery.is_reserving, delivery.reserved = False, False, ()
                if isinstance(failure, LostRace):
                    return False
                raise
        call.cleared = time.perf_counter()
        return True

    async def digest(self, call: CallState, answer: Answer) -> str:
        return await one_pass(call.delivery.size, partial(parsed_digest, answer.body))

    async def answered(self, call: CallState, answer: Answer, digest: str, **more: object) -> None:
        fields: Object = {"result_digest": digest, **more}
        if answer.state_lost:
            fields["reconnected"] = True
        await self._end(call, ending_of(answer), fields, answer)

    async def answered_by_host(self, call: CallState, digest: str) -> None:
        await self._end(call, "ok", {"result_digest": digest})

    async def cancelled(self, call: CallState) -> None:
        """Record that the host gave up. No protocol has an upstream acknowledge that."""
        is_running = call.delivery.attempts > 0 and not call.delivery.is_answered
        fields: Object = {"cancellation_acknowledged": False} if is_running else {}
        if so_far := call.delivery.so_far:
            reason = "the host left before the end"
            await self.answered(call, so_far, parsed_digest(so_far.body), reason=reason, **fields)
        else:
            outcome = "unknown" if call.is_in_doubt else "cancelled"
            await self._end(call, outcome, {"reason": "cancelled", **fields})

    async def refused(self, call: CallState, failure: Exception) -> Refusal:
        """Record any way in which an operation can fail, and return it as a refusal."""
        refusal, is_sent = _as_refusal(call, failure), call.delivery.attempts > 0
        if call.has_acted and refusal.type.retry:
            advice = "The upstream has answered, so it may have taken effect. Do not repeat it."
            refusal = replace(
                refusal, message=f"{refusal.message} {advice}", retry_after=None, is_final=True
            )
        fields = {"refusal": refusal.type.slug, "reason": refusal.message[:MAX_TEXT]}
        is_unknown = refusal.type is RefusalType.OUTCOME_UNKNOWN and is_sent
        outcome = "unknown" if is_unknown else "refused"
        await self._end(call, outcome, fields | _citations(refusal), refusal=refusal)
        return replace(
            refusal, sent=is_sent, operation_id=call.operation.id, is_repeatable=call.is_repeatable
        )

    async def turned_away(
        self,
        protocol: str,
        method: str,
        client: ClientContext,
        upstream: str | None,
        release: Release,
        why: Refusal,
    ) -> Refusal:
        """Record the refusal of a request that could not be made into an operation."""
        self.people.note(client.caller, release.settings.retention.names)
        operation_id = new_operation_id()
        fields = {
            "caller": client.caller.summary(),
            "protocol": protocol,
            "method": method[:MAX_TEXT],
            "upstream": upstream,
            "release": release.digest,
            "revision": client.revision,
            **_host_of(client),
            **_toolset_of(client),
            "outcome": "refused",
            "refusal": why.type.slug,
            "reason": why.message[:MAX_TEXT],
        }
        try:
            await self.ledger.append("refusal", operation_id, fields, sync=False)
        except Refusal:
            log.warning("the refusal of operation %s could not be recorded", operation_id)
        return replace(why, operation_id=operation_id)

    async def _end(
        self,
        call: CallState,
        outcome: str,
        more: Object,
        answer: Answer | None = None,
        refusal: Refusal | None = None,
    ) -> None:
        delivery, verdict = call.delivery, call.attempt.verdict
        fields = describe(call, delivery.attempts) | more
        fields |= {"outcome": outcome, "timings": _timings(call)}
        if call.operation.method.cancels and delivery.attempts:
            fields["cancellation_acknowledged"] = outcome == "ok"
        if call.span:
            call.span.end(fields)
        if self.telemetry.metrics:
            self.telemetry.metrics.ended(fields)
        self.health[call.upstream].ended(call, refusal)
        self.on_end(fields, verdict.policy_input if verdict else None)

        was_turned_down = isinstance(refusal, ScopeWanted) or (
            refusal is not None and refusal.type in _NOT_ACTED_ON
        )
        ending = Ending(
            answer or delivery.so_far,
            delivery.attempts,
            acted=delivery.is_answered or (call.is_in_doubt and not was_turned_down),
            unknown=outcome == "unknown",
            undelivered=delivery.is_answered and not (answer and call.operation.host_is_there()),
        )

        def settle(tx: Transaction) -> None:
            for reservation in delivery.reserved:
                reservation.settle(tx, ending)

        try:
            await self.ledger.append(
                "receipt" if delivery.attempts or delivery.has_intent or answer else "refusal",
                call.operation.id,
                fields,
                sync=False,
                hooks=[settle] if delivery.is_reserving else [],
                kept=() if delivery.has_intent else self._kept_input(call, MAX_IDLE_INPUT),
            )
        except Refusal:
            log.warning("the end of operation %s could not be recorded", call.operation.id)

    def _kept_input(self, call: CallState, most: float = math.inf) -> Sequence[Row]:
        """Return the encrypted policy input that is stored with a record, if one is."""
        if not call.attempt.release.settings.retention.arguments:
            return ()
        if verdict := call.attempt.verdict:
            document = verdict.policy_input
        else:
            document = strictjson.dumps({"arguments": call.operation.arguments})
        if len(document) > most:
            return ()
        return [self.payloads.row(call.operation.id, "input", document)]


def describe(call: CallState, attempts: int) -> Object:
    """Return the fields that an operation's intent and its last record have in common."""
    operation, target, found = call.operation, call.target, call.attempt
    key = operation.idempotency_key
    fields: Object = {
        "caller": operation.caller.summary(),
        "protocol": operation.method.protocol,
        "method": operation.method.name,
        "upstream": call.upstream,
        "release": found.release.digest,
        "revision": operation.client.revision,
        **_host_of(operation.client),
        **_toolset_of(operation.client),
        **({"idempotency_key_digest": bytes_digest(key.encode())} if key else {}),
        **_cause_of(operation),
        "arguments_digest": operation.arguments_digest,
        "trace_id": trace_id(call.trace),
        "target": {
            "kind": target.kind,
            "name": target.name[:MAX_TEXT],
            "effect": target.effect,
            "digest": target.digest,
            "labels": target.labels,
        },
        "attempts": attempts,
    }
    if found.pinned and found.pinned.price:
        fields["cost"] = found.pinned.price * attempts
        fields["currency"] = found.release.settings.upstreams[call.upstream].currency
    if waived := found.waived:
        fields["observed"] = "refuse"
        fields["waived"] = {"refusal": waived.type.slug, "reason": waived.message[:MAX_TEXT]}
    if verdict := found.verdict:
        fields["decision"] = verdict.decision.summary()
        if observed := verdict.observed:
            fields["observed"] = observed
    if found.approval:
        fields |= found.approval.citation()
    if call.delivery.retries:
        fields["retries"] = call.delivery.retries
    match found.step:
        case Clearance(offer=offer, credential=credential):
            fields |= {"upstream_revision": offer.survey.revision, "audience": credential.audience}
        case Replay(operation_id=earlier):
            fields["repeats"] = earlier
        case Wait(otherwise=refusal):
            fields |= _citations(refusal)
    return fields


def _host_of(client: ClientContext) -> Object:
    """Return the name and version that the host has given itself. Nothing verifies them."""
    given = {name: (client.info or {}).get(name) for name in ("name", "version")}
    host = {name: text[:MAX_HOST_TEXT] for name, text in given.items() if isinstance(text, str)}
    return {"host": host} if host else {}


def _toolset_of(client: ClientContext) -> Object:
    return {"toolset": client.toolset} if client.toolset else {}


def _cause_of(operation: Operation) -> Object:
    """Return `probe_for` or `fallback_for`, if the proxy made this operation after another."""
    if (follows := operation.follows) is None:
        return {}
    earlier = {"upstream": follows.upstream, "operation_id": follows.operation_id}
    return {f"{follows.kind}_for": earlier}


def _citations(refusal: Refusal) -> Object:
    """Return the approval or the earlier operation that a refusal rests on, as fields."""
    if approval_id := refusal.details.get("approval_id"):
        return {"approval": {"id": approval_id}}
    earlier = refusal.details.get("earlier_operation_id")
    return {"repeats": earlier} if earlier else {}


def _timings(call: CallState) -> dict[str, float]:
    seconds = {"total_ms": time.perf_counter() - call.began}
    if call.decided:
        seconds["policy_ms"] = call.decided - call.began
    if call.cleared:
        seconds["clearance_ms"] = call.cleared - call.decided
    return {name: round(each * 1000, 3) for name, each in seconds.items()}


def _as_refusal(call: CallState, failure: Exception) -> Refusal:
    if isinstance(failure, Refusal):
        return failure
    if isinstance(failure, Unknown):
        kind, cause = failure.type, failure.cause
    elif isinstance(failure, TimeoutError) and call.has_host_deadline:
        kind, cause = RefusalType.DEADLINE_EXCEEDED, "the deadline that the host set has passed"
    elif isinstance(failure, TimeoutError):
        longest = call.attempt.release.settings.upstreams[call.upstream].deadline
        kind, cause = RefusalType.DEADLINE_EXCEEDED, f"it took more than {longest:g} s"
    else:
        log.error("operation %s failed", call.operation.id, exc_info=failure)
        kind, cause = RefusalType.INTERNAL_ERROR, "pratique met a fault of its own"
    if call.is_in_doubt:
        advice = "It may have taken effect, so find out before you repeat it."
        message = f"The call to {call.upstream} got no answer: {cause}. {advice}"
        return Refusal(RefusalType.OUTCOME_UNKNOWN, message)
    return Refusal(kind, f"The request to {call.upstream} failed: {cause}.")
