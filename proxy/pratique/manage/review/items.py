"""Describes the unapproved forms that a reviewer must judge. This module does no I/O."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from pratique.core.descriptors import Descriptor, Effect, Key, Kind, Pin, highest
from pratique.core.text import one_line
from pratique.inference.presets import Preset
from pratique.inference.terms import Inferred, infer
from pratique.normalize.schemas import HEADER, HEADERS_SINCE, header_fault
from pratique.registry.compare import form_of
from pratique.registry.diff import Change, changes
from pratique.registry.schemas import schema_problem, unenforced_rules
from pratique.registry.warnings import Caution, Neighbours, cautions

BINDING = (Kind.ORIGIN, Kind.PACKAGE, Kind.REVISION, Kind.CAPABILITY, Kind.SERVER)
"""The kinds of descriptor that identify an upstream and say how to talk to it."""


@dataclass(frozen=True, eq=False)
class ReviewItem:
    """Holds one unapproved form, with everything that a reviewer needs to judge it."""

    descriptor: Descriptor
    pin: Pin | None
    rejected: bool
    """Whether a person rejected this form, or revoked it by name."""
    revoked: bool
    shown: bool
    """Whether a reviewer has already been shown this exact form."""
    offered: bool | None
    """Whether the upstream offered it just now, or None if no discovery ran."""
    neighbours: Neighbours
    is_over_http: bool
    preset: Preset | None

    @property
    def form(self) -> tuple[Key, str]:
        return form_of(self.descriptor)

    @property
    def closed(self) -> str | None:
        """Return "revoked" or "rejected" if the form no longer waits for review."""
        return "revoked" if self.revoked else "rejected" if self.rejected else None

    @cached_property
    def nearest(self) -> Descriptor | None:
        """Return the approved form that differs least from this one, preferring the newest."""
        approved = [form.descriptor for form in self.pin.forms.values()] if self.pin else []
        others = [each for each in reversed(approved) if form_of(each) != self.form]
        return min(
            others, key=lambda each: len(changes(each.body, self.descriptor.body)), default=None
        )

    @cached_property
    def changes(self) -> tuple[Change, ...]:
        """Return the differences from the nearest approved form. A new descriptor has none."""
        return changes(self.nearest.body, self.descriptor.body) if self.nearest else ()

    @property
    def topics(self) -> tuple[str, ...]:
        """Return the fields in which it changed."""
        return tuple(sorted({change.topic for change in self.changes}))

    @cached_property
    def inferred(self) -> Inferred:
        return infer(self.descriptor, self.preset)

    @cached_property
    def effect(self) -> Effect:
        """Return the effect that a plain approval gives, which is never lower than the pin's.

        A maintainer's choice stands until a form looks worse than any that the maintainer saw.
        """
        if self.pin is None:
            return self.inferred.effect
        seen = [infer(form.descriptor, self.preset).effect for form in self.pin.forms.values()]
        if highest(self.inferred.effect, *seen) in seen:
            return self.pin.effect
        return highest(self.inferred.effect, self.pin.effect)

    @property
    def labels(self) -> list[str]:
        """Return the labels that a plain approval gives."""
        return sorted(self.labels_with(self.effect))

    def labels_with(self, effect: Effect) -> set[str]:
        """Return the labels that an approval with this effect gives.

        A label that a maintainer took off an earlier form does not come back.
        """
        labels = set(infer(self.descriptor, self.preset, effect).labels)
        if self.pin is None:
            return labels
        seen = (infer(form.descriptor, self.preset, effect) for form in self.pin.forms.values())
        return labels.difference(*(each.labels for each in seen)).union(self.pin.labels)

    @cached_property
    def warnings(self) -> tuple[Caution, ...]:
        return cautions(self.descriptor, self.nearest, self.neighbours)

    @cached_property
    def problem(self) -> str | None:
        """Return the reason why calls could not be checked against this form's schema, if any."""
        return schema_problem(self.descriptor)

    @property
    def unenforced(self) -> list[str]:
        """Return the places in a tool's schemas whose rules can't be enforced in full."""
        return [one_line(place, 400) for place in unenforced_rules(self.descriptor)]

    @property
    def header_note(self) -> str | None:
        """Return what happens to a tool whose header annotation is invalid, if it is."""
        tool = self.descriptor
        if tool.kind is not Kind.TOOL or not (fault := header_fault(tool.body.get("inputSchema"))):
            return None
        if self.is_over_http:
            return f"Its {HEADER} {fault}, so the tool is left out in revision {HEADERS_SINCE}."
        return f"Its {HEADER} {fault}, so it is ignored."


def grouped(entries: Iterable[ReviewItem]) -> list[list[ReviewItem]]:
    """Group the entries of one kind that changed in the same fields, in order of first appearance.

    A new descriptor is a group of its own.
    """
    groups: dict[object, list[ReviewItem]] = {}
    for entry in entries:
        key = (entry.descriptor.kind, entry.topics) if entry.topics else entry
        groups.setdefault(key, []).append(entry)
    return list(groups.values())
