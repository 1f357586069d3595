"""Prints unapproved descriptors for a reviewer, with their changes and warnings."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from pratique.cli.output import Part, count, say, say_lines
from pratique.cli.values import SHORT, inline, print_change, print_value
from pratique.core.descriptors import ACTING, Effect, Key, Kind
from pratique.manage.review.items import BINDING, ReviewItem, grouped
from pratique.manage.review.naming import short
from pratique.manage.review.reviews import Review
from pratique.registry.diff import ABSENT, SCHEMA_TITLES, Change

EFFECT_STYLES = {Effect.READ: "green", Effect.WRITE: "yellow", Effect.IRREVERSIBLE: "bold red"}

_NEW: Part = ("new      ", "bold green")
_CHANGED: Part = ("changed  ", "bold yellow")
_INDENT = "    "
_PLAIN_NAME = re.compile(r"[\w./:{}@-]+", re.ASCII)
_PLURALS = {Kind.CAPABILITY: "capabilities", Kind.INSTRUCTIONS: "instructions"}
_SINGLE = (Kind.ORIGIN, Kind.SERVER, Kind.INSTRUCTIONS)


def print_heading(review: Review) -> None:
    versions = ", ".join(
        dict.fromkeys(name_of(survey.version) for survey in review.surveys if survey.version)
    )
    revisions = " and ".join(survey.revision for survey in review.surveys)
    facts = [versions and f"version {versions}", revisions and f"speaks {revisions}"]
    say((review.upstream, "bold underline"), "  ", (", ".join(filter(None, facts)), "dim"))
    if review.outage:
        say(("The survey failed, so only stored findings are here.", "red"))
        say_lines(review.outage.message, margin=_INDENT)
    for gap in review.gaps:
        say((str(gap), "yellow"))


def print_entries(entries: Sequence[ReviewItem]) -> None:
    brief = False
    for group in grouped(entries):
        entry = group[0]
        follows_brief, brief = brief, _is_brief(entry)
        if not (brief and follows_brief):
            say()
        if len(group) > 1:
            _print_group(group)
        elif entry.nearest:
            _print_row(entry, _CHANGED)
            _print_changes(entry.changes, _INDENT)
        else:
            _print_new(entry)


def print_closed(review: Review) -> None:
    """Print the rejected and revoked forms that the upstream may still offer."""
    closed = [entry for entry in review.entries if entry.closed and entry.offered is not False]
    if closed and review.waiting:
        say()
    for entry in closed:
        digest = short(entry.descriptor.digest)
        say(
            (f"{title(entry.descriptor.key)}  {digest}", "dim"),
            margin=(f"{entry.closed:<9}", "dim"),
        )


def title(key: Key) -> str:
    return key.kind if key.kind in _SINGLE else f"{key.kind} {name_of(key.name)}"


def name_of(name: str) -> str:
    """Return the name, in quotes if it could otherwise be mistaken for the text around it."""
    return name if _PLAIN_NAME.fullmatch(name) else inline(name)


def tally(keys: Iterable[Key]) -> str:
    """Return a count by kind, such as "origin, 2 revisions, 12 tools"."""
    counts = Counter(key.kind for key in keys)
    return ", ".join(
        kind if kind in _SINGLE else count(counts[kind], kind, _PLURALS.get(kind))
        for kind in Kind
        if counts[kind]
    )


def _is_brief(entry: ReviewItem) -> bool:
    """Return whether the entry is new, describes the connection, and fits on one line."""
    descriptor = entry.descriptor
    return (
        not entry.nearest and descriptor.kind in BINDING and len(inline(descriptor.body)) <= SHORT
    )


def _print_new(entry: ReviewItem) -> None:
    descriptor = entry.descriptor
    body = descriptor.body
    if _is_brief(entry):
        say((title(descriptor.key), "bold"), "" if body == {} else f"  {inline(body)}", margin=_NEW)
        _print_notes(entry)
        return
    _print_row(entry, _NEW)
    if isinstance(body, dict):
        leading = {field: body[field] for field in ("title", "description") if field in body}
        body = {
            field: value
            for field, value in (leading | body).items()
            if (field, value) != ("name", descriptor.name)
        }
    print_value(body, _INDENT)


def _print_group(group: list[ReviewItem]) -> None:
    kind = group[0].descriptor.kind
    members = count(len(group), kind, _PLURALS.get(kind))
    say(
        (f"{members}, only in {', '.join(group[0].topics) or 'their content'}", "bold"),
        margin=_CHANGED,
    )
    width = max(len(title(entry.descriptor.key)) for entry in group)
    everywhere = set.intersection(*({each.identity for each in entry.changes} for entry in group))
    shared = [each for each in group[0].changes if each.identity in everywhere]
    paths = {each.path for each in shared}
    titles = [each for entry in group for each in entry.changes if each.topic == SCHEMA_TITLES]
    _print_changes([*titles, *(each for each in shared if each.topic != SCHEMA_TITLES)], _INDENT)
    for entry in group:
        _print_row(entry, _INDENT, min(width, 48))
        _print_changes(
            [
                each
                for each in entry.changes
                if each.path not in paths and each.topic != SCHEMA_TITLES
            ],
            _INDENT * 2,
        )


def _print_row(entry: ReviewItem, margin: Part, width: int = 0) -> None:
    descriptor = entry.descriptor
    name = title(descriptor.key).ljust(width)
    say((name, "bold"), "  ", (short(descriptor.digest), "dim"), *_effect(entry), margin=margin)
    _print_notes(entry)


def _effect(entry: ReviewItem) -> list[Part]:
    if entry.descriptor.kind not in ACTING:
        return []
    effect: Part = (entry.effect, EFFECT_STYLES[entry.effect])
    if entry.pin is None:
        return [
            "  suggested effect: ",
            effect,
            f"  suggested labels: {' '.join(entry.labels)}" if entry.labels else "",
        ]
    if entry.effect is not entry.pin.effect:
        return ["  ", (f"effect rises from {entry.pin.effect} to ", "bold"), effect]
    hinted = entry.inferred.effect
    return [
        "  effect stays ",
        effect,
        "" if hinted is entry.effect else f", though it looks like {hinted}",
    ]


def _print_notes(entry: ReviewItem) -> None:
    if entry.closed:
        say((f"This form was {entry.closed} earlier.", "bold red"), margin=(f"{_INDENT}! ", "red"))
    for each in entry.warnings:
        style, weight = ("bold red", "Serious warning") if each.serious else ("yellow", "Warning")
        say(
            (f"{weight}: {each.field or 'it'} {each.message}", style),
            margin=(f"{_INDENT}! ", style),
        )
    if entry.problem:
        say((f"It can't be approved: {entry.problem}", "red"), margin=(f"{_INDENT}! ", "red"))
    notes = [f"Not enforced in full: {place}" for place in entry.unenforced]
    for note in filter(None, (*notes, entry.header_note)):
        say((note, "yellow"), margin=(f"{_INDENT}! ", "yellow"))
    if entry.offered is False:
        say(
            ("This form was seen earlier, and was not offered just now.", "yellow"),
            margin=(f"{_INDENT}! ", "yellow"),
        )


def _print_changes(changes: Sequence[Change], indent: str) -> None:
    """Print the changes, and summarize those to schema titles, which often come by the dozen.

    Removed titles are only counted, since no model will read them. Every new text is shown.
    """
    titles = [change for change in changes if change.topic == SCHEMA_TITLES]
    if removed := sum(change.after is ABSENT for change in titles):
        say((f"{count(removed, 'schema title')} removed", "cyan"), margin=indent)
    written = Counter(
        (change.before, change.after) for change in titles if change.after is not ABSENT
    )
    if written:
        say((f"{count(written.total(), 'schema title')} added or changed", "cyan"), margin=indent)
    for (before, after), times in written.items():
        was = "" if before is ABSENT else f"  was {inline(before)}"
        repeats = f"  ({times} times)" if times > 1 else ""
        say((inline(after), "green"), (was + repeats, "dim"), margin=(f"{indent}  + ", "green"))
    for change in changes:
        if change.topic != SCHEMA_TITLES:
            print_change(change, indent)
