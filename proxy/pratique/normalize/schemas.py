"""Reads JSON Schemas as servers write them: in mixed dialects, with slips, and in any order."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from pratique.core.digests import canonical
from pratique.core.jsonrpc import member
from pratique.core.strictjson import Object, Path, dumps

SINGLE = frozenset({
    "items", "additionalItems", "unevaluatedItems", "contains", "additionalProperties",
    "unevaluatedProperties", "propertyNames", "not", "if", "then", "else",
})  # fmt: skip
LISTED = frozenset({"allOf", "anyOf", "oneOf", "prefixItems"})
NAMED = frozenset({"properties", "patternProperties", "dependentSchemas", "dependencies"})
"""These keywords hold one subschema, a list of subschemas, and subschemas by name."""

HEADER = "x-mcp-header"
HEADERS_SINCE = "2026-07-28"
"""From this revision of MCP on, the keyword copies an argument into an HTTP header."""

_BY_NAME = NAMED | {"$defs", "definitions"}
_IN_PLACE = SINGLE | LISTED | {"contentSchema"}
_SETS = ("required", "type", "allOf", "anyOf", "oneOf")
_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")


def subschemas(schema: Any, path: Path = ()) -> Iterator[tuple[Path, Object]]:
    """Yield a schema and every schema inside it, with their paths. A default is not a schema."""
    if isinstance(schema, list):
        for index, each in enumerate(schema):
            yield from subschemas(each, (*path, index))
    elif isinstance(schema, dict):
        yield path, schema
        for keyword, value in schema.items():
            if keyword in _IN_PLACE:
                yield from subschemas(value, (*path, keyword))
            elif keyword in _BY_NAME:
                for name, each in member(value).items():
                    yield from subschemas(each, (*path, keyword, name))


def without_keyword(schema: Any, keyword: str) -> Any:
    """Return a schema without a keyword at any depth. A property of that name stays."""
    return _rewritten(schema, lambda each: each.pop(keyword, None))


def in_order(schema: Any) -> Any:
    """Return a schema in which every list whose order means nothing is sorted."""
    return _rewritten(schema, _sort)


def _rewritten(schema: Any, edit: Callable[[Object], object]) -> Any:
    """Return a copy of a schema after calling `edit` on each subschema, innermost first."""
    if isinstance(schema, list):
        return [_rewritten(each, edit) for each in schema]
    if not isinstance(schema, dict):
        return schema
    copy = dict(schema)
    for keyword, value in schema.items():
        if keyword in _IN_PLACE:
            copy[keyword] = _rewritten(value, edit)
        elif keyword in _BY_NAME and isinstance(value, dict):
            copy[keyword] = {name: _rewritten(each, edit) for name, each in value.items()}
    edit(copy)
    return copy


def _sort(schema: Object) -> None:
    keywords = list(_SETS)
    # A list such as `enumNames` labels the choices by position, so then their order matters.
    if sum("enum" in keyword.lower() for keyword in schema) == 1:
        keywords.append("enum")
    if schema.get("uniqueItems") is True:
        keywords.append("default")
    for keyword in schema.keys() & keywords:
        schema[keyword] = sorted_list(schema[keyword])
    for keyword in ("dependentRequired", "dependencies"):
        if needs := member(schema, keyword):
            schema[keyword] = {name: sorted_list(each) for name, each in needs.items()}


def sorted_list(value: Any) -> Any:
    """Return a list of JSON values in a fixed order, and any other value as it is."""
    return sorted(value, key=canonical) if isinstance(value, list) else value


def mirrored_arguments(schema: Any) -> dict[str, tuple[str, ...]]:
    """Return the path of each argument that is copied into a header, by its lower-case name.

    This raises `ValueError`, with the cause, if any annotation breaks MCP's rules.
    """
    found: dict[str, tuple[str, ...]] = {}
    for path, each in subschemas(schema):
        if HEADER not in each:
            continue
        name = each[HEADER]
        if set(path[::2]) != {"properties"}:
            raise ValueError("is not on a plain property")
        if not isinstance(name, str) or not _TOKEN.fullmatch(name):
            raise ValueError("is not the name of a header")
        if each.get("type") not in ("string", "integer", "boolean"):
            raise ValueError("is on a property that is not a string, an integer or a boolean")
        if name.lower() in found:
            raise ValueError("names one header for two properties")
        found[name.lower()] = tuple(map(str, path[1::2]))
    return found


def header_fault(schema: Any) -> str | None:
    """Return how a schema's `x-mcp-header` breaks MCP's rules, if it does."""
    try:
        if HEADER.encode() in dumps(schema):  # This is much faster than the walk, and rarely true.
            mirrored_arguments(schema)
    except ValueError as fault:
        return str(fault)
    return None
