"""Checks that an operation's target is approved, and is what the upstream offers now."""

import copy
import logging
import time
from collections.abc import Awaitable, Callable, Collection, Iterable
from dataclasses import replace
from decimal import Decimal
from typing import NamedTuple
from weakref import WeakKeyDictionary

from msgspec import structs

from pratique.core.cache import Cache
from pratique.core.caller import LOCAL_CALLER, Caller
from pratique.core.descriptors import LISTED, REPEATABLE, Descriptor, Effect, Key, Kind, Survey
from pratique.core.exchange import Listener, Offer, Operation, Target, UpstreamAuth
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.steps import Pinned
from pratique.core.text import one_line
from pratique.gate.state import Attempt
from pratique.identity.scopes import require_scopes
from pratique.limits.breaker import is_outage
from pratique.normalize.schemas import HEADER, HEADERS_SINCE, header_fault
from pratique.outbox.announcer import Announcer
from pratique.registry.compare import Comparison, Revoked, compare, form_of, is_revoked, standing
from pratique.registry.findings import Findings
from pratique.registry.revocations import Revocations
from pratique.registry.schemas import checked_arguments
from pratique.workspace.release import Release

FREE = Decimal(0)

_WHY = {
    RefusalType.UNAPPROVED: "has not been approved",
    RefusalType.QUARANTINED: "changed since it was approved, so it is quarantined",
    RefusalType.REVOKED: "had its approval revoked",
}

log = logging.getLogger(__name__)


class LastList(NamedTuple):
    """How an upstream's tools compared with their pins, and when that was first known."""

    comparison: Comparison
    at: float


class PinCheck:
    def __init__(
        self,
        name: str,
        release: Release,
        survey: Callable[[UpstreamAuth, Kind | None, float], Awaitable[Survey]],
        revocations: Revocations,
        findings: Findings,
        announcer: Announcer | None,
    ) -> None:
        """With no `announcer`, as in a trial, no finding is stored or announced."""
        self._name = name
        self._release = release
        self._survey = survey
        self._revocations = revocations
        self._findings = findings
        self._announcer = announcer
        self._pins = release.registry[name]
        self._settings = release.settings.upstreams[name]
        self._origin = self._settings.origin
        self._comparisons: WeakKeyDictionary[Survey, tuple[Revoked, Comparison]]
        self._comparisons = WeakKeyDictionary()
        self._announced: Cache[tuple[Key, str], bool] = Cache(10_000)
        pinned = frozenset(key.name for key in self._pins if key.kind is Kind.REVISION)
        allowed = self._settings.revisions
        self.revisions = pinned if allowed is None else pinned.intersection(allowed)
        """The protocol revisions in which the upstream may be spoken to."""
        self.listeners: set[Listener] = set()
        """The hosts that are told when a list changes."""
        self.last_list: LastList | None = None

    async def require_origin(self, caller: Caller) -> None:
        """Refuse an expired release, a revoked caller, and an unapproved command or URL."""
        self._release.require_unexpired()
        await self._revocations.require_not_barred(caller)
        revoked = await self._revocations.current(self._name)
        if refusal := standing(self._pins, self._origin, revoked):
            if refusal is RefusalType.QUARANTINED:
                await self._report([self._origin])
            raise self._refusal(refusal, self._name)

    async def require(self, auth: UpstreamAuth, operation: Operation) -> Pinned:
        """Return the operation's target, or refuse one that is not approved or not offered."""
        is_exempt = operation.method.winds_down or operation.method.inbound
        if not is_exempt and await self._revocations.is_paused():
            message = "A person has paused every call. Stop, and tell your person."
            raise Refusal(RefusalType.PAUSED, message)
        try:
            offer, descriptor = await self._offered(auth, operation)
        except Refusal as refusal:
            may_go_on = operation.method.winds_down and refusal.type is RefusalType.QUARANTINED
            approved = await self.approved() if may_go_on else {}
            if operation.pin not in approved or auth.client.revision not in self.revisions:
                raise
            descriptor = approved[operation.pin]
            survey = Survey(auth.client.revision, (descriptor,))
            offer = Offer(survey, {descriptor.key: descriptor}, {})

        method, prices = operation.method, self._settings.prices
        target = Target(method.target, operation.name, method.effect)
        if descriptor:
            pin = self._pins[descriptor.key]
            effect = pin.effect if method.invokes else method.effect
            target = Target(method.target, operation.name, effect, descriptor.digest, pin.labels)
        price = prices.get(operation.name, prices.get("*", FREE)) if method.invokes else FREE
        is_repeatable = REPEATABLE in target.labels and target.effect is Effect.READ
        return Pinned(offer, descriptor, target, price, 1 + self._settings.retries * is_repeatable)

    def check_request(self, operation: Operation, pinned: Pinned, attempt: Attempt) -> Operation:
        """Check the headers, the arguments and the token's scopes against what was approved.

        Return the operation, with its arguments converted if they fit only then.
        """
        if pinned.descriptor and operation.verify:
            operation.verify(pinned.descriptor)
        if pinned.descriptor and operation.follows:
            operation.follows.require(pinned.target, pinned.descriptor)
        if pinned.descriptor and operation.method.invokes:
            try:
                arguments = checked_arguments(pinned.descriptor, operation.arguments)
                if arguments is not operation.arguments:
                    operation = operation.with_arguments(arguments)
            except Refusal as refusal:
                attempt.refuse_unless_observing(refusal)
        if (required := self._settings.require_scopes) and operation.caller is not LOCAL_CALLER:
            needed = required.of(pinned.target) or ()
            require_scopes(needed, operation.caller, self._release.settings.auth)
        return operation

    async def require_approved(self, descriptors: Iterable[Descriptor]) -> None:
        """Check descriptors that are in hand: those in an answer, or the one a call began with."""
        for descriptor in descriptors:
            revoked = await self._revocations.current(self._name)
            if refusal := standing(self._pins, descriptor, revoked):
                await self._report([descriptor])
                raise self._refusal(refusal, f"This {descriptor.kind} of {self._name}")

    def require_capability(self, offer: Offer, name: str | None, *, optional: bool = False) -> None:
        if name is None:
            return
        key = Key(Kind.CAPABILITY, name)
        if key in offer.refused:
            raise self._refusal(offer.refused[key], f"The {name} capability of {self._name}")
        if key not in offer.served and not optional:
            message = f"{self._name} does not have the {name} capability."
            raise Refusal(RefusalType.UNSUPPORTED, message)

    async def approved(self) -> dict[Key, Descriptor]:
        """Return the newest approved form of each descriptor, without asking the upstream."""
        revoked = await self._revocations.current(self._name)
        if standing(self._pins, self._origin, revoked):
            return {}
        forms = (form.descriptor for pin in self._pins.values() for form in pin.forms.values())
        return {form.key: form for form in forms if not is_revoked(form, revoked)}

    async def shown(self, auth: UpstreamAuth, kind: Kind | None, max_age: float) -> Offer:
        """Return the approved part of a list.

        A caller who has yet to sign in gets the approved copies, so that their host can make the
        first call, which is answered with the link. So does anybody while an upstream that has a
        fallback is down.
        """
        try:
            offer = await self._offer(auth, kind, max_age)
            return structs.replace(offer, is_fresh=not max_age)
        except Refusal as refusal:
            has_fallback = self._settings.fallback and kind in (None, Kind.TOOL)
            lacks_sign_in = refusal.type is RefusalType.LOGIN_REQUIRED
            if not (self.revisions and (lacks_sign_in or (has_fallback and is_outage(refusal)))):
                raise
        survey = await self._approved_survey(auth, kind, max_age)
        return Offer(survey, {each.key: each for each in survey.descriptors}, {})

    def without_upstream(self) -> "PinCheck":
        """Return a check that takes the upstream to offer what is approved, and never asks it."""
        check = copy.copy(self)
        check._survey = self._approved_survey
        return check

    async def inspect(self, survey: Survey) -> Offer:
        """Compare what an upstream offers with its pins, and store the differences for review."""
        revoked = await self._revocations.current(self._name)
        known_revoked, comparison = self._comparisons.get(survey, (None, None))
        if comparison is None or known_revoked is not revoked:
            hold = self._settings.on_change == "hold"
            comparison = compare(self._pins, survey, revoked, hold=hold)
            if self._settings.url and survey.revision >= HEADERS_SINCE:
                comparison = self._without_bad_headers(comparison)
            if (
                survey.kind is Kind.TOOL
                or Key(Kind.REVISION, survey.revision) in comparison.refused
            ):
                self.last_list = LastList(comparison, time.time())
            await self._report(comparison.findings)
            self._comparisons[survey] = (revoked, comparison)
        return Offer(survey, comparison.served, comparison.refused)

    def announce(self, kind: Kind) -> None:
        for listener in self.listeners:
            listener.changed(kind)

    async def _approved_survey(self, auth: UpstreamAuth, kind: Kind | None, _: float) -> Survey:
        own = auth.client.revision
        revision = own if own in self.revisions else max(self.revisions, default=own)
        kinds = (Kind.CAPABILITY, Kind.SERVER, Kind.INSTRUCTIONS, kind)
        approved = (await self.approved()).values()
        return Survey(revision, tuple(each for each in approved if each.kind in kinds), kind=kind)

    def _without_bad_headers(self, comparison: Comparison) -> Comparison:
        """Drop each tool whose header annotation is invalid, as MCP asks of a client over HTTP."""
        served = dict(comparison.served)
        for key, each in comparison.served.items():
            if key.kind is Kind.TOOL and (fault := header_fault(each.body.get("inputSchema"))):
                name = one_line(key.name)
                log.warning("%s of %s is left out: its %s %s", name, self._name, HEADER, fault)
                del served[key]
        return replace(comparison, served=served)

    async def _offer(self, auth: UpstreamAuth, kind: Kind | None, max_age: float) -> Offer:
        survey = await self._survey(auth, kind, max_age)
        offer = await self.inspect(survey)
        if refusal := offer.refused.get(Key(Kind.REVISION, survey.revision)):
            refusal = RefusalType.QUARANTINED if refusal is RefusalType.UNAPPROVED else refusal
            raise self._refusal(refusal, f"The protocol revision of {self._name}")
        return offer

    async def _offered(
        self, auth: UpstreamAuth, operation: Operation
    ) -> tuple[Offer, Descriptor | None]:
        key = operation.pin
        if key is not None and key not in self._pins:
            was_revoked = key in dict(await self._revocations.current(self._name))
            refusal = RefusalType.REVOKED if was_revoked else RefusalType.UNAPPROVED
            raise self._refusal(refusal, f"This {key.kind} of {self._name}")

        kind = key.kind if key else None
        offer = await self._offer(auth, kind, self._settings.recheck)
        if key is not None and key not in offer.served and key not in offer.refused:
            offer = await self._offer(auth, kind, 0)
        self.require_capability(offer, operation.method.capability, optional=key is not None)
        if key is None:
            return offer, None
        if key in offer.refused:
            subject = f"The card of {self._name}" if key.kind is Kind.CARD else one_line(key.name)
            raise self._refusal(offer.refused[key], subject)
        if key not in offer.served:
            message = f"{self._name} does not offer {one_line(key.name)} now."
            raise Refusal(RefusalType.NOT_OFFERED, message)
        return offer, offer.served[key]

    async def _report(self, findings: Collection[Descriptor]) -> None:
        """Store what waits for review, and tell people and hosts about what is new."""
        if self._announcer is None:
            return
        name = self._name
        stored = await self._findings.add(name, self._origin, findings)
        news = [found for found in findings if not self._announced.get(form_of(found))]
        for found in news:
            self._announced.put(form_of(found), True)
        if news:
            log.warning("%s has something to review. Run: pratique review %s", name, name)
        if stored:
            self._announcer.findings(name, news or findings)
        kinds = {found.kind for found in news}
        for kind in LISTED:
            if kind in kinds or Kind.REVISION in kinds:
                self.announce(kind)

    def _refusal(self, refusal: RefusalType, subject: str) -> Refusal:
        advice = f"A maintainer can run: pratique review {self._name}"
        return Refusal(refusal, f"{subject} {_WHY[refusal]}. {advice}")
