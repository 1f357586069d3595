"""Finds which parts of `input` a policy can read, so that OPA is sent only those.

It walks the syntax trees that OPA has compiled, in which imports are resolved and every nested call
has its own expression. Whatever it can't follow counts as read in full.
"""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from pratique.core.strictjson import Object

Steps: TypeAlias = tuple[str, ...]
Parts: TypeAlias = "dict[str, Parts] | None"
"""The members of an object that can be read, each with its own parts. None means all of a value."""


def only(parts: Parts, value: Any) -> Any:
    """Return a value without the members that can't be read."""
    if parts is None or not isinstance(value, dict):
        return value
    return {name: only(inner, value[name]) for name, inner in parts.items() if name in value}


def parts_read(modules: Iterable[Object], roots: Iterable[Steps]) -> Parts:
    """Return the parts of the input that the rules at `roots`, and all that they use, can read."""
    search = _Search(modules)
    for root in roots:
        search.reach(root)
    while search.waiting:
        _RuleReader(search, *search.waiting.pop()).read()
    return search.found["input"]


class _Search:
    """Holds the rules that are still to be read, and what has been found in the others."""

    def __init__(self, modules: Iterable[Object]) -> None:
        self.found: dict[str, Parts] = {"input": {}}
        self.waiting: list[tuple[Object, Mapping[int, Steps]]] = []
        self._reached: set[object] = set()
        self._rules = [
            (_known_start(module["package"]["path"]) + _known_start(rule["head"]["ref"]), rule)
            for module in modules
            for rule in module.get("rules", ())
        ]

    def reach(self, steps: Steps, arguments: Mapping[int, Steps] | None = None) -> None:
        """Queue the rules at, above and below a path. `arguments` are parts of the input."""
        for path, rule in self._rules:
            key = id(rule), *(arguments or {}).items()
            if path[: len(steps)] == steps[: len(path)] and key not in self._reached:
                self._reached.add(key)
                self.waiting.append((rule, arguments or {}))

    def keep(self, steps: Steps, *, whole: bool) -> None:
        """Keep a value of the input. Unless it is kept `whole`, an object keeps no members yet."""
        parts: Parts = self.found
        for step in steps[:-1]:
            parts = None if parts is None else parts.setdefault(step, {})
        if parts is not None:
            parts[steps[-1]] = None if whole else parts.get(steps[-1], {})


class _RuleReader:
    """Reads one rule, and follows the variables that stand for parts of the input."""

    def __init__(self, search: _Search, rule: Object, arguments: Mapping[int, Steps]) -> None:
        self._search = search
        self._rule = rule
        self._arguments = arguments
        self._paths: dict[str, Steps] = {"input": ("input",), "data": ("data",)}
        self._met: set[str] = set(self._paths)

    def read(self) -> None:
        head = self._rule["head"]
        parameters = head.get("args", ())
        given = dict(self._arguments)
        for place, parameter in enumerate(parameters):
            if place in given and self._bind(parameter, given[place]):
                del given[place]
            else:
                self._walk(parameter)
        # These are compared with a pattern or with the function's result.
        for steps in given.values():
            self._search.keep(steps, whole=True)
        self._walk([self._rule.get("body"), head.get("key"), head.get("value"), head["ref"][1:]])
        if otherwise := self._rule.get("else"):
            branch = {**otherwise, "head": {**head, "value": None, **otherwise["head"]}}
            self._search.waiting.append((branch, self._arguments))

    def _walk(self, node: Any) -> None:
        match node:
            case {"type": "var"}:
                self._reference([node])
            case {"type": "ref", "value": list(terms)}:
                self._reference(terms)
            case {"with": _}:  # It can put any function in the place of another.
                self._search.keep(("input",), whole=True)
            case {"terms": [{"type": "ref", "value": list(name)}, *operands]} if not node.get(
                "negated"
            ) or _known_start(name) != ("eq",):
                self._call(_known_start(name), operands)
            case dict():
                self._walk(list(node.values()))
            case list():
                for each in node:
                    self._walk(each)

    def _reference(self, terms: list[Object]) -> None:
        first, *rest = terms
        if first["type"] != "var":
            self._walk(terms)
            return
        self._met.add(first["value"])
        if start := self._paths.get(first["value"]):
            steps = start + _known_start(terms)[1:]
            if start[0] == "input":
                self._search.keep(steps, whole=True)
            else:
                self._search.reach(steps)
        self._walk(rest)

    def _call(self, name: Steps, operands: list[Object]) -> None:
        parts = {place: self._part(each) for place, each in enumerate(operands)}
        followed = {place: steps for place, steps in parts.items() if steps}
        if name[0] == "data":
            self._search.reach(name, followed)
        elif name == ("eq",) and 1 in followed and self._bind(operands[0], followed[1]):
            return
        elif name == ("object", "get") and 0 in followed and operands[1]["type"] == "string":
            self._search.keep((*followed[0], operands[1]["value"]), whole=True)
            followed = {0: followed[0]}
        else:
            followed = {}
        for place, operand in enumerate(operands):
            if place in followed:
                self._search.keep(followed[place], whole=False)
            else:
                self._walk(operand)

    def _part(self, term: Object) -> Steps | None:
        """Return the path of the input that a term stands for, if it is exactly one path."""
        terms = term["value"] if term["type"] == "ref" else [term]
        start = self._paths.get(terms[0]["value"]) if terms[0]["type"] == "var" else None
        if start and start[0] == "input" and len(steps := _known_start(terms)) == len(terms):
            return start + steps[1:]
        return None

    def _bind(self, term: Object, steps: Steps) -> bool:
        """Let a new variable stand for a path. Any other term is compared with that value."""
        if term["type"] != "var" or term["value"] in self._met:
            return False
        self._met.add(term["value"])
        self._paths[term["value"]] = steps
        self._search.keep(steps, whole=False)
        return True


def _known_start(terms: list[Object]) -> Steps:
    """Return a reference's first name, and the strings that follow it without a break."""
    steps = [terms[0]["value"]]
    for term in terms[1:]:
        if term["type"] != "string":
            break
        steps.append(term["value"])
    return tuple(steps)
