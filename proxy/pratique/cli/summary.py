"""Prints a review: its warnings, a summary of each upstream, and then what must be read in full."""

import shlex
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property

from pratique.cli.findings import (
    EFFECT_STYLES,
    name_of,
    notes_on,
    print_closed,
    print_entries,
    title,
)
from pratique.cli.output import Part, count, say, say_lines
from pratique.core.descriptors import (
    ACTING,
    EXTERNAL,
    PRIVATE,
    PUBLIC,
    UNTRUSTED,
    Effect,
    Key,
    Kind,
)
from pratique.core.strictjson import on_one_line
from pratique.manage.review.items import BINDING, ReviewItem
from pratique.manage.review.proposal import Terms
from pratique.manage.review.reviews import Review

LONGEST_INSTRUCTIONS = 240
"""A summary shows this many characters of a server's instructions."""

_MEANINGS = {
    UNTRUSTED: "strangers may write its results",
    PRIVATE: "its results are not for everybody",
    EXTERNAL: "its calls reach the outside",
    PUBLIC: "anybody may read what its calls send",
}


@dataclass(frozen=True)
class UpstreamSummary:
    """Holds what is shown of one upstream."""

    review: Review
    entries: Sequence[ReviewItem]
    terms: Mapping[Key, Terms]
    """The effects and labels that an approval would give."""
    requested: Set[ReviewItem]
    """The entries whose whole text the person asked for."""
    already_read: Set[ReviewItem] = frozenset()
    """The entries that an earlier review printed, and that need not be repeated."""

    @cached_property
    def _forms(self) -> Counter[Key]:
        return Counter(entry.descriptor.key for entry in self.review.entries)

    @cached_property
    def in_full(self) -> list[ReviewItem]:
        """Return the entries whose text, or change, follows the summary."""
        return [
            entry
            for entry in self.entries
            if entry in self.requested
            or (entry not in self.already_read and self._must_be_read(entry))
        ]

    def _must_be_read(self, entry: ReviewItem) -> bool:
        """Return whether an entry is shown in detail without being asked for.

        Only the first review of an upstream leaves text out. Later, all that is new is a change.
        A second form of one name is a change too, since the person may have read only the first.
        An agent's card is always shown, because it says where calls are sent.
        """
        key = entry.descriptor.key
        return bool(
            self.review.pins
            or entry.warnings
            or entry.problem
            or entry.closed
            or key.kind is Kind.CARD
            or self._forms[key] > 1
        )


def print_sections(sections: Sequence[UpstreamSummary]) -> None:
    _print_warnings(sections)
    for index, section in enumerate(sections):
        if index:
            say()
        _print_summary(section)
        if len(sections) > 1 and not section.entries:
            say("Nothing of it waits.", margin="  ")
    _print_meanings(terms for section in sections for terms in section.terms.values())
    for section in sections:
        if entries := section.in_full:
            say()
            say((f"{section.review.upstream}, in detail", "bold underline"))
            print_entries(entries, section.requested)


def _print_warnings(sections: Sequence[UpstreamSummary]) -> None:
    """Print the first note on each entry, with the serious warnings at the top."""
    noted = [
        (section.review.upstream, entry, notes)
        for section in sections
        for entry in section.entries
        if (notes := notes_on(entry))
    ]
    noted.sort(key=lambda each: not any(warning.serious for warning in each[1].warnings))
    for upstream, entry, ((text, style), *more) in noted:
        say(
            (f"{upstream}, {title(entry.descriptor.key)}. ", "bold"),
            (text, style),
            f" (and {count(len(more), 'more note')})" if more else "",
            margin=("! ", style),
        )
    if noted:
        say()


def _print_summary(section: UpstreamSummary) -> None:
    review = section.review
    _print_heading(review)
    if section.entries or section.terms:
        _print_origin(review)
        for entry in section.entries:
            if entry.descriptor.kind is Kind.INSTRUCTIONS:
                _print_instructions(review.upstream, entry.descriptor.body)
        _print_by_effect(section)
        _print_others(section)
        _print_basis(section)
    print_closed(review)


def _print_heading(review: Review) -> None:
    versions = ", ".join(
        dict.fromkeys(name_of(survey.version) for survey in review.surveys if survey.version)
    )
    revisions = " and ".join(survey.revision for survey in review.surveys)
    facts = [versions and f"version {versions}", revisions and f"speaks {revisions}"]
    say((review.upstream, "bold underline"), "  ", (", ".join(filter(None, facts)), "dim"))
    if review.outage:
        say(("The survey failed, so only stored findings are here.", "red"))
        say_lines(review.outage.message, margin="    ")
    for gap in review.gaps:
        say((str(gap), "yellow"))


def _print_row(name: str, *parts: Part, style: str = "dim") -> None:
    say(*parts, margin=(f"  {name:<13} ", style), hanging=True)


def _print_origin(review: Review) -> None:
    for field, value in review.origin.body.items():
        _print_row(field, shlex.join(value) if field == "command" else value)


def _print_instructions(upstream: str, text: str) -> None:
    """Runs of white space are closed up, so that padding can't use up the room."""
    words = " ".join(text.split())
    _print_row("instructions", on_one_line(words[:LONGEST_INSTRUCTIONS]))
    if left_out := len(words[LONGEST_INSTRUCTIONS:]):
        cut = f"Cut short by {count(left_out, 'character')}. To read all: "
        _print_row("", (cut, "yellow"), (f"pratique review {upstream} instructions", "cyan"))


def _print_by_effect(section: UpstreamSummary) -> None:
    """Print a row for each effect, set of labels and reason for being irreversible."""
    for effect in Effect:
        rows: dict[tuple[tuple[str, ...], str], list[str]] = {}
        for key, terms in section.terms.items():
            if key.kind in ACTING and terms.effect is effect:
                reason = _reason(section, key) if effect is Effect.IRREVERSIBLE else ""
                rows.setdefault((terms.labels, reason), []).append(_describe(section, key))
        for (labels, reason), names in sorted(rows.items()):
            _print_row(
                effect,
                _labels(labels),
                ", ".join(names),
                (f": {reason}" if reason else "", "dim"),
                style=EFFECT_STYLES[effect],
            )


def _print_others(section: UpstreamSummary) -> None:
    """Print what has no effect. Of what only describes the connection, print what has labels."""
    rows: dict[tuple[str, ...], list[str]] = {}
    for key, terms in section.terms.items():
        pin = section.review.pins.get(key)
        is_plain = key.kind in (*BINDING, Kind.INSTRUCTIONS)
        if key.kind not in ACTING and (not is_plain or terms.labels or (pin and pin.labels)):
            rows.setdefault(terms.labels, []).append(_describe(section, key))
    for labels, names in sorted(rows.items()):
        _print_row("also", _labels(labels), ", ".join(names))


def _labels(labels: Sequence[str]) -> Part:
    return f"[{' '.join(labels)}] " if labels else "", "cyan"


def _describe(section: UpstreamSummary, key: Key) -> str:
    """Return the name, with what an approval would change about its pin."""
    name = name_of(key.name) if key.kind is Kind.TOOL else title(key)
    terms, pin = section.terms[key], section.review.pins.get(key)
    notes = []
    if pin and pin.effect is not terms.effect:
        notes.append(f"was {pin.effect}")
    if pin and set(pin.labels) != set(terms.labels):
        notes.append(f"labels were: {' '.join(pin.labels) or 'none'}")
    return f"{name} ({'; '.join(notes)})" if notes else name


def _reason(section: UpstreamSummary, key: Key) -> str:
    """Return why the descriptor gets its effect, unless that is the preset, which is named once."""
    effect, pin = section.terms[key].effect, section.review.pins.get(key)
    for entry in section.entries:
        if entry.descriptor.key == key and entry.inferred.effect is effect:
            return "" if entry.inferred.preset else entry.inferred.reasons[0]
    return "as approved before" if pin and pin.effect is effect else "as you chose"


def _print_basis(section: UpstreamSummary) -> None:
    """Say where the tools' effects and labels come from, unless a person has set them."""
    tools = [
        entry
        for entry in section.entries
        if entry.descriptor.kind is Kind.TOOL
        and section.terms.get(entry.descriptor.key)
        == Terms(entry.inferred.effect, tuple(sorted(entry.inferred.labels)))
    ]
    preset = next((entry.inferred.preset for entry in tools if entry.inferred.preset), None)
    others = ", ".join(name_of(each.descriptor.name) for each in tools if not each.inferred.preset)
    inferred = "inferred from names, descriptions and hints"
    if preset:
        rest = f", but for {others} {inferred}" if others else ""
        _print_row("why", (f"from the preset for {preset}{rest}", "dim"))
    elif others:
        _print_row("why", (inferred, "dim"))


def _print_meanings(terms: Iterable[Terms]) -> None:
    used = {label for each in terms for label in each.labels}
    explained = [label for label in _MEANINGS if label in used]
    if explained:
        say()
    for label in explained:
        say((_MEANINGS[label], "dim"), margin=(f"[{label}]".ljust(12), "cyan"))
