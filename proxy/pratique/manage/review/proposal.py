"""Works out which forms an approval would admit, and on what terms. This module does no I/O."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from pratique.core.descriptors import ACTING, ORIGIN, Descriptor, Effect, Key, Kind, Pin, highest
from pratique.core.digests import short
from pratique.core.errors import UsageError
from pratique.inference.terms import infer
from pratique.manage.review.items import BINDING, ReviewItem
from pratique.manage.review.naming import by_form, is_digest, named, require_named
from pratique.manage.review.reviews import Review, preset_of
from pratique.manage.review.versions import require_version

_NEEDED_CAPABILITY = {
    Kind.TOOL: "tools",
    Kind.PROMPT: "prompts",
    Kind.TEMPLATE: "resources",
    Kind.PAGE: "resources",
}
SERVED = (*_NEEDED_CAPABILITY, Kind.CARD)


@dataclass(frozen=True)
class Selection:
    """Says what a person asked to approve. With no descriptors, it means everything that waits."""

    descriptors: Sequence[str] = ()
    effect: Effect | None = None
    labels: Sequence[str] = ()
    remove_labels: Sequence[str] = ()
    suggested_labels: bool = False

    @property
    def sets_terms(self) -> bool:
        return bool(self.effect or self.labels or self.remove_labels or self.suggested_labels)


@dataclass(frozen=True)
class Choice:
    """Names one form to approve, with its own terms.

    A term that is left out keeps its current value, or gets the suggested one.
    """

    descriptor: str
    effect: Effect | None = None
    labels: tuple[str, ...] | None = None
    seen: str | None = None
    """The version of the form that the person saw.

    Without it, the choice is refused if it would undo an earlier decision.
    """
    accept_warnings: bool = False
    """Whether the person has confirmed that the form is approved despite a serious warning."""


@dataclass(frozen=True)
class Terms:
    """Holds the effect and the labels of a pin."""

    effect: Effect
    labels: tuple[str, ...]


@dataclass(frozen=True)
class Proposal:
    """Describes the changes that an approval would make to one upstream's pins."""

    review: Review
    entries: tuple[ReviewItem, ...]
    """The forms that would be approved."""
    invalid: tuple[ReviewItem, ...]
    """The requested forms that stay unapproved, because calls to them could not be checked."""
    terms: Mapping[Key, Terms]
    """The new terms of each pin that would change, whether or not it gains a form."""

    @property
    def left(self) -> list[ReviewItem]:
        """Return the forms that would still wait for review."""
        admitted = set(self.entries)
        return [entry for entry in self.review.waiting if entry not in admitted]

    def seriously_warned(self, words: Sequence[str]) -> list[ReviewItem]:
        """Return the forms with a serious warning, except those whose digest is in `words`."""
        return [
            entry
            for entry in self.entries
            if any(each.serious for each in entry.warnings)
            and not any(
                is_digest(word, entry.descriptor) and named(word, [entry.descriptor])
                for word in words
            )
        ]

    @property
    def confirming(self) -> list[Key]:
        """Return the descriptors whose calls the starter policy would hold for confirmation."""
        return [key for key, terms in self.terms.items() if terms.effect is Effect.IRREVERSIBLE]


def terms_of(pin: Pin | None) -> Terms | None:
    return Terms(pin.effect, tuple(sorted(set(pin.labels)))) if pin else None


def was_reviewed(review: Review, request: Selection) -> bool:
    """Return whether an earlier review showed all that is requested, making discovery needless."""
    shown = [entry.descriptor for entry in review.waiting if entry.shown and not entry.problem]
    return bool(shown) and all(named(word, shown) for word in request.descriptors)


def proposal_for(review: Review, request: Selection) -> Proposal:
    """Return a proposal for the selection, and for the first bindings that it needs."""
    if request.descriptors:
        entries, keys = _named_entries(review, request)
        entries += _missing_binding(review, entries)
    else:
        entries = _reviewed(_open(review))
        keys = [entry.descriptor.key for entry in entries] or list(review.pins)
    if request.effect and not any(key.kind in ACTING for key in keys):
        raise UsageError(
            "Only a tool or a card takes an effect, and this would approve none. Name one."
        )
    if request.sets_terms and not any(key.takes_labels for key in keys):
        raise UsageError(
            "Only a tool, prompt, template, page, card or the resources capability takes a label, "
            "and this would approve none."
        )

    asked = set(entries)
    chosen = tuple(entry for entry in review.entries if entry in asked and not entry.problem)
    invalid = tuple(entry for entry in review.entries if entry in asked and entry.problem)
    forms: dict[Key, list[ReviewItem]] = {}
    for entry in chosen:
        forms.setdefault(entry.descriptor.key, []).append(entry)
    terms = {}
    for key in dict.fromkeys([*forms, *(key for key in keys if key in review.pins)]):
        wanted = _terms(review, key, forms.get(key, []), request)
        if key in forms or wanted != terms_of(review.pins[key]):
            terms[key] = wanted
    return Proposal(review, chosen, invalid, terms)


def exact_proposal(review: Review, choices: Sequence[Choice]) -> Proposal:
    """Return a proposal for the chosen forms alone, without even the bindings that they need."""
    entries: list[ReviewItem] = []
    terms: dict[Key, Terms] = {}
    for choice in choices:
        [form] = require_named([choice.descriptor], review.known, f"{review.upstream} has no form")
        found, pin = _entries_for(review, [form]), review.pins.get(form.key)
        if found and found[0].problem:
            raise UsageError(f"{form.name} can't be approved: {found[0].problem}")
        wanted = _terms(review, form.key, found, Selection(effect=choice.effect))
        if choice.labels is not None and form.key.takes_labels:
            wanted = Terms(wanted.effect, tuple(sorted(set(choice.labels))))
        if choice.seen is not None:
            require_version(review, form, choice.seen)
        elif any(entry.closed for entry in found) or (pin and _is_looser(wanted, pin)):
            raise UsageError(
                f"This would undo a rejection, a revocation, an effect or a label of {form.name}. "
                f'To do that, give as "seen" its "version" from GET /review/{review.upstream}.'
            )
        warnings = [each for entry in found for each in entry.warnings if each.serious]
        if warnings and not choice.accept_warnings:
            raise UsageError(
                f"Nothing was done, because {form.name} has a serious warning. To approve it all "
                'the same, tick the box under the warning, or send "accept_warnings": true.'
            )
        if (found or wanted != terms_of(pin)) and terms.setdefault(form.key, wanted) != wanted:
            raise UsageError(
                f"The forms of {form.name} share one effect and one set of labels. "
                "Give them the same."
            )
        entries += found
    return Proposal(review, tuple(dict.fromkeys(entries)), (), terms)


def _is_looser(terms: Terms, pin: Pin) -> bool:
    """Return whether the terms lower the pin's effect or drop one of its labels."""
    lowers_effect = highest(terms.effect, pin.effect) is not terms.effect
    return lowers_effect or not set(pin.labels) <= set(terms.labels)


def _open(review: Review) -> list[ReviewItem]:
    """Return the forms that are approved when none is named.

    If the whole upstream was revoked, they include the forms that were revoked with it.
    """
    revoked = [
        entry for entry in review.entries if entry.revoked and not entry.rejected and entry.offered
    ]
    is_whole = any(entry.descriptor.key == ORIGIN for entry in revoked)
    return review.waiting + revoked if is_whole and review.surveys else review.waiting


def _reviewed(entries: list[ReviewItem]) -> list[ReviewItem]:
    """Leave out the forms that appeared after the last review, if there was one."""
    if any(entry.shown and not entry.problem for entry in entries):
        return [entry for entry in entries if entry.shown]
    return entries


def _named_entries(review: Review, request: Selection) -> tuple[list[ReviewItem], list[Key]]:
    entries: list[ReviewItem] = []
    keys = []
    for word in request.descriptors:
        forms = require_named([word], review.known, f"{review.upstream} offers nothing called")
        keys.append(forms[0].key)
        found = _entries_for(review, forms)
        entries += found if is_digest(word, forms[0]) else _meant_by_name(found, request)
    return entries, keys


def _meant_by_name(forms: list[ReviewItem], request: Selection) -> list[ReviewItem]:
    """Return the forms that a name without a digest selects.

    It reopens a rejected or revoked form only if that is offered now, and never when the request
    changes an existing pin's terms.
    """
    if waiting := [entry for entry in forms if not entry.closed]:
        return _reviewed(waiting)
    reopened = [
        entry for entry in forms if entry.offered and not (entry.pin and request.sets_terms)
    ]
    if forms and not reopened and forms[0].pin is None:
        digest = short(forms[0].descriptor.digest)
        raise UsageError(
            f"That form was {forms[0].closed}, and is not offered now. "
            f"To approve it anyway, name {digest}"
        )
    return reopened


def _entries_for(review: Review, forms: Iterable[Descriptor]) -> list[ReviewItem]:
    wanted = by_form(forms)
    return [entry for entry in review.entries if entry.form in wanted]


def _missing_binding(review: Review, entries: list[ReviewItem]) -> list[ReviewItem]:
    """Return the bindings that these entries can't be served without.

    Only a first binding is added, since a change to an approved one must be approved deliberately.
    """
    needed = {
        _NEEDED_CAPABILITY[kind]
        for entry in entries
        if (kind := entry.descriptor.kind) in _NEEDED_CAPABILITY
    }
    is_served = any(entry.descriptor.kind in SERVED for entry in entries)
    bound = {key.kind for key in review.pins}

    def is_missing(key: Key) -> bool:
        if key.kind is Kind.CAPABILITY:
            return key.name in needed and key not in review.pins
        return is_served and key.kind in BINDING and key.kind not in bound

    return _reviewed([entry for entry in _open(review) if is_missing(entry.descriptor.key)])


def _terms(review: Review, key: Key, entries: list[ReviewItem], request: Selection) -> Terms:
    pin = review.pins.get(key)
    effect = highest(pin.effect if pin else Effect.READ, *(entry.effect for entry in entries))
    labels = set(pin.labels if pin else ())
    if key.kind in ACTING:
        effect = request.effect or effect
    if key.takes_labels:
        labels.update(*(entry.labels_with(effect) for entry in entries))
        for form in pin.forms.values() if pin and request.suggested_labels else ():
            labels.update(infer(form.descriptor, preset_of(review.origin), effect).labels)
        labels = (labels | set(request.labels)) - set(request.remove_labels)
    return Terms(effect, tuple(sorted(labels)))
