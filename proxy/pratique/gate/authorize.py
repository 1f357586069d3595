"""The policy step: may this caller do this, and may they see it?"""

from msgspec import structs

from pratique.core.descriptors import LISTED, Descriptor, Effect, Kind
from pratique.core.exchange import Decision, Method, Offer, Target, Viewer
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.core.text import one_line
from pratique.credentials.credentials import audience
from pratique.gate.history import HistoryStep
from pratique.gate.parts import Parts
from pratique.gate.record import Record
from pratique.policy.inquiry import Inquiry, encoded_input


class PolicyStep:
    def __init__(self, parts: Parts, history: HistoryStep) -> None:
        self._history = history
        self._parts = parts
        self._pins = parts.release.registry[parts.name]
        self._only_observes = parts.release.settings.mode == "observe"
        self._audience = audience(parts.upstream)

    async def clear(self, record: Record) -> Decision:
        """What still narrows an operation that policy allows. A policy that fails refuses it, in either mode."""
        operation = record.operation
        inquiry = await self._inquiry(operation.method, operation.viewer, operation.arguments)
        document = encoded_input(inquiry, record.target, operation.arguments)
        decision = await self._parts.policy.decide_on(document)
        record.decided(decision, document, inquiry.provenance)
        if self._only_observes:
            if decision.verdict != "allow":
                record.note(observed=decision.verdict)
            return structs.replace(decision, confirm=(), escalate=())
        _enforce(decision)
        return decision

    async def without_hidden(self, method: Method, viewer: Viewer, offer: Offer) -> Offer:
        listed = [descriptor for descriptor in offer.served.values() if descriptor.kind in (*LISTED, Kind.CARD)]
        if not listed or self._only_observes:
            return offer
        targets = [self._target(method, descriptor) for descriptor in listed]
        inquiry = await self._inquiry(method, viewer, {})
        hidden = {listed[index].key for index in await self._parts.policy.hidden(inquiry, targets)}
        return structs.replace(offer, served={key: value for key, value in offer.served.items() if key not in hidden})

    def _target(self, method: Method, descriptor: Descriptor) -> Target:
        if descriptor.kind is Kind.RESOURCE:
            return Target(method.target, descriptor.name, Effect.READ)
        pin = self._pins[descriptor.key]
        return Target(method.target, descriptor.name, pin.effect, descriptor.digest, pin.labels)

    async def _inquiry(self, method: Method, viewer: Viewer, arguments: Object) -> Inquiry:
        past = await self._history.recall(viewer.caller, arguments)
        name, labels = self._parts.name, self._parts.upstream.labels
        return Inquiry(
            method.protocol, viewer.revision, method.name, viewer.caller, name, self._audience, labels, *past
        )


def _enforce(decision: Decision) -> None:
    """Nothing proceeds without `allow`, and every other rule only narrows it."""
    if decision.deny and not decision.hide:
        raise Refusal(
            RefusalType.DENIED, f"Policy denies this: {reasons_of(decision.deny)}. Do not retry it unchanged."
        )
    if decision.hide or not decision.allow:
        raise Refusal(RefusalType.DENIED, "Policy does not allow this. Do not retry it unchanged.")


def reasons_of(reasons: tuple[str, ...]) -> str:
    return "; ".join(one_line(reason, 500).rstrip(".") for reason in reasons[:10])
