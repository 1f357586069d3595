"""Findings as a reviewer reads them."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from pratique.cli.output import Part, count, say
from pratique.cli.values import SHORT, inline, print_change, print_value
from pratique.core.descriptors import ACTING, Effect, Key, Kind
from pratique.manage.entries import BINDING, Entry, Group, grouped
from pratique.manage.naming import short
from pratique.manage.review import Review
from pratique.registry.diff import ABSENT, SCHEMA_TITLES, Change
from pratique.registry.effects import hinted_effect

EFFECT_STYLES = {Effect.READ: "green", Effect.WRITE: "yellow", Effect.IRREVERSIBLE: "bold red"}

_NEW: Part = ("new      ", "bold green")
_CHANGED: Part = ("changed  ", "bold yellow")
_INDENT = "    "
_PLAIN_NAME = re.compile(r"[\w./:{}@-]+", re.ASCII)
_PLURALS = {Kind.CAPABILITY: "capabilities", Kind.INSTRUCTIONS: "instructions"}
_SINGLE = (Kind.ORIGIN, Kind.SERVER, Kind.INSTRUCTIONS)


def print_heading(review: Review) -> None:
    versions = ", ".join(dict.fromkeys(name_of(survey.version) for survey in review.surveys if survey.version))
    revisions = " and ".join(survey.revision for survey in review.surveys)
    facts = [versions and f"version {versions}", revisions and f"speaks {revisions}"]
    say((review.upstream, "bold underline"), "  ", (", ".join(filter(None, facts)), "dim"))
    if review.outage:
        say(("The survey failed, so only stored findings are here.", "red"))
        for line in review.outage.message.split("\n"):
            say(line, margin=_INDENT)


def print_entries(entries: Sequence[Entry]) -> None:
    brief = False
    for group in grouped(entries):
        entry = group.entries[0]
        follows_brief, brief = brief, _is_brief(entry)
        if not (brief and follows_brief):
            say()
        if len(group.entries) > 1:
            _print_group(group)
        elif entry.nearest:
            _print_row(entry, _CHANGED)
            _print_changes(entry.changes, _INDENT)
        else:
            _print_new(entry)


def print_closed(review: Review) -> None:
    """What a person has turned down, while the upstream may still offer it."""
    closed = [entry for entry in review.entries if entry.closed and entry.offered is not False]
    if closed and review.waiting:
        say()
    for entry in closed:
        digest = short(entry.descriptor.digest)
        say((f"{title(entry.descriptor.key)}  {digest}", "dim"), margin=(f"{entry.closed:<9}", "dim"))


def title(key: Key) -> str:
    return key.kind if key.kind in _SINGLE else f"{key.kind} {name_of(key.name)}"


def name_of(name: str) -> str:
    """In quotes, if it could otherwise pass for more of the line than a name."""
    return name if _PLAIN_NAME.fullmatch(name) else inline(name)


def tally(keys: Iterable[Key]) -> str:
    """Such as "origin, 2 revisions, 12 tools"."""
    counts = Counter(key.kind for key in keys)
    return ", ".join(
        kind if kind in _SINGLE else count(counts[kind], kind, _PLURALS.get(kind)) for kind in Kind if counts[kind]
    )


def _is_brief(entry: Entry) -> bool:
    descriptor = entry.descriptor
    return not entry.nearest and descriptor.kind in BINDING and len(inline(descriptor.body)) <= SHORT


def _print_new(entry: Entry) -> None:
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
            field: value for field, value in (leading | body).items() if (field, value) != ("name", descriptor.name)
        }
    print_value(body, _INDENT)


def _print_group(group: Group) -> None:
    kind = group.entries[0].descriptor.kind
    members = count(len(group.entries), kind, _PLURALS.get(kind))
    say((f"{members}, only in {', '.join(group.topics) or 'their content'}", "bold"), margin=_CHANGED)
    width = max(len(title(entry.descriptor.key)) for entry in group.entries)
    titles = [change for entry in group.entries for change in entry.changes if change.topic == SCHEMA_TITLES]
    _print_changes([*titles, *(change for change in group.shared if change.topic != SCHEMA_TITLES)], _INDENT)
    for entry in group.entries:
        _print_row(entry, _INDENT, min(width, 48))
        _print_changes([change for change in group.own(entry) if change.topic != SCHEMA_TITLES], _INDENT * 2)


def _print_row(entry: Entry, margin: Part, width: int = 0) -> None:
    descriptor = entry.descriptor
    name = title(descriptor.key).ljust(width)
    say((name, "bold"), "  ", (short(descriptor.digest), "dim"), *_effect(entry), margin=margin)
    _print_notes(entry)


def _effect(entry: Entry) -> list[Part]:
    if entry.descriptor.kind not in ACTING:
        return []
    effect: Part = (entry.effect, EFFECT_STYLES[entry.effect])
    if entry.pin is None:
        return ["  suggested effect: ", effect, f"  suggested labels: {' '.join(entry.labels)}" if entry.labels else ""]
    if entry.effect is not entry.pin.effect:
        return ["  ", (f"effect rises from {entry.pin.effect} to ", "bold"), effect]
    hinted = hinted_effect(entry.descriptor)
    return ["  effect stays ", effect, "" if hinted is entry.effect else f", though its hints say {hinted}"]


def _print_notes(entry: Entry) -> None:
    if entry.closed:
        say((f"This form was {entry.closed} earlier.", "bold red"), margin=(f"{_INDENT}! ", "red"))
    for each in entry.warnings:
        style, weight = ("bold red", "Serious warning") if each.serious else ("yellow", "Warning")
        say((f"{weight}: {each.field or 'it'} {each.message}", style), margin=(f"{_INDENT}! ", style))
    if entry.problem:
        say((f"It can't be approved: {entry.problem}", "red"), margin=(f"{_INDENT}! ", "red"))
    if entry.offered is False:
        say(("This form was seen earlier, and was not offered just now.", "yellow"), margin=(f"{_INDENT}! ", "yellow"))


def _print_changes(changes: Sequence[Change], indent: str) -> None:
    """Titles come by the dozen. Those that went are counted, since no model will read them; each new text is shown."""
    titles = [change for change in changes if change.topic == SCHEMA_TITLES]
    if removed := sum(change.after is ABSENT for change in titles):
        say((f"{count(removed, 'schema title')} removed", "cyan"), margin=indent)
    written = Counter((change.before, change.after) for change in titles if change.after is not ABSENT)
    if written:
        say((f"{count(written.total(), 'schema title')} added or changed", "cyan"), margin=indent)
    for (before, after), times in written.items():
        was = "" if before is ABSENT else f"  was {inline(before)}"
        repeats = f"  ({times} times)" if times > 1 else ""
        say((inline(after), "green"), (was + repeats, "dim"), margin=(f"{indent}  + ", "green"))
    for change in changes:
        if change.topic != SCHEMA_TITLES:
            print_change(change, indent)
