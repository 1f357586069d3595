"""A form that is not approved, with everything a reviewer needs to judge it. No I/O."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from pratique.core.descriptors import Descriptor, Effect, Kind, Pin
from pratique.registry.diff import Change, changes
from pratique.registry.effects import suggested_effect
from pratique.registry.labels import suggested_labels
from pratique.registry.schemas import schema_problem
from pratique.registry.warnings import Caution, Neighbours, cautions

BINDING = (Kind.ORIGIN, Kind.PACKAGE, Kind.REVISION, Kind.CAPABILITY, Kind.SERVER)
"""The kinds that say which upstream this is and how it is spoken to."""


@dataclass(frozen=True, eq=False)
class Entry:
    descriptor: Descriptor
    pin: Pin | None
    rejected: bool
    """A person turned this form down: they rejected it, or revoked it by name."""
    revoked: bool
    shown: bool
    """Whether a reviewer has seen this very form before."""
    offered: bool | None
    """Whether the survey just made offered it. None without a survey."""
    neighbours: Neighbours

    @property
    def closed(self) -> str | None:
        """Why it no longer waits for anybody."""
        return "revoked" if self.revoked else "rejected" if self.rejected else None

    @cached_property
    def nearest(self) -> Descriptor | None:
        """The approved form that it differs from least, and of those the newest."""
        approved = [form.descriptor for form in self.pin.forms.values()] if self.pin else []
        others = [each for each in reversed(approved) if each.digest != self.descriptor.digest]
        return min(others, key=lambda each: len(changes(each.body, self.descriptor.body)), default=None)

    @cached_property
    def changes(self) -> tuple[Change, ...]:
        """Empty for a new descriptor."""
        return changes(self.nearest.body, self.descriptor.body) if self.nearest else ()

    @property
    def effect(self) -> Effect:
        return suggested_effect(self.descriptor, self.pin)

    @property
    def labels(self) -> list[str]:
        """Those that are suggested, and that its pin lacks."""
        return sorted(suggested_labels(self.descriptor, self.effect).difference(self.pin.labels if self.pin else ()))

    @cached_property
    def warnings(self) -> tuple[Caution, ...]:
        return cautions(self.descriptor, self.nearest, self.neighbours)

    @cached_property
    def problem(self) -> str | None:
        """Why calls to it could not be checked."""
        return schema_problem(self.descriptor)


@dataclass(frozen=True)
class Group:
    """Descriptors of one kind that changed in the same fields, or one new descriptor."""

    entries: tuple[Entry, ...]
    topics: tuple[str, ...]

    @cached_property
    def shared(self) -> tuple[Change, ...]:
        """The changes that are the very same in every entry."""
        everywhere = set.intersection(*({change.identity for change in entry.changes} for entry in self.entries))
        return tuple(change for change in self.entries[0].changes if change.identity in everywhere)

    def own(self, entry: Entry) -> list[Change]:
        shared = {change.path for change in self.shared}
        return [change for change in entry.changes if change.path not in shared]


def grouped(entries: Iterable[Entry]) -> list[Group]:
    """In the order of their first entries."""
    groups: dict[tuple[Entry | Kind, tuple[str, ...]], list[Entry]] = {}
    for entry in entries:
        topics = tuple(sorted({change.topic for change in entry.changes}))
        groups.setdefault((entry.descriptor.kind if topics else entry, topics), []).append(entry)
    return [Group(tuple(members), topics) for (_, topics), members in groups.items()]
