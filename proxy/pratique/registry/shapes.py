"""Works out which subschemas of a JSON Schema may apply at each place of a value.

From that it estimates what the validator would spend, so that unbounded work never begins.
Its verdict is cheap, because it remembers what a `$ref` said of each value. Two things are not: the
errors of all alternatives, which multiply at each level, and a pattern that has to backtrack.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NoReturn

import jsonschema_rs

from pratique.core.jsonrpc import member
from pratique.core.strictjson import Object, dumps

_BASE = "json-schema:///"
_SAME_PLACE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")
_ITEMS = ("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains")
_OTHER_KEYS = ("additionalProperties", "unevaluatedProperties")
_BACKTRACKS = re.compile(r"\(\?(?:<?[=!]|>)|\\[1-9kbB]")
"""This finds lookaround, backreferences and word boundaries. Other patterns take linear time."""


@dataclass(eq=False)
class Shape:
    """Holds the keys that a subschema declares, and links to other subschemas.

    Some of those apply to the same value, as in `anyOf`, and some to the values inside it.
    """

    declared: set[str] = field(default_factory=set)
    beside: list["Shape"] = field(default_factory=list)
    properties: dict[str, "Shape"] = field(default_factory=dict)
    patterns: list["Shape"] = field(default_factory=list)
    others: list["Shape"] = field(default_factory=list)
    items: list["Shape"] = field(default_factory=list)
    names: list["Shape"] = field(default_factory=list)
    has_alternatives: bool = False
    required: int = 0
    quoted_bytes: int = 0
    """This is the size of the rules that an error repeats, such as the choices of an `enum`."""
    backtracks: int = 0
    """This counts the backtracking patterns that apply to a string, or to each key of an object."""
    may_backtrack: bool = False
    """This is set on the root if the schema has a backtracking pattern anywhere."""

    @cached_property
    def applying(self) -> set["Shape"]:
        found = {self}
        waiting = [self]
        while waiting:
            new = set(waiting.pop().beside) - found
            found |= new
            waiting += new
        return found

    def below(self, key: str) -> list["Shape"]:
        return (
            [self.properties[key], *self.patterns]
            if key in self.properties
            else self.others + self.patterns
        )


def applying(shapes: Iterable[Shape]) -> set[Shape]:
    return {other for shape in shapes for other in shape.applying}


def shape_of(schema: Object | bool) -> Shape:
    """Return the shape of a schema that has compiled.

    This raises `ReferencingError` or `ValueError` if a `$ref` leads nowhere.
    """
    registry = jsonschema_rs.Registry([(_BASE, schema)], retriever=_fetch_nothing)
    builder = _Builder()
    root = builder.shape(schema, registry.resolver(_BASE))
    builder.finish()
    root.may_backtrack = builder.may_backtrack
    return root


class _Builder:
    """Builds shapes without recursion, because chains of `$ref` may be long and may loop."""

    def __init__(self) -> None:
        self.may_backtrack = False
        self._referenced: dict[tuple[str, str], Shape] = {}
        self._waiting: list[tuple[Shape, Object, jsonschema_rs.Resolver]] = []

    def shape(
        self, schema: Any, resolver: jsonschema_rs.Resolver, *, entered: bool = False
    ) -> Shape:
        """`entered` says that the resolver has already taken the schema's `$id` as its base."""
        shape = Shape()
        if isinstance(schema, dict):
            if not entered and isinstance(own := schema.get("$id", schema.get("id")), str):
                # In some dialects the keyword means nothing.
                with suppress(jsonschema_rs.ReferencingError):
                    resolver = resolver.lookup(own).resolver
            self._waiting.append((shape, schema, resolver))
        return shape

    def finish(self) -> None:
        while self._waiting:
            self._fill(*self._waiting.pop())

    def _fill(self, shape: Shape, schema: Object, resolver: jsonschema_rs.Resolver) -> None:
        def under(*keywords: str) -> list[Shape]:
            return [
                self.shape(each, resolver)
                for keyword in keywords
                for each in _listed(schema.get(keyword))
            ]

        def by_name(keyword: str) -> dict[str, Shape]:
            named = member(schema, keyword)
            return {key: self.shape(each, resolver) for key, each in named.items()}

        shape.properties = by_name("properties")
        shape.declared = {
            *shape.properties,
            *(key for key in _listed(schema.get("required")) if isinstance(key, str)),
        }
        shape.patterns = list(by_name("patternProperties").values())
        shape.others = under(*_OTHER_KEYS)
        shape.items = under(*_ITEMS)
        shape.names = under("propertyNames")
        shape.has_alternatives = "anyOf" in schema or "oneOf" in schema
        shape.required = len(_listed(schema.get("required")))
        shape.quoted_bytes = sum(
            len(dumps(schema[rule])) for rule in ("enum", "const", "not") if rule in schema
        )
        patterns = [schema.get("pattern"), *member(schema, "patternProperties")]
        shape.backtracks = sum(
            bool(_BACKTRACKS.search(each)) for each in patterns if isinstance(each, str)
        )
        self.may_backtrack |= shape.backtracks > 0
        shape.beside = [
            *under(*_SAME_PLACE),
            *by_name("dependentSchemas").values(),
            *by_name("dependencies").values(),
        ]
        for keyword in ("$ref", "$dynamicRef", "$recursiveRef"):
            if isinstance(schema.get(keyword), str):
                shape.beside.append(self._follow(schema[keyword], resolver))

    def _follow(self, reference: str, resolver: jsonschema_rs.Resolver) -> Shape:
        key = (resolver.base_uri, reference)
        if key not in self._referenced:
            resolved = resolver.lookup(reference)
            self._referenced[key] = self.shape(resolved.contents, resolved.resolver, entered=True)
        return self._referenced[key]


def _listed(value: Any) -> list[Any]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def _fetch_nothing(uri: str) -> NoReturn:
    raise ValueError("schemas are never fetched")


MAX_EXPLAINING = 100_000
"""This limit is in steps. A step is one subschema that is applied to one value."""
STEPS_FOR_AN_ERROR = 10
BYTES_FOR_A_STEP = 50

_ANYTHING = Shape()

BACKTRACK_LIMITS = (100_000, 10_000, 1000, 100, 10)
MAX_BACKTRACKING = 200_000_000
"""This limit is in characters read. After each step back, a pattern may read its text again."""


def can_explain(shape: Shape, value: Any) -> bool:
    """Return whether listing the errors is affordable. Each copies its value and its rule."""
    waiting, steps = [(shape, value, False)], 0
    while waiting and steps + len(waiting) <= MAX_EXPLAINING:
        shape, value, keeps_errors = waiting.pop()
        keeps_errors |= shape.has_alternatives
        steps += 1
        if keeps_errors:
            copies = (1 + shape.required) * (
                STEPS_FOR_AN_ERROR + len(dumps(value)) // BYTES_FOR_A_STEP
            )
            steps += copies + shape.quoted_bytes // BYTES_FOR_A_STEP
        waiting += [(other, value, keeps_errors) for other in shape.beside]
        for inner, item in _below(shape, value):
            waiting.append((inner, item, keeps_errors))
            if len(waiting) > MAX_EXPLAINING:
                return False
    return not waiting and steps <= MAX_EXPLAINING


def backtrack_limit(shape: Shape, value: Any) -> int:
    """Return how many steps back a pattern may take. The more text there is, the fewer."""
    length = _patterned_length(shape.applying, value)
    return next(
        (limit for limit in BACKTRACK_LIMITS if limit * length <= MAX_BACKTRACKING),
        BACKTRACK_LIMITS[-1],
    )


def _patterned_length(shapes: set[Shape], value: Any) -> int:
    if not isinstance(value, dict | list):
        return (
            len(value) * sum(shape.backtracks for shape in shapes) if isinstance(value, str) else 0
        )
    if isinstance(value, list):
        inner = applying(item for shape in shapes for item in shape.items)
        return sum(_patterned_length(inner, item) for item in value) if inner else 0
    for_keys = shapes | applying(name for shape in shapes for name in shape.names)
    length = sum(map(len, value)) * sum(shape.backtracks for shape in for_keys)
    for key, item in value.items():
        if isinstance(item, str | dict | list):
            length += _patterned_length(
                applying(inner for shape in shapes for inner in shape.below(key)), item
            )
    return length


def _below(shape: Shape, value: Any) -> Iterator[tuple[Shape, Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from ((inner, item) for inner in shape.below(key) or [_ANYTHING])
            yield from ((inner, key) for inner in shape.names)
    elif isinstance(value, list):
        yield from ((inner, item) for inner in shape.items for item in value)
