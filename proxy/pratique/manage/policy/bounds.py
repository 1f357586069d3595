"""Finds a bound that an argument's recorded values keep to, where there is enough traffic."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Any, Literal, TypeAlias

from pratique.core.detectors import BUILT_IN
from pratique.normalize.destinations import is_named

LEAST_VALUES = 20
MOST_MEMBERS = 8
MOST_RARE = 0.02
"""The share of values that occur only once estimates how often a new one will come. Above this
share, a bound would hold honest calls too often.
"""

BoundKind: TypeAlias = Literal["folders", "hosts", "domains", "values", "amounts"]

# These accept no more than the helpers in `policies/lib` do.
_PATH = re.compile(r"(?!.*(/\.\.?(/|$)|%(2e|2f|5c|25)))(/[^/\\\x00-\x1f]+)+/?", re.IGNORECASE)
_URL = re.compile(r"https://([a-z0-9-]+(?:\.[a-z0-9-]+)*(?::\d+)?)([/?#][^\s\\\x00-\x1f]*)?")
_ADDRESS = re.compile(r"[\w.+'-]+@([a-z0-9-]+(?:\.[a-z0-9-]+)+)", re.ASCII)
_SECRET = r"\w*(key|token|secret|password|credential)s?"
_COUNTER = r"(\w+_)?(id|number|offset|page|line|index|time|timestamp|year|at)s?"


@dataclass(frozen=True)
class Bound:
    kind: BoundKind
    members: tuple[Any, ...]
    """The folders, hosts, domains or values. For amounts, it is the limit alone."""
    evidence: int
    """How many recorded values keep to it."""


def _folder(depth: int, text: str) -> str | None:
    return "/".join(text.rstrip("/").split("/")[: depth + 1]) if _PATH.fullmatch(text) else None


def _host(pattern: re.Pattern[str], text: str) -> str | None:
    return found[1].removesuffix(":443") if (found := pattern.fullmatch(text.lower())) else None


def _word(text: str) -> str | None:
    return text if len(text) <= 40 and BUILT_IN["secrets"](text) == text else None


_NARROWEST_FIRST: tuple[tuple[BoundKind, Callable[[str], str | None]], ...] = (
    *(("folders", partial(_folder, depth)) for depth in range(6, 0, -1)),
    ("hosts", partial(_host, _URL)),
    ("domains", partial(_host, _ADDRESS)),
    ("values", _word),
)


class Values:
    """Counts the values of one argument, in bounded memory."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._total = self._amounts = 0
        self._greatest: int | Decimal = 0
        self._counts = [Counter[str]() for _ in _NARROWEST_FIRST]

    def add(self, value: Any) -> None:
        self._total += 1
        if type(value) in (int, Decimal) and 0 <= value < 10**15:
            self._amounts, self._greatest = self._amounts + 1, max(self._greatest, value)
        if not isinstance(value, str) or len(value) > 2000:
            return
        for (_, classify), counts in zip(_NARROWEST_FIRST, self._counts, strict=True):
            member = classify(value)
            if member is not None and (member in counts or len(counts) < 1000):
                counts[member] += 1

    def bound(self) -> Bound | None:
        if self._total < LEAST_VALUES or is_named(self._name, _SECRET):
            return None
        if self._amounts == self._total and not is_named(self._name, _COUNTER):
            round_numbers = (step * 10**power for power in range(16) for step in (1, 2, 5))
            limit = next(each for each in round_numbers if each >= self._greatest)
            return Bound("amounts", (limit,), self._total)
        for (kind, _), counts in zip(_NARROWEST_FIRST, self._counts, strict=True):
            # A value that occurred once may be a slip or an attack, so it is not taken up.
            usual = {member: count for member, count in counts.items() if count > 1}
            covered, members = sum(usual.values()), sorted(usual)
            if kind == "folders":
                members = [m for m in members if not any(m.startswith(f"{o}/") for o in usual)]
            if covered >= (1 - MOST_RARE) * self._total and len(members) <= MOST_MEMBERS:
                return Bound(kind, tuple(members), covered)
        return None
