"""Finds a bound that an argument's recorded values keep to, where there is enough traffic."""

import heapq
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Any, Literal, TypeAlias

from pratique.core.detectors import BUILT_IN
from pratique.normalize.destinations import is_named

LEAST_CALLS = 20
MOST_IN_A_CALL = 100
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
_SECRET = (
    r"\w*(key|token|secret|pass(word|wd|phrase|code)|credential|authorization|cookie)s?"
    r"|(\w+_)?(pin|otp|auth)"
)
_ROUND: list[int] = [step * 10**power for power in range(16) for step in (1, 2, 5)]
_COUNTER = r"(\w+_)?(id|number|offset|page|line|index|time|timestamp|year|at)s?"


@dataclass(frozen=True)
class Bound:
    kind: BoundKind
    members: tuple[Any, ...]
    """The folders, hosts, domains or values. For amounts, it is the limit alone."""
    evidence: int
    """How many of the `total` recorded values keep to it."""
    total: int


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
        self._calls = self._total = 0
        self._limits = Counter[int]()
        self._counts = [Counter[str]() for _ in _NARROWEST_FIRST]

    def add(self, given: Any) -> None:
        """Count what one call gave, which is a value or a list of them."""
        self._calls += 1
        for value in given[:MOST_IN_A_CALL] if isinstance(given, list) else [given]:
            self._total += 1
            if type(value) in (int, Decimal) and 0 <= value < 10**15:
                self._limits[_ROUND[bisect_left(_ROUND, value)]] += 1
            elif isinstance(value, str) and len(value) <= 2000:
                self._classify(value)

    def _classify(self, text: str) -> None:
        for (_, classify), counts in zip(_NARROWEST_FIRST, self._counts, strict=True):
            member = classify(text)
            if member is not None and (member in counts or len(counts) < 1000):
                counts[member] += 1

    def bound(self) -> Bound | None:
        """Return the narrowest bound that nearly all the values keep to, if there is one.

        What occurred only once may be a slip or an attack, so it is not taken up.
        """
        if min(self._calls, self._total) < LEAST_CALLS or is_named(self._name, _SECRET):
            return None
        if self._limits.total() == self._total and not is_named(self._name, _COUNTER):
            _, limit = heapq.nlargest(2, self._limits.elements())
            covered = sum(count for each, count in self._limits.items() if each <= limit)
            return Bound("amounts", (limit,), covered, self._total)
        for (kind, _), counts in zip(_NARROWEST_FIRST, self._counts, strict=True):
            usual = {member: count for member, count in counts.items() if count > 1}
            covered, members = sum(usual.values()), sorted(usual)
            if kind == "folders":
                members = [m for m in members if not any(m.startswith(f"{o}/") for o in usual)]
            if covered >= (1 - MOST_RARE) * self._total and len(members) <= MOST_MEMBERS:
                return Bound(kind, tuple(members), covered, self._total)
        return None
