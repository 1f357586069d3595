"""Finds how one form of a descriptor differs from another, field by field and word by word."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any, Final

from pratique.core import strictjson
from pratique.core.digests import canonical
from pratique.core.strictjson import Path

ABSENT: Final = object()
"""Stands for a field that one form lacks, which is not the same as `null`."""

SCHEMA_TITLES = "schema titles"

MOST_WORDS = 2000
"""Matching takes quadratic time, so a longer changed stretch is shown as replaced whole."""

_PLAIN_KEY = re.compile(r"[A-Za-z_$][A-Za-z0-9_$-]*")
_WORD = re.compile(r"\s*\S+|\s+")
_NAMED_SCHEMAS = {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}
_LISTED_SCHEMAS = {"allOf", "anyOf", "oneOf", "prefixItems"}
_INNER_SCHEMAS = {"items", "additionalProperties", "propertyNames", "contains"}
_CONDITIONS = {"not", "if", "then", "else"}


@dataclass(frozen=True)
class Change:
    path: Path
    before: Any
    after: Any

    @property
    def field(self) -> str:
        """Return the path as text, such as `inputSchema.properties["odd name"].anyOf[0]`.

        It is empty when the whole body changed.
        """
        return "".join(_step(step) for step in self.path).removeprefix(".")

    @property
    def topic(self) -> str:
        """Return what changed, so that descriptors that changed alike can be grouped."""
        texts = all(
            value is ABSENT or isinstance(value, str) for value in (self.before, self.after)
        )
        return SCHEMA_TITLES if texts and _is_schema_title(self.path) else self.field

    @property
    def identity(self) -> tuple[Path, bytes, bytes]:
        """Return a value that is equal only for the same change, even of `true` against `1`."""
        return self.path, _spelling(self.before), _spelling(self.after)


@dataclass(frozen=True)
class Stretch:
    """Holds a run of words. Joining a text's stretches gives each of its forms back exactly."""

    before: str
    after: str

    @property
    def changed(self) -> bool:
        return self.before != self.after


def changes(before: Any, after: Any) -> tuple[Change, ...]:
    """Return the changes. There are none only when the two values have the same digest."""
    return tuple(_changes((), before, after))


def word_changes(before: str, after: str) -> list[Stretch]:
    old, new = _WORD.findall(before), _WORD.findall(after)
    head = shared_start(old, new)
    tail = shared_start(old[head:][::-1], new[head:][::-1])
    start, end = "".join(old[:head]), "".join(old[len(old) - tail :])
    middle = _matched(old[head : len(old) - tail], new[head : len(new) - tail])
    return [
        each
        for each in (Stretch(start, start), *middle, Stretch(end, end))
        if each.before or each.after
    ]


def _changes(path: Path, before: Any, after: Any) -> Iterator[Change]:
    if isinstance(before, dict) and isinstance(after, dict):
        for key in sorted(before.keys() | after.keys()):
            yield from _changes((*path, key), before.get(key, ABSENT), after.get(key, ABSENT))
    elif _holds_objects(before) and _holds_objects(after):
        old, new = dict(enumerate(before)), dict(enumerate(after))
        for index in range(max(len(old), len(new))):
            yield from _changes((*path, index), old.get(index, ABSENT), new.get(index, ABSENT))
    elif _spelling(before) != _spelling(after):
        yield Change(path, before, after)


def _holds_objects(value: Any) -> bool:
    """Return whether to compare item by item. A list of plain values reads better whole."""
    return isinstance(value, list) and any(isinstance(item, dict) for item in value)


def _spelling(value: Any) -> bytes:
    return b"" if value is ABSENT else canonical(value)


def _step(step: str | int) -> str:
    if isinstance(step, str) and _PLAIN_KEY.fullmatch(step):
        return f".{step}"
    return f"[{strictjson.dumps(step).decode()}]"


def _is_schema_title(path: Path) -> bool:
    """Return whether a path leads to a schema's keyword `title`.

    A parameter called `title`, or a `title` inside a default, does not count, because it changes
    what a call does.
    """
    if path[:1] not in (("inputSchema",), ("outputSchema",)):
        return False
    rest = path[1:]
    while len(rest) > 1:
        if rest[0] in _NAMED_SCHEMAS or rest[0] in _LISTED_SCHEMAS:
            rest = rest[2:]
        elif rest[0] in _INNER_SCHEMAS or rest[0] in _CONDITIONS:
            rest = rest[1:]
        else:
            return False
    return rest == ("title",)


def shared_start(old: Sequence[str], new: Sequence[str]) -> int:
    differing = (
        index for index, (one, other) in enumerate(zip(old, new, strict=False)) if one != other
    )
    return next(differing, min(len(old), len(new)))


def _matched(old: list[str], new: list[str]) -> Iterator[Stretch]:
    old_at = new_at = 0
    if max(len(old), len(new)) <= MOST_WORDS:
        for match in SequenceMatcher(None, old, new).get_matching_blocks():
            # A word or two that a rewritten sentence happens to keep would only break it up.
            if match.size > 2:
                kept = "".join(old[match.a : match.a + match.size])
                yield Stretch("".join(old[old_at : match.a]), "".join(new[new_at : match.b]))
                yield Stretch(kept, kept)
                old_at, new_at = match.a + match.size, match.b + match.size
    yield Stretch("".join(old[old_at:]), "".join(new[new_at:]))
