"""Pins against a survey: what may be served, what is refused, and what a person must review. No I/O."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from pratique.core.descriptors import Descriptor, Key, Kind, Pin, Pins, Survey
from pratique.core.digests import descriptor_digest
from pratique.core.refusals import RefusalType

Revoked = Collection[tuple[Key, str]]
"""The forms of one upstream that are revoked, each as its key and digest."""


@dataclass(frozen=True)
class Comparison:
    served: Mapping[Key, Descriptor]
    """Approved forms only, and ordinary resources, in the upstream's order."""
    refused: Mapping[Key, RefusalType]
    findings: tuple[Descriptor, ...]
    """The offered forms that nobody has approved."""


def compare(pins: Pins, survey: Survey, revoked: Revoked = (), *, hold: bool = False) -> Comparison:
    """A pin that the survey lacks has not changed: lists vary by host, by user and by licence."""
    served: dict[Key, Descriptor] = {}
    refused: dict[Key, RefusalType] = {}
    findings: list[Descriptor] = []
    for offered in survey.descriptors:
        refusal = standing(pins, offered, revoked)
        if refusal is None:
            served[offered.key] = offered
            continue
        findings.append(offered)
        if refusal is RefusalType.QUARANTINED and (copy := _held_copy(pins[offered.key], offered, revoked, hold)):
            served[offered.key] = copy
        else:
            refused[offered.key] = refusal
    # A name offered twice is as bad as its worse form.
    served = {key: descriptor for key, descriptor in served.items() if key not in refused}
    return Comparison(served, refused, tuple(findings))


def standing(pins: Pins, offered: Descriptor, revoked: Revoked = ()) -> RefusalType | None:
    """Why this form may not be served, if it may not."""
    if offered.kind is Kind.RESOURCE:
        return None
    if (offered.key, offered.digest) in revoked:
        return RefusalType.REVOKED
    pin = pins.get(offered.key)
    if pin is None:
        return RefusalType.UNAPPROVED
    return None if offered.digest in pin.forms else RefusalType.QUARANTINED


def _held_copy(pin: Pin, offered: Descriptor, revoked: Revoked, hold: bool) -> Descriptor | None:
    """The newest approved form that may stand in for a changed one."""
    # A capability's changed settings stay hidden. That must not take away what was approved under it.
    if offered.kind not in (Kind.CAPABILITY, Kind.SERVER) and not hold:
        return None
    for digest, form in reversed(list(pin.forms.items())):
        if (pin.key, digest) not in revoked and _inputs(form.descriptor) == _inputs(offered):
            return form.descriptor
    return None


def _inputs(descriptor: Descriptor) -> str | None:
    field = {Kind.TOOL: "inputSchema", Kind.PROMPT: "arguments"}.get(descriptor.kind)
    return None if field is None else descriptor_digest(descriptor.body.get(field))
