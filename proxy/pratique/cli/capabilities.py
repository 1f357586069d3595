"""The capability statement, as a table with a column for each host revision."""

from collections.abc import Sequence

from pratique.cli.output import Part, say
from pratique.core.support import Level
from pratique.manage.capabilities import Feature, Pairing

_STYLES = {Level.NATIVE: "green", Level.EMULATED: "cyan", Level.LOSSY: "yellow", Level.UNSUPPORTED: "dim"}
_FIRST = 20
_COLUMN = 13


def print_statement(pairings: Sequence[Pairing], *, reasons: bool) -> None:
    if not pairings:
        return
    _row("host speaks", [(pairing.host_revision, "bold") for pairing in pairings])
    _row("upstream is asked", [(pairing.upstream_revision, "") for pairing in pairings])
    native = []
    for features in zip(*(pairing.features for pairing in pairings), strict=True):
        if all(feature.support.level is Level.NATIVE for feature in features):
            native.append(features[0].name)
            continue
        _row(features[0].name, [_cell(feature) for feature in features])
        for level, reason in dict.fromkeys(feature.support for feature in features if reasons):
            if reason:
                say((f"{level}: {reason}", "dim"), margin=" " * 6)
    say(", ".join(native), margin=("  native for all".ljust(_FIRST + 2), "dim"))
    if any(_is_off(feature) for pairing in pairings for feature in pairing.features):
        say(("A feature that is off works once accept_lossy names it.", "dim"), margin="  ")


def _row(title: str, cells: Sequence[tuple[str, str]]) -> None:
    padded: list[Part] = [(text.ljust(_COLUMN), style) for text, style in cells]
    say(*padded, margin=(f"  {title}".ljust(_FIRST + 2), "dim"))


def _cell(feature: Feature) -> tuple[str, str]:
    return f"{feature.support.level}{', off' if _is_off(feature) else ''}", _STYLES[feature.support.level]


def _is_off(feature: Feature) -> bool:
    return feature.support.level is Level.LOSSY and not feature.works
