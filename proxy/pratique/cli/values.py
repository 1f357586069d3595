"""Prints an upstream's JSON and its changes in full.

Every row starts with a margin, so that the upstream's text can't pose as pratique's own output.
"""

from typing import Any

from pratique.cli.output import Part, say
from pratique.core.strictjson import on_one_line
from pratique.registry.diff import ABSENT, Change, Stretch, word_changes

SHORT = 110
"""A value up to this long is printed on one row."""

REMOVED, ADDED = "red", "green"


def print_value(value: Any, margin: str, style: str = "") -> None:
    if isinstance(value, str):
        _print_text(value, margin, style)
    elif isinstance(value, dict) and value:
        for key, item in value.items():
            _print_field(
                key if key.removeprefix("$").isidentifier() else on_one_line(key),
                item,
                margin,
                style,
            )
    elif isinstance(value, list) and len(on_one_line(value)) > SHORT:
        for index, item in enumerate(value):
            _print_field(f"[{index}]", item, margin, style)
    else:
        say((on_one_line(value), style), margin=(margin, style))


def print_change(change: Change, indent: str) -> None:
    if change.path:
        say((change.field, "cyan"), margin=indent)
        indent += "  "
    before, after = change.before, change.after
    has_both = before is not ABSENT and after is not ABSENT
    if has_both and max(len(on_one_line(before)), len(on_one_line(after))) <= SHORT:
        _print_side_by_side(word_changes(on_one_line(before), on_one_line(after)), indent)
    elif isinstance(before, str) and isinstance(after, str):
        _print_stretches(word_changes(before, after), indent)
    else:
        _print_side(before, f"{indent}- ", REMOVED)
        _print_side(after, f"{indent}+ ", ADDED)


def _print_field(label: str, value: Any, margin: str, style: str) -> None:
    text = on_one_line(value)
    if len(text) <= SHORT and not (isinstance(value, str) and "\n" in value):
        say((f"{label}: ", style or "cyan"), (text, style), margin=(margin, style))
    else:
        say((f"{label}:", style or "cyan"), margin=(margin, style))
        print_value(value, margin + "  ", style)


def _print_text(text: str, margin: str, style: str) -> None:
    for line in text.split("\n"):
        say((line, style), margin=(f"{margin}| ", style or "dim"))


def _print_side(value: Any, margin: str, style: str) -> None:
    if value is ABSENT:
        return
    if len(on_one_line(value)) <= SHORT:
        say((on_one_line(value), style), margin=(margin, style))
    else:
        print_value(value, margin, style)


def _print_side_by_side(stretches: list[Stretch], indent: str) -> None:
    old: list[Part] = [
        (each.before, f"bold {REMOVED}" if each.changed else "") for each in stretches
    ]
    new: list[Part] = [(each.after, f"bold {ADDED}" if each.changed else "") for each in stretches]
    say(*old, margin=(f"{indent}- ", REMOVED))
    say(*new, margin=(f"{indent}+ ", ADDED))


def _print_stretches(stretches: list[Stretch], indent: str) -> None:
    for stretch in stretches:
        if stretch.changed:
            _print_words(stretch.before, f"{indent}- ", REMOVED)
            _print_words(stretch.after, f"{indent}+ ", ADDED)
        else:
            _print_words(stretch.after, f"{indent}  ", "dim")


def _print_words(words: str, margin: str, style: str) -> None:
    if words.isspace():
        say((on_one_line(words), style), margin=(margin, style))
    elif words:
        _print_text(words.removeprefix(" "), margin, style)
