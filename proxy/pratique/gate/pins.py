"""The pin step: is this approved, and is it what the upstream offers now?"""

import logging
from collections.abc import Callable, Collection, Iterable
from weakref import WeakKeyDictionary

from pratique.core.cache import Cache
from pratique.core.descriptors import LISTED, Descriptor, Key, Kind, Survey
from pratique.core.exchange import Offer, Operation, Target, Viewer
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.text import one_line
from pratique.gate.parts import Parts, Visit
from pratique.registry.compare import Comparison, Revoked, compare, standing

log = logging.getLogger(__name__)

_WHY = {
    RefusalType.UNAPPROVED: "has not been approved",
    RefusalType.QUARANTINED: "changed since it was approved, so it is quarantined",
    RefusalType.REVOKED: "had its approval revoked",
}


class PinStep:
    def __init__(self, parts: Parts, on_finding: Callable[[Kind], None]) -> None:
        self._parts = parts
        self._on_finding = on_finding
        self._pins = parts.release.registry[parts.name]
        self._origin = parts.upstream.origin
        allowed = parts.upstream.revisions
        pinned = [key.name for key in self._pins if key.kind is Kind.REVISION]
        self._revisions = frozenset(name for name in pinned if allowed is None or name in allowed)
        self._comparisons: WeakKeyDictionary[Survey, tuple[Revoked, Comparison]] = WeakKeyDictionary()
        self._announced: Cache[tuple[Key, str], bool] = Cache(10_000)

    async def visit(self, viewer: Viewer) -> Visit:
        """Nothing is started or contacted for an origin that nobody approved."""
        self._parts.release.require_unexpired()
        await self._parts.stores.revocations.require_not_barred(viewer.caller)
        revoked = await self._parts.stores.revocations.current(self._parts.name)
        if refusal := standing(self._pins, self._origin, revoked):
            if refusal is RefusalType.QUARANTINED:
                await self._report([self._origin])
            raise self._refusal(refusal, self._parts.name)
        return Visit(self._parts, viewer, self._revisions)

    async def approved(self) -> dict[Key, Descriptor]:
        revoked = await self._parts.stores.revocations.current(self._parts.name)
        if standing(self._pins, self._origin, revoked):
            return {}
        forms = (form.descriptor for pin in self._pins.values() for form in pin.forms.values())
        return {form.key: form for form in forms if (form.key, form.digest) not in revoked}

    async def offer(self, visit: Visit, kind: Kind | None, max_age: float) -> Offer:
        survey = await self._parts.back.survey(visit, kind, max_age)
        offer = await self.inspect(survey)
        if refusal := offer.refused.get(Key(Kind.REVISION, survey.revision)):
            refusal = RefusalType.QUARANTINED if refusal is RefusalType.UNAPPROVED else refusal
            raise self._refusal(refusal, f"The protocol revision of {self._parts.name}")
        return offer

    async def shown(self, visit: Visit, kind: Kind | None, max_age: float) -> Offer:
        """A caller who has yet to sign in is shown the approved copies. Their first call then gets them the link."""
        try:
            return await self.offer(visit, kind, max_age)
        except Refusal as refusal:
            if refusal.type is not RefusalType.LOGIN_REQUIRED or not self._revisions:
                raise
        revision = visit.viewer.revision if visit.viewer.revision in self._revisions else max(self._revisions)
        kinds = (Kind.CAPABILITY, Kind.SERVER, Kind.INSTRUCTIONS, kind)
        served = {key: each for key, each in (await self.approved()).items() if key.kind in kinds}
        return Offer(Survey(revision, tuple(served.values()), kind=kind), served, {})

    async def inspect(self, survey: Survey) -> Offer:
        """Compare a survey with the pins, and store its findings."""
        revoked = await self._parts.stores.revocations.current(self._parts.name)
        known_revoked, comparison = self._comparisons.get(survey, (None, None))
        if comparison is None or known_revoked is not revoked:
            comparison = compare(self._pins, survey, revoked, hold=self._parts.upstream.on_change == "hold")
            await self._report(comparison.findings)
            self._comparisons[survey] = (revoked, comparison)
        return Offer(survey, comparison.served, comparison.refused)

    async def require(self, visit: Visit, operation: Operation) -> tuple[Offer, Descriptor | None]:
        try:
            return await self._require(visit, operation)
        except Refusal as refusal:
            may_go_on = operation.method.winds_down and refusal.type is RefusalType.QUARANTINED
            approved = await self.approved() if may_go_on else {}
            if operation.pin not in approved or visit.viewer.revision not in self._revisions:
                raise
        descriptor = approved[operation.pin]
        return Offer(Survey(visit.viewer.revision, (descriptor,)), {descriptor.key: descriptor}, {}), descriptor

    async def _require(self, visit: Visit, operation: Operation) -> tuple[Offer, Descriptor | None]:
        key = operation.pin
        if key is not None and key not in self._pins:
            revoked = await self._parts.stores.revocations.current(self._parts.name)
            refusal = RefusalType.REVOKED if any(key == gone for gone, _ in revoked) else RefusalType.UNAPPROVED
            raise self._refusal(refusal, f"This {key.kind} of {self._parts.name}")

        kind = key.kind if key else None
        offer = await self.offer(visit, kind, self._parts.upstream.recheck)
        if key is not None and key not in offer.served and key not in offer.refused:
            offer = await self.offer(visit, kind, 0)
        self.require_capability(offer, operation.method.capability, optional=key is not None)
        if key is None:
            return offer, None
        if key in offer.refused:
            subject = f"The card of {self._parts.name}" if key.kind is Kind.CARD else one_line(key.name)
            raise self._refusal(offer.refused[key], subject)
        if key not in offer.served:
            raise Refusal(RefusalType.NOT_OFFERED, f"{self._parts.name} does not offer {one_line(key.name)} now.")
        return offer, offer.served[key]

    def require_capability(self, offer: Offer, name: str | None, *, optional: bool = False) -> None:
        if name is None:
            return
        key = Key(Kind.CAPABILITY, name)
        if key in offer.refused:
            raise self._refusal(offer.refused[key], f"The {name} capability of {self._parts.name}")
        if key not in offer.served and not optional:
            raise Refusal(RefusalType.UNSUPPORTED, f"{self._parts.name} does not have the {name} capability.")

    async def require_approved(self, descriptors: Iterable[Descriptor]) -> None:
        """For descriptors that are already in hand: those inside an answer, or the one that a call began with."""
        for descriptor in descriptors:
            revoked = await self._parts.stores.revocations.current(self._parts.name)
            if refusal := standing(self._pins, descriptor, revoked):
                await self._report([descriptor])
                raise self._refusal(refusal, f"This {descriptor.kind} of {self._parts.name}")

    def target(self, operation: Operation, descriptor: Descriptor | None) -> Target:
        method = operation.method
        if descriptor is None:
            return Target(method.target, operation.name, method.effect)
        pin = self._pins[descriptor.key]
        effect = pin.effect if method.invokes else method.effect
        return Target(method.target, operation.name, effect, descriptor.digest, pin.labels)

    async def _report(self, findings: Collection[Descriptor]) -> None:
        stored = await self._parts.stores.findings.add(self._parts.name, self._origin, findings)
        news = [found for found in findings if not self._announced.get((found.key, found.digest))]
        for found in news:
            self._announced.put((found.key, found.digest), True)
        if news:
            log.warning("%s has something to review. Run: pratique review %s", self._parts.name, self._parts.name)
        if stored:
            self._parts.webhook.findings(self._parts.name, news or findings)
        kinds = {found.kind for found in news}
        for kind in LISTED:
            if kind in kinds or Kind.REVISION in kinds:
                self._on_finding(kind)

    def _refusal(self, refusal: RefusalType, subject: str) -> Refusal:
        return Refusal(refusal, f"{subject} {_WHY[refusal]}. A maintainer can run: pratique review {self._parts.name}")
