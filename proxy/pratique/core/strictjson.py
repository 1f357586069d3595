"""JSON read once, strictly, and written back with its numbers intact."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, TypeAlias

import jiter
import msgspec

from pratique.core import garbage

Object: TypeAlias = dict[str, Any]
"""A JSON object that belongs to somebody else. Its fractions are `Decimal`s."""

Path: TypeAlias = tuple[str | int, ...]

MAX_NESTING = 200
"""The parser's own limit."""

_encoder = msgspec.json.Encoder(decimal_format="number")


class MalformedJson(ValueError):
    """The bytes are not one JSON value that every parser would read alike."""


def loads(data: bytes) -> Any:
    """Refuse duplicate keys, NaN, lone surrogates, trailing data and deep nesting."""
    garbage.count(len(data))
    try:
        return jiter.from_json(data, catch_duplicate_keys=True, float_mode="decimal", allow_inf_nan=False)
    except ValueError as error:
        raise MalformedJson(str(error)) from None


def dumps(value: Any) -> bytes:
    return _encoder.encode(value)


def pretty(value: Any) -> str:
    return msgspec.json.format(dumps(value), indent=2).decode()


def fold(key: str) -> str:
    """The form under which some decoder takes two keys for one. Go ignores case, and .NET upper-cases a dotless i."""
    return key.upper().casefold()


def lookalike_key(value: Mapping[str, Any], declared: Collection[str]) -> str | None:
    """The declared key that another key in `value` could be mistaken for."""
    undeclared = value.keys() - declared
    if not undeclared:
        return None
    folded = set(map(fold, undeclared))
    return next((key for key in declared if fold(key) in folded), None)


def map_strings(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of `value` with every string changed, keys included."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {change(key): map_strings(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [map_strings(item, change) for item in value]
    return value


def texts(value: Any, path: Path = ()) -> Iterator[tuple[Path, str]]:
    """Every string and key at any depth, with its place, and every whole number as its digits."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield (*path, key), key
            yield from texts(item, (*path, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from texts(item, (*path, index))
    elif isinstance(value, str) or type(value) is int:
        yield path, str(value)


def spelt(path: Path) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).removeprefix(".")
