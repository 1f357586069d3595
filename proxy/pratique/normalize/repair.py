"""Rewrites a sloppy JSON Schema as a valid one of dialect 2020-12.

A rule that can't be understood is left out, so its subschema accepts more than its author meant.
Such a subschema is called loose here. Under `not`, `oneOf` or `if`, a loose subschema would make
the whole refuse more, so those keywords are relaxed in turn.
"""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import jsonschema_rs

from pratique.core.jsonrpc import member
from pratique.core.strictjson import Object, Path
from pratique.normalize.schemas import LISTED, NAMED, SINGLE, subschemas

_RULES = frozenset({
    "type", "enum", "const", "multipleOf", "minimum", "maximum", "exclusiveMinimum",
    "exclusiveMaximum", "minLength", "maxLength", "pattern", "minItems", "maxItems", "uniqueItems",
    "minContains", "maxContains", "minProperties", "maxProperties", "required", "dependentRequired",
})  # fmt: skip
_KEYWORDS = _RULES | SINGLE | LISTED | NAMED | {"$ref", "$dynamicRef", "$recursiveRef"}
_DEPENDS_ON = {
    "additionalProperties": ("properties", "patternProperties"),
    "items": ("prefixItems",),
}
"""Each of these keywords applies to whatever the others do not cover."""
_OLD_DIALECT = re.compile(r"json-schema\.org/draft-0[3-7]/")
_CHARACTER_CLASS = re.compile(r"\\.|\[(?:\\.|[^\]\\])*+\]?", re.DOTALL)
_CLASS_MEMBER = re.compile(r"(\\[dswDSW])-|-(\\[dswDSW])|\\.", re.DOTALL)


@dataclass(frozen=True)
class Repaired:
    schema: Object
    """Every `$ref` in it has the form `#/$defs/NAME`."""
    unenforced: tuple[Path, ...]
    """These are the paths of the original's rules that it does not enforce, or only in part."""


def repaired(schema: Any) -> Repaired:
    """Return a valid schema that enforces all that can be understood of this one, and no more."""
    return _Repair(schema).run()


class _Repair:
    """Works without recursion, because chains of `$ref` may be long and may loop."""

    def __init__(self, root: Any) -> None:
        self._root = root
        self._ignores_beside_ref = bool(_OLD_DIALECT.search(str(member(root).get("$schema"))))
        self._copies: dict[Path, Object] = {}
        """This holds the valid copy of each subschema, by its path in the original."""
        self._waiting: list[tuple[Path, Any]] = []
        self._users: defaultdict[Path, list[tuple[Path, str]]] = defaultdict(list)
        """This says which subschemas hold or refer to each one, and by which keyword."""
        self._targets: dict[Path, str] = {}
        self._unenforced: list[tuple[Path, str]] = []
        self._named: defaultdict[str, list[Path]] = defaultdict(list)
        """This holds the subschemas that have each `$id` or anchor."""
        self._resources: set[Path] = {()}
        for path, each in subschemas(root):
            if isinstance(own := each.get("$id", each.get("id")), str):
                self._named[own.removesuffix("#")].append(path)
                if not own.startswith("#"):
                    self._resources.add(path)
            if isinstance(anchor := each.get("$anchor"), str):
                self._named[f"#{anchor}"].append(path)

    def run(self) -> Repaired:
        root, nullable = self._copy((), self._root), []
        while self._waiting:
            path, schema = self._waiting.pop()
            self._fill(path, schema)
            if member(schema).get("nullable") is True:
                nullable.append(self._copies[path])
        self._relax()
        # OpenAPI's `nullable` is no part of JSON Schema, but the TypeScript client honours it.
        for copy in nullable:
            rules = dict(copy)
            copy.clear()
            copy["anyOf"] = [rules, {"type": "null"}]
        targets = {name: self._copies[path] for path, name in self._targets.items()}
        places = ((*path, keyword) if keyword else path for path, keyword in self._unenforced)
        return Repaired({**root, "$defs": targets}, tuple(sorted(set(places), key=str)))

    def _copy(self, path: Path, schema: Any) -> Object:
        """Return the copy of a subschema, which is filled in later."""
        if path not in self._copies:
            self._copies[path] = {}
            self._waiting.append((path, schema))
        return self._copies[path]

    def _fill(self, path: Path, schema: Any) -> None:
        copy = self._copies[path]
        if schema is False:
            copy["enum"] = []
        elif not isinstance(schema, dict | bool):
            self._unenforced.append((path, ""))
        rules = member(schema)
        if self._ignores_beside_ref and isinstance(rules.get("$ref"), str):
            rules = {"$ref": rules["$ref"]}
        for keyword, written, value in _modern_rules(rules):
            try:
                copy[keyword] = self._rule(path, keyword, (*path, written), value)
            except ValueError:
                self._unenforced.append((path, written))
        for keyword, others in _DEPENDS_ON.items():
            if any(len(copy.get(each, ())) < _size(rules.get(each)) for each in others):
                self._suspend(path, keyword)

    def _rule(self, path: Path, keyword: str, place: Path, value: Any) -> Any:
        """Return the valid form of a keyword's value, or raise `ValueError` if it has none."""

        def inner(at: Path, schema: Any) -> Object:
            self._users[at].append((path, keyword))
            return self._copy(at, schema)

        if keyword in _RULES:
            return _valid(keyword, value)
        if keyword in SINGLE:
            return False if value is False else inner(place, value)
        if keyword in LISTED and isinstance(value, list) and value:
            return [inner((*place, index), each) for index, each in enumerate(value)]
        if keyword == "$ref" and isinstance(value, str):
            target, schema = self._resolve(path, value)
            inner(target, schema)
            return "#/$defs/" + self._targets.setdefault(target, str(len(self._targets)))
        if keyword not in NAMED or not isinstance(value, dict):
            raise ValueError(keyword)
        named = {}
        for name, each in value.items():
            try:
                key = _valid("pattern", name) if keyword == "patternProperties" else name
                is_list = keyword == "dependencies" and isinstance(each, list)
                named[key] = _valid("required", each) if is_list else inner((*place, name), each)
            except ValueError:
                self._unenforced.append((path, keyword))
        return named

    def _resolve(self, path: Path, reference: str) -> tuple[Path, Any]:
        """Return the subschema that a `$ref` names within this schema, and its path."""
        name, _, pointer = reference.partition("#")
        if pointer and not pointer.startswith("/"):
            name, pointer = reference, ""
        if name:
            [start] = self._named[name]
        else:
            start = next(
                path[:end] for end in range(len(path), -1, -1) if path[:end] in self._resources
            )
        steps = [each.replace("~1", "/").replace("~0", "~") for each in unquote(pointer).split("/")]
        target, schema = [], self._root
        for written in (*start, *steps[1:]):
            step = int(written) if isinstance(schema, list) else written
            try:
                schema = schema[step]
            except (LookupError, TypeError):
                raise ValueError(reference) from None
            target.append(step)
        return tuple(target), schema

    def _relax(self) -> None:
        """Relax each keyword that could refuse more because something that it uses is loose."""
        waiting = [path for path, _ in self._unenforced]
        loose = set(waiting)
        while waiting:
            inner = waiting.pop()
            # A rule that was left out may have been the one that evaluates a key or an item.
            self._suspend(inner, "unevaluatedProperties")
            self._suspend(inner, "unevaluatedItems")
            for path, keyword in self._users[inner]:
                self._relax_keyword(path, keyword)
                if path not in loose:
                    loose.add(path)
                    waiting.append(path)

    def _relax_keyword(self, path: Path, keyword: str) -> None:
        copy = self._copies[path]
        if keyword == "not":
            self._suspend(path, keyword)
        elif keyword == "contains":
            self._suspend(path, "maxContains")
        elif keyword == "oneOf" and keyword in copy:
            self._replace(path, keyword, copy[keyword])
        elif keyword == "if" and keyword in copy:
            holds = {"allOf": [copy["if"], copy.pop("then", {})]}
            self._replace(path, keyword, [holds, copy.pop("else", {})])

    def _suspend(self, path: Path, keyword: str) -> None:
        """Make a rule refuse nothing. It stays, so that the keys it declares are still known."""
        if keyword in self._copies[path]:
            self._replace(path, keyword, [{}, {keyword: self._copies[path][keyword]}])

    def _replace(self, path: Path, keyword: str, alternatives: list[Object]) -> None:
        copy = self._copies[path]
        del copy[keyword]
        copy.setdefault("allOf", []).append({"anyOf": alternatives})
        self._unenforced.append((path, keyword))


def _modern_rules(schema: Object) -> list[tuple[str, str, Any]]:
    """Return each rule's keyword in 2020-12, the keyword as it was written, and its value."""
    rules = {
        keyword: (keyword, value)
        for keyword, value in schema.items()
        if keyword in _KEYWORDS and (value is not None or keyword == "const")
    }
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if schema.get(exclusive) is True and bound in rules:
            rules[exclusive] = rules.pop(bound)
    for flag in ("exclusiveMinimum", "exclusiveMaximum", "required"):
        if schema.get(flag) is False:
            del rules[flag]
    rest = rules.pop("additionalItems", None)
    if isinstance(schema.get("items"), list):
        rules["prefixItems"] = rules.pop("items")
        if rest and schema["items"]:
            rules["items"] = rest
    return [(keyword, *rule) for keyword, rule in rules.items()]


def _size(value: Any) -> int:
    """Return how many subschemas a keyword's value was meant to hold."""
    return len(value) if isinstance(value, dict | list) else int(value is not None)


def _valid(keyword: str, value: Any) -> Any:
    """Return a rule's value as the validator takes it, or raise `ValueError`."""
    if keyword in ("type", "required") and isinstance(value, list):
        if all(isinstance(each, str) for each in value):
            value = list(dict.fromkeys(value))
    elif keyword == "type" and isinstance(value, str):
        value = value.lower()
    elif keyword == "pattern" and isinstance(value, str):
        value = _CHARACTER_CLASS.sub(lambda found: _CLASS_MEMBER.sub(_hyphen, found[0]), value)
    jsonschema_rs.validator_for({keyword: value}, offline=True)
    return value


def _hyphen(found: re.Match[str]) -> str:
    r"""Escape a hyphen beside a class, as in `[\w-.]`, which JavaScript reads as a hyphen."""
    if found[1]:
        return rf"{found[1]}\-"
    return rf"\-{found[2]}" if found[2] else found[0]
