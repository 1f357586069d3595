"""Finds a key that an upstream's decoder would take for a declared one, while the schema and the policy would not.

Go reads `{"Path": …}` into the field `path`. Only what the schema declares at that place counts, so a map of
environment variables may hold `PATH` though the tool has a `path` argument.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NoReturn

import jsonschema_rs

from pratique.core.strictjson import Object, Path, lookalike_key

_BASE = "json-schema:///"
_SAME_PLACE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")
_ITEMS = ("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains")
_OTHER_KEYS = ("additionalProperties", "unevaluatedProperties")


@dataclass(eq=False)
class Shape:
    """The keys that one subschema declares, and the subschemas that may apply beside it and below it."""

    declared: set[str] = field(default_factory=set)
    beside: list["Shape"] = field(default_factory=list)
    properties: dict[str, "Shape"] = field(default_factory=dict)
    patterns: list["Shape"] = field(default_factory=list)
    others: list["Shape"] = field(default_factory=list)
    items: list["Shape"] = field(default_factory=list)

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
        return [self.properties[key], *self.patterns] if key in self.properties else self.others + self.patterns


def find_lookalike(shape: Shape, arguments: Object) -> tuple[Path, str] | None:
    """The path of the object that holds such a key, and the declared key that it resembles."""
    return next(_lookalikes(shape.applying, arguments, ()), None)


def _lookalikes(shapes: set[Shape], value: Object | list[Any], path: Path) -> Iterator[tuple[Path, str]]:
    if isinstance(value, list):
        if inner := _applying(item for shape in shapes for item in shape.items):
            for index, item in enumerate(value):
                if isinstance(item, dict | list):
                    yield from _lookalikes(inner, item, (*path, index))
        return
    if declared := lookalike_key(value, {key for shape in shapes for key in shape.declared}):
        yield path, declared
    for key, item in value.items():
        if isinstance(item, dict | list) and (inner := _applying(s for shape in shapes for s in shape.below(key))):
            yield from _lookalikes(inner, item, (*path, key))


def _applying(shapes: Iterable[Shape]) -> set[Shape]:
    return {other for shape in shapes for other in shape.applying}


def shape_of(schema: Object | bool) -> Shape:
    """Give it a schema that has compiled. Raises `ReferencingError` or `ValueError` if a `$ref` leads nowhere."""
    registry = jsonschema_rs.Registry([(_BASE, schema)], retriever=_fetch_nothing)
    builder = _Builder()
    root = builder.shape(schema, registry.resolver(_BASE))
    builder.finish()
    return root


class _Builder:
    """Works from a list and not by recursion, because chains of `$ref` may be long, and may loop."""

    def __init__(self) -> None:
        self._referenced: dict[tuple[str, str], Shape] = {}
        self._waiting: list[tuple[Shape, Object, jsonschema_rs.Resolver]] = []

    def shape(self, schema: Any, resolver: jsonschema_rs.Resolver, *, entered: bool = False) -> Shape:
        """`entered` says that the resolver has already taken the schema's `$id` as its base."""
        shape = Shape()
        if isinstance(schema, dict):
            if not entered and isinstance(own := schema.get("$id", schema.get("id")), str):
                with suppress(jsonschema_rs.ReferencingError):  # In some dialects the keyword means nothing.
                    resolver = resolver.lookup(own).resolver
            self._waiting.append((shape, schema, resolver))
        return shape

    def finish(self) -> None:
        while self._waiting:
            self._fill(*self._waiting.pop())

    def _fill(self, shape: Shape, schema: Object, resolver: jsonschema_rs.Resolver) -> None:
        def under(*keywords: str) -> list[Shape]:
            return [self.shape(each, resolver) for keyword in keywords for each in _listed(schema.get(keyword))]

        def by_name(keyword: str) -> dict[str, Shape]:
            named = schema.get(keyword)
            return {key: self.shape(each, resolver) for key, each in named.items()} if isinstance(named, dict) else {}

        shape.properties = by_name("properties")
        shape.declared = {*shape.properties, *(key for key in _listed(schema.get("required")) if isinstance(key, str))}
        shape.patterns = list(by_name("patternProperties").values())
        shape.others = under(*_OTHER_KEYS)
        shape.items = under(*_ITEMS)
        shape.beside = [*under(*_SAME_PLACE), *by_name("dependentSchemas").values(), *by_name("dependencies").values()]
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
