"""Compares a survey with the pins, to say what is served, refused or to be reviewed."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from pratique.core.cache import Cache
from pratique.core.descriptors import Descriptor, Key, Kind, Pin, Pins, Survey
from pratique.core.digests import descriptor_digest
from pratique.core.refusals import RefusalType
from pratique.normalize.schemas import in_order, sorted_list, without_keyword

Revoked = Collection[tuple[Key, str]]
"""This holds the key and the digest of each revoked form of one upstream."""

_ordered_digests: Cache[tuple[Kind, str], str] = Cache(16384)


@dataclass(frozen=True)
class Comparison:
    served: Mapping[Key, Descriptor]
    """These are the approved forms and the ordinary resources, in the upstream's order."""
    refused: Mapping[Key, RefusalType]
    findings: tuple[Descriptor, ...]
    """These are the offered forms that nobody has approved."""


def compare(pins: Pins, survey: Survey, revoked: Revoked = (), *, hold: bool = False) -> Comparison:
    """Sort a survey's descriptors into those that are served and those that are refused.

    A pin that the survey lacks is no change, because lists vary by host, by user and by licence.
    """
    served: dict[Key, Descriptor] = {}
    refused: dict[Key, RefusalType] = {}
    findings: list[Descriptor] = []
    for offered in survey.descriptors:
        refusal = standing(pins, offered, revoked)
        if refusal is None:
            served[offered.key] = _approved_copy(pins, offered, revoked) or offered
            continue
        findings.append(offered)
        if refusal is RefusalType.QUARANTINED and (
            copy := _held_copy(pins[offered.key], offered, revoked, hold)
        ):
            served[offered.key] = copy
        else:
            refused[offered.key] = refusal
    # A name offered twice is as bad as its worse form.
    served = {key: descriptor for key, descriptor in served.items() if key not in refused}
    return Comparison(served, refused, tuple(findings))


def standing(pins: Pins, offered: Descriptor, revoked: Revoked = ()) -> RefusalType | None:
    """Return why this form may not be served, or None if it may."""
    if offered.kind is Kind.RESOURCE:
        return None
    if is_revoked(offered, revoked):
        return RefusalType.REVOKED
    pin = pins.get(offered.key)
    if pin is None:
        return RefusalType.UNAPPROVED
    if _approved_copy(pins, offered, revoked):
        return None
    return RefusalType.REVOKED if _copies(pin, offered) else RefusalType.QUARANTINED


def form_of(descriptor: Descriptor) -> tuple[Key, str]:
    """Return what identifies a form: its key, and its digest once its unordered lists are sorted.

    Servers build lists such as `required` from sets, which come in a new order at each start.
    """
    kind, body = descriptor.kind, descriptor.body
    if kind not in (Kind.TOOL, Kind.PROMPT):
        return descriptor.key, descriptor.digest
    digest = _ordered_digests.get((kind, descriptor.digest))
    if digest is None:
        fields = ("inputSchema", "outputSchema") if kind is Kind.TOOL else ("arguments",)
        sort = in_order if kind is Kind.TOOL else sorted_list
        digest = descriptor_digest(body | {each: sort(body[each]) for each in body.keys() & fields})
        _ordered_digests.put((kind, descriptor.digest), digest)
    return descriptor.key, digest


def stored_keys(descriptor: Descriptor) -> set[tuple[Key, str]]:
    """Return the keys that a stored decision on this form may have.

    The first release stored the digest of the form as it was offered, in that order.
    """
    return {form_of(descriptor), (descriptor.key, descriptor.digest)}


def is_revoked(descriptor: Descriptor, revoked: Revoked) -> bool:
    return bool(revoked) and any(each in revoked for each in stored_keys(descriptor))


def schema_digest(tool: Descriptor, field: str) -> str:
    """Return a digest of one of a tool's schemas, without its descriptions and its order."""
    return descriptor_digest(in_order(without_keyword(tool.body.get(field), "description")))


def _copies(pin: Pin, offered: Descriptor) -> list[Descriptor]:
    """Return the approved forms that differ from the offered one at most in order."""
    forms = (form.descriptor for form in pin.forms.values())
    return [each for each in forms if form_of(each) == form_of(offered)]


def _approved_copy(pins: Pins, offered: Descriptor, revoked: Revoked) -> Descriptor | None:
    if (pin := pins.get(offered.key)) is None:
        return None
    if offered.digest in pin.forms:
        return offered
    return next((each for each in _copies(pin, offered) if not is_revoked(each, revoked)), None)


def _held_copy(pin: Pin, offered: Descriptor, revoked: Revoked, hold: bool) -> Descriptor | None:
    """Return the newest approved form that may stand in for a changed one."""
    # Changed settings of a capability stay hidden, but what was approved under it is still served.
    if offered.kind not in (Kind.CAPABILITY, Kind.SERVER) and not hold:
        return None
    for form in reversed(list(pin.forms.values())):
        is_alike = _inputs(form.descriptor) == _inputs(offered)
        if is_alike and not is_revoked(form.descriptor, revoked):
            return form.descriptor
    return None


def _inputs(descriptor: Descriptor) -> str | None:
    """Return a digest of what a tool or a prompt takes, without descriptions and order."""
    if descriptor.kind is Kind.TOOL:
        return schema_digest(descriptor, "inputSchema")
    if descriptor.kind is Kind.PROMPT:
        arguments = without_keyword(descriptor.body.get("arguments"), "description")
        return descriptor_digest(sorted_list(arguments))
    return None
