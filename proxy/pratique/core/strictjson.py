"""Reads JSON strictly, and writes it back with its numbers intact."""

import gc
import itertools
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, TypeAlias

import jiter
import msgspec

from pratique.core.pieces import windows

Object: TypeAlias = dict[str, Any]
"""This is a JSON object from outside. Its fractions are `Decimal`s."""

Path: TypeAlias = tuple[str | int, ...]

MAX_NESTING = 200
"""This is the parser's own limit."""
MAX_REQUEST_VALUES = 250_000
MAX_RESULT_VALUES = 1_000_000
"""Each value costs time and memory whatever its size, and a request's values go to OPA too."""

NEGLIGIBLE = 16 << 10
COLLECT_AFTER = 64 << 20

_since_collection = 0
_encoder = msgspec.json.Encoder(decimal_format="number")


class MalformedJson(ValueError):
    """The bytes are not one JSON value that every parser would read alike."""


class TooManyValues(MalformedJson):
    """The message completes a sentence such as "The request has …"."""


def loads(data: bytes, max_values: int | None = None, *, unique_keys: bool = True) -> Any:
    """Refuse duplicate keys, NaN, lone surrogates, trailing data and deep nesting.

    Without `unique_keys`, the last of two equal keys counts.
    """
    if max_values:
        require_few_values(data, max_values)
    _collect_if_due(len(data))
    try:
        return jiter.from_json(
            data,
            catch_duplicate_keys=unique_keys,
            float_mode="decimal",
            allow_inf_nan=False,
            cache_mode="keys",  # Caching values is slower, and would keep them after their call.
        )
    except ValueError as error:
        raise MalformedJson(str(error)) from None


def require_few_values(data: bytes, limit: int) -> None:
    if len(data) > 2 * limit and _has_more_values(data, limit):
        raise TooManyValues(f"more than {limit:,} JSON values")


def _collect_if_due(size: int) -> None:
    """Run Python's garbage collector after a number of bytes, and not only a number of objects.

    An exception that is raised from a variable forms a cycle, and its traceback holds the messages
    of its call. Hundreds of large calls could otherwise be refused before the collector ran.
    """
    global _since_collection
    if size > NEGLIGIBLE:
        _since_collection += size
        if _since_collection > COLLECT_AFTER:
            _since_collection = 0
            # Such cycles are young. A full pass would take 0.5 s beside 3,000 open streams.
            gc.collect(1)


def _has_more_values(data: bytes, limit: int) -> bool:
    """Count without parsing. Each value but the outermost follows a comma or an opening bracket."""
    if sum(len(each) - len(each.translate(None, b",[{")) for each in windows(data, 0)) < limit:
        return False
    most_quotes = 4 * limit  # A value and its key have four at most.
    parts = data.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"', most_quotes + 1)
    if len(parts) > most_quotes + 1:
        return True
    bare = b"0".join(parts[::2]).translate(None, b" \t\r\n")
    return sum(map(bare.count, (b",", b"[", b"{"))) - bare.count(b"[]") - bare.count(b"{}") >= limit


class _Head(msgspec.Struct, omit_defaults=True):
    id: int | str | None = None
    method: str | None = None


def head_of(data: bytes) -> Object:
    """Return only the `id` and `method` of a message that has too many values to parse."""
    try:
        return dict(msgspec.to_builtins(msgspec.json.decode(data, type=_Head)))
    except (ValueError, msgspec.DecodeError, RecursionError):
        return {}


def dumps(value: Any) -> bytes:
    return _encoder.encode(value)


def pretty(value: Any) -> str:
    return msgspec.json.format(dumps(value), indent=2).decode()


def on_one_line(value: Any) -> str:
    return msgspec.json.format(dumps(value), indent=0).decode()


def fold(key: str) -> str:
    """Return a form that is equal for two keys if some decoder takes them for one.

    Go ignores case, and .NET upper-cases a dotless i.
    """
    return key.upper().casefold()


def lookalike_key(value: Mapping[str, Any], declared: Collection[str]) -> str | None:
    """Return the declared key that another key in `value` could be mistaken for."""
    undeclared = value.keys() - declared
    if not undeclared:
        return None
    folded = set(map(fold, undeclared))
    return next((key for key in declared if fold(key) in folded), None)


def map_strings(value: Any, change: Callable[[str], str]) -> Any:
    """Return a copy of `value` with every string changed, keys included."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {name: map_strings(item, change) for name, item in renamed(value, change)}
    if isinstance(value, list):
        return [map_strings(item, change) for item in value]
    return value


def renamed(value: Object, change: Callable[[str], str]) -> Iterator[tuple[str, Any]]:
    """Yield the entries under changed keys. A repeated key gets a number, so none is lost."""
    names = {key: change(key) for key in value}
    taken = {key for key, name in names.items() if key == name}
    numbers = itertools.count(2)
    for key, wanted in names.items():
        name = wanted
        while wanted != key and name in taken:
            name = f"{wanted} ({next(numbers)})"
        taken.add(name)
        yield name, value[key]


def texts(value: Any, path: Path = ()) -> Iterator[tuple[Path, str]]:
    """Yield every string, key and whole number at any depth, as text and with its path."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield (*path, key), key
            yield from texts(item, (*path, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from texts(item, (*path, index))
    elif isinstance(value, str) or type(value) is int:
        yield path, str(value)


def bare_texts(value: Any) -> Iterator[str]:
    """Yield what `texts` does, without the paths and several times as fast. Keys come earlier."""
    waiting = [value]
    while waiting:
        each = waiting.pop()
        if isinstance(each, str):
            yield each
        elif isinstance(each, dict):
            yield from each
            waiting += reversed(each.values())
        elif isinstance(each, list):
            waiting += reversed(each)
        elif type(each) is int:
            yield str(each)


def spelt(path: Path) -> str:
    return "".join(
        f"[{step}]" if isinstance(step, int) else f".{step}" for step in path
    ).removeprefix(".")
