"""Prints what each host revision gets from an upstream, as a table with a column for each."""

from collections.abc import Sequence

from pratique.cli.output import Part, say
from pratique.core.strictjson import Object
from pratique.core.support import Level

_STYLES = {
    Level.NATIVE: "green",
    Level.EMULATED: "cyan",
    Level.LOSSY: "yellow",
    Level.UNSUPPORTED: "dim",
}
_FIRST = 20
_COLUMN = 13


def print_statement(pairings: Sequence[Object], *, reasons: bool) -> None:
    """Print the table. Features that are native in every column share its last row."""
    if not pairings:
        return
    _row("host speaks", [(pairing["host_revision"], "bold") for pairing in pairings])
    _row("upstream is asked", [(pairing["upstream_revision"], "") for pairing in pairings])
    rows = {name: [each["features"][name] for each in pairings] for name in pairings[0]["features"]}
    native = []
    for name, features in rows.items():
        if all(feature["level"] is Level.NATIVE for feature in features):
            native.append(name)
            continue
        _row(name, [_cell(feature) for feature in features])
        notes = (f"{each['level']}: {each['reason']}" for each in features if each["reason"])
        for note in dict.fromkeys(notes) if reasons else ():
            say((note, "dim"), margin=" " * 6)
    say(", ".join(native), margin=("  native for all".ljust(_FIRST + 2), "dim"))
    if any(_is_off(feature) for features in rows.values() for feature in features):
        say(("A feature that is off works once accept_lossy names it.", "dim"), margin="  ")


def _row(title: str, cells: Sequence[tuple[str, str]]) -> None:
    padded: list[Part] = [(text.ljust(_COLUMN), style) for text, style in cells]
    say(*padded, margin=(f"  {title}".ljust(_FIRST + 2), "dim"))


def _cell(feature: Object) -> tuple[str, str]:
    level = feature["level"]
    return f"{level}, off" if _is_off(feature) else str(level), _STYLES[level]


def _is_off(feature: Object) -> bool:
    return feature["level"] is Level.LOSSY and not feature["works"]
