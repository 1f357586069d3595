"""Prints descriptors in full for a reviewer, with their changes and warnings."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from pratique.cli.output import Part, count, say
from pratique.cli.values import SHORT, print_change, print_value
from pratique.core.descriptors import ACTING, Descriptor, Effect, Key, Kind, Pin
from pratique.core.digests import short
from pratique.core.strictjson import on_one_line
from pratique.manage.review.items import BINDING, ReviewItem, grouped
from pratique.manage.review.reviews import Review
from pratique.registry.diff import ABSENT, SCHEMA_TITLES, Change

EFFECT_STYLES = {Effect.READ: "green", Effect.WRITE: "yellow", Effect.IRREVERSIBLE: "bold red"}

_NEW: Part = ("new      ", "bold green")
_CHANGED: Part = ("changed  ", "bold yellow")
_INDENT = "    "
_PLAIN_NAME = re.compile(r"[\w./:{}@-]+", re.ASCII)
_PLURALS = {Kind.CAPABILITY: "capabilities", Kind.INSTRUCTIONS: "instructions"}
_SINGLE = (Kind.ORIGIN, Kind.SERVER, Kind.INSTRUCTIONS)


def print_entries(entries: Sequence[ReviewItem], whole: Collection[ReviewItem] = ()) -> None:
    """Print what is new, and how the rest changed. For those in `whole`, print all the text too."""
    brief = False
    groups = grouped(entry for entry in entries if entry not in whole)
    alone = [[entry] for entry in entries if entry in whole]
    for group in (*groups, *alone):
        entry = group[0]
        follows_brief, brief = brief, _is_brief(entry)
        if not (brief and follows_brief):
            say()
        if len(group) > 1:
            _print_group(group)
        elif entry.nearest:
            _print_row(entry, _CHANGED)
            _print_changes(entry.changes, _INDENT)
            if entry in whole:
                say(("It now reads:", "bold"), margin=_INDENT)
                _print_body(entry.descriptor)
        else:
            _print_new(entry)


def print_approved(descriptor: Descriptor, pin: Pin) -> None:
    say()
    say(
        (title(descriptor.key), "bold"),
        (f"  {short(descriptor.digest)}  ", "dim"),
        (pin.effect if descriptor.kind in ACTING else "", EFFECT_STYLES[pin.effect]),
        _labels(pin.labels),
        margin=("approved ", "green"),
    )
    _print_body(descriptor)


def print_closed(review: Review) -> None:
    """Print the rejected and revoked forms that the upstream may still offer."""
    closed = [entry for entry in review.entries if entry.closed and entry.offered is not False]
    for entry in closed:
        digest = short(entry.descriptor.digest)
        say(
            (f"{title(entry.descriptor.key)}  {digest}", "dim"),
            margin=(f"  {entry.closed:<13} ", "dim"),
        )


def title(key: Key) -> str:
    return key.kind if key.kind in _SINGLE else f"{key.kind} {name_of(key.name)}"


def name_of(name: str) -> str:
    """Return the name, in quotes if it could otherwise be mistaken for the text around it."""
    return name if _PLAIN_NAME.fullmatch(name) else on_one_line(name)


def tally(keys: Iterable[Key]) -> str:
    """Return a count by kind, such as "origin, 2 revisions, 12 tools"."""
    counts = Counter(key.kind for key in keys)
    return ", ".join(
        kind
        if kind in _SINGLE and counts[kind] == 1
        else count(counts[kind], kind, _PLURALS.get(kind))
        for kind in Kind
        if counts[kind]
    )


def _is_brief(entry: ReviewItem) -> bool:
    """Return whether the entry is new, describes the connection, and fits on one line."""
    descriptor = entry.descriptor
    return (
        not entry.nearest
        and descriptor.kind in BINDING
        and len(on_one_line(descriptor.body)) <= SHORT
    )


def _print_new(entry: ReviewItem) -> None:
    descriptor = entry.descriptor
    body = descriptor.body
    if _is_brief(entry):
        say(
            (title(descriptor.key), "bold"),
            "" if body == {} else f"  {on_one_line(body)}",
            margin=_NEW,
        )
        _print_notes(entry)
        return
    _print_row(entry, _NEW)
    _print_body(descriptor)


def _print_body(descriptor: Descriptor) -> None:
    body = descriptor.body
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
    labels = _labels(
        () if entry.pin and set(entry.pin.labels) == set(entry.labels) else entry.labels
    )
    digest = (short(descriptor.digest), "dim")
    say((name, "bold"), "  ", digest, *_effect(entry), labels, margin=margin)
    _print_notes(entry)


def _labels(labels: Sequence[str]) -> Part:
    return f"  [{' '.join(labels)}]" if labels else "", "cyan"


def _effect(entry: ReviewItem) -> list[Part]:
    if entry.descriptor.kind not in ACTING:
        return []
    effect: Part = (entry.effect, EFFECT_STYLES[entry.effect])
    if entry.pin is None:
        return ["  suggested effect: ", effect]
    if entry.effect is not entry.pin.effect:
        return ["  ", (f"effect rises from {entry.pin.effect} to ", "bold"), effect]
    inferred = entry.inferred.effect
    return [
        "  effect stays ",
        effect,
        "" if inferred is entry.effect else f", though it looks like {inferred}",
    ]


def _print_notes(entry: ReviewItem) -> None:
    """Print the warnings, and the reasons for the effect and labels unless those stay the same."""
    for text, style in notes_on(entry):
        say((text, style), margin=(f"{_INDENT}! ", style))
    pin, reasons = entry.pin, entry.inferred.reasons
    if reasons and not (pin and (pin.effect, sorted(pin.labels)) == (entry.effect, entry.labels)):
        say(("; ".join(reasons), "dim"), margin=(f"{_INDENT}Why: ", "dim"), hanging=True)


def notes_on(entry: ReviewItem) -> list[tuple[str, str]]:
    """Return the text and style of each thing that a reviewer should know, the gravest first."""
    notes = []
    for each in entry.warnings:
        style, weight = ("bold red", "Serious warning") if each.serious else ("yellow", "Warning")
        notes.append((f"{weight}: {each.field or 'it'} {each.message}", style))
    if entry.closed:
        notes.append((f"This form was {entry.closed} earlier.", "bold red"))
    if entry.problem:
        notes.append((f"It can't be approved: {entry.problem}", "red"))
    notes += [(f"Not enforced in full: {place}", "yellow") for place in entry.unenforced]
    if entry.header_note:
        notes.append((entry.header_note, "yellow"))
    if entry.offered is False:
        notes.append(("This form was seen earlier, and was not offered just now.", "yellow"))
    return sorted(notes, key=lambda note: note[1] == "yellow")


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
        was = "" if before is ABSENT else f"  was {on_one_line(before)}"
        repeats = f"  ({times} times)" if times > 1 else ""
        say(
            (on_one_line(after), "green"), (was + repeats, "dim"), margin=(f"{indent}  + ", "green")
        )
    for change in changes:
        if change.topic != SCHEMA_TITLES:
            print_change(change, indent)
