"""Which forms an approval would admit, and on what terms. No I/O."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from pratique.core.descriptors import ACTING, ORIGIN, Descriptor, Effect, Key, Kind, Pin
from pratique.manage.entries import BINDING, Entry
from pratique.manage.mistake import Mistake
from pratique.manage.naming import is_digest, named, require_named, short
from pratique.manage.review import Review
from pratique.registry.effects import highest
from pratique.registry.labels import suggested_labels

_NEEDED_CAPABILITY = {Kind.TOOL: "tools", Kind.PROMPT: "prompts", Kind.TEMPLATE: "resources", Kind.PAGE: "resources"}
_LABELLED = (*_NEEDED_CAPABILITY, Kind.CARD)


@dataclass(frozen=True)
class Request:
    """What a person asked to approve. No descriptors means whatever waits."""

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
    """One form, with terms of its own. What is left out stays as it is, or as suggested."""

    descriptor: str
    effect: Effect | None = None
    labels: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Terms:
    effect: Effect
    labels: tuple[str, ...]


@dataclass(frozen=True)
class Proposal:
    review: Review
    entries: tuple[Entry, ...]
    """The forms to admit."""
    unfit: tuple[Entry, ...]
    """The forms that were asked for and have a problem. Calls to them could not be checked, so they stay out."""
    terms: Mapping[Key, Terms]
    """For each pin that would change, whether or not it gains a form."""

    @property
    def left(self) -> list[Entry]:
        """What would still wait."""
        admitted = set(self.entries)
        return [entry for entry in self.review.waiting if entry not in admitted]

    def alarming(self, words: Sequence[str]) -> list[Entry]:
        """The forms with a serious warning, unless their digest is among the words."""
        return [
            entry
            for entry in self.entries
            if any(each.serious for each in entry.warnings)
            and not any(is_digest(word, entry.descriptor) and named(word, [entry.descriptor]) for word in words)
        ]

    @property
    def confirming(self) -> list[Key]:
        """What the starter policy holds for confirmation."""
        return [key for key, terms in self.terms.items() if terms.effect is Effect.IRREVERSIBLE]


def terms_of(pin: Pin | None) -> Terms | None:
    return Terms(pin.effect, tuple(sorted(set(pin.labels)))) if pin else None


def was_reviewed(review: Review, request: Request) -> bool:
    """Whether an earlier review showed what the request is about, so that no survey is needed."""
    shown = [entry.descriptor for entry in review.waiting if entry.shown and not entry.problem]
    return bool(shown) and all(named(word, shown) for word in request.descriptors)


def proposal_for(review: Review, request: Request) -> Proposal:
    if request.descriptors:
        entries, keys = _named_entries(review, request)
        entries += _missing_binding(review, entries)
    else:
        entries = _reviewed(_open(review))
        keys = [entry.descriptor.key for entry in entries] or list(review.pins)
    if request.effect and not any(key.kind in ACTING for key in keys):
        raise Mistake("Only a tool or a card takes an effect, and this would approve none. Name one.")
    if request.sets_terms and not any(key.kind in _LABELLED for key in keys):
        raise Mistake("Only a tool, prompt, template, page or card takes a label, and this would approve none.")

    asked = set(entries)
    chosen = tuple(entry for entry in review.entries if entry in asked and not entry.problem)
    unfit = tuple(entry for entry in review.entries if entry in asked and entry.problem)
    forms: dict[Key, list[Entry]] = {}
    for entry in chosen:
        forms.setdefault(entry.descriptor.key, []).append(entry)
    terms = {}
    for key in dict.fromkeys([*forms, *(key for key in keys if key in review.pins)]):
        wanted = _terms(key, review.pins.get(key), forms.get(key, []), request)
        if key in forms or wanted != terms_of(review.pins[key]):
            terms[key] = wanted
    return Proposal(review, chosen, unfit, terms)


def exact_proposal(review: Review, choices: Sequence[Choice]) -> Proposal:
    """Nothing rides along, not even a binding that the chosen forms need."""
    known = [*(entry.descriptor for entry in review.entries), *review.approved]
    entries: list[Entry] = []
    terms: dict[Key, Terms] = {}
    for choice in choices:
        [form] = require_named([choice.descriptor], known, f"{review.upstream} has no form")
        found, pin = _entries_for(review, [form]), review.pins.get(form.key)
        if found and found[0].problem:
            raise Mistake(f"{form.name} can't be approved: {found[0].problem}")
        dropped = set(pin.labels) - set(choice.labels) if pin and choice.labels is not None else ()
        wanted = _terms(form.key, pin, found, Request((), choice.effect, choice.labels or (), tuple(dropped)))
        if (found or wanted != terms_of(pin)) and terms.setdefault(form.key, wanted) != wanted:
            raise Mistake(f"The forms of {form.name} share one effect and one set of labels. Give them the same.")
        entries += found
    return Proposal(review, tuple(dict.fromkeys(entries)), (), terms)


def _open(review: Review) -> list[Entry]:
    """What needs no naming. That includes, when the upstream was revoked as a whole, what went with it."""
    revoked = [entry for entry in review.entries if entry.revoked and not entry.rejected and entry.offered]
    is_whole = any(entry.descriptor.key == ORIGIN for entry in revoked)
    return review.waiting + revoked if is_whole and review.surveys else review.waiting


def _reviewed(entries: list[Entry]) -> list[Entry]:
    """Once there has been a review, a form that came after it does not ride along."""
    if any(entry.shown and not entry.problem for entry in entries):
        return [entry for entry in entries if entry.shown]
    return entries


def _named_entries(review: Review, request: Request) -> tuple[list[Entry], list[Key]]:
    known = [*(entry.descriptor for entry in review.entries), *review.approved]
    entries: list[Entry] = []
    keys = []
    for word in request.descriptors:
        forms = require_named([word], known, f"{review.upstream} offers nothing called")
        keys.append(forms[0].key)
        found = _entries_for(review, forms)
        entries += found if is_digest(word, forms[0]) else _meant_by_name(found, request)
    return entries, keys


def _meant_by_name(forms: list[Entry], request: Request) -> list[Entry]:
    """A name reopens a closed form only if it is offered now, and never on the way to changing a pin's terms."""
    if waiting := [entry for entry in forms if not entry.closed]:
        return _reviewed(waiting)
    reopened = [entry for entry in forms if entry.offered and not (entry.pin and request.sets_terms)]
    if forms and not reopened and forms[0].pin is None:
        digest = short(forms[0].descriptor.digest)
        raise Mistake(f"That form was {forms[0].closed}, and is not offered now. To approve it anyway, name {digest}")
    return reopened


def _entries_for(review: Review, forms: Iterable[Descriptor]) -> list[Entry]:
    wanted = {(form.key, form.digest) for form in forms}
    return [entry for entry in review.entries if (entry.descriptor.key, entry.descriptor.digest) in wanted]


def _missing_binding(review: Review, entries: list[Entry]) -> list[Entry]:
    """What these can't be served without. Only a first binding: a change to one is approved on purpose."""
    needed = {_NEEDED_CAPABILITY[kind] for entry in entries if (kind := entry.descriptor.kind) in _NEEDED_CAPABILITY}
    is_served = any(entry.descriptor.kind in _LABELLED for entry in entries)
    bound = {key.kind for key in review.pins}

    def is_missing(key: Key) -> bool:
        if key.kind is Kind.CAPABILITY:
            return key.name in needed and key not in review.pins
        return is_served and key.kind in BINDING and key.kind not in bound

    return _reviewed([entry for entry in _open(review) if is_missing(entry.descriptor.key)])


def _terms(key: Key, pin: Pin | None, entries: list[Entry], request: Request) -> Terms:
    effect = highest(pin.effect if pin else Effect.READ, *(entry.effect for entry in entries))
    labels = set(pin.labels if pin else ())
    if key.kind in ACTING:
        effect = request.effect or effect
    if key.kind in _LABELLED:
        forms = [entry.descriptor for entry in entries] or [
            form.descriptor for form in (pin.forms.values() if pin else ())
        ]
        labels.update(*(suggested_labels(form, effect) for form in forms if request.suggested_labels))
        labels = (labels | set(request.labels)) - set(request.remove_labels)
    return Terms(effect, tuple(sorted(labels)))
