"""Finds names in policies that the registry lacks. A rule that needs such a name can never fire."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from pratique.core.descriptors import Descriptor, Kind
from pratique.core.jsonrpc import member
from pratique.core.strictjson import Object, loads
from pratique.manage.lookup import did_you_mean
from pratique.policy.bundle import bundle_folder, run_opa
from pratique.policy.engine import require_opa
from pratique.workspace.problems import Problem
from pratique.workspace.release import Release

_COMPARING = {("equal",), ("eq",), ("neq",), ("internal", "member_2")}
_TARGET = ("input", "target", "name")
_UPSTREAM = ("input", "upstream", "name")
_TOOLSET = ("input", "toolset")
_ARGUMENTS = ("input", "arguments")
_OF_OTHER_OPERATIONS = {("input", "method"), ("input", "protocol"), ("input", "target", "kind")}


@dataclass(frozen=True)
class _Use:
    """Describes one place where a rule mentions a name. `of` is the path into the policy input."""

    of: tuple[str, ...]
    name: str
    line: int
    requires: bool = True
    """Whether the rule needs this name. It is False after `!=` or `not`."""


async def unknown_names(release: Release) -> list[Problem]:
    """Return a problem for each unknown name that is written literally in a rule.

    Names that come from data or pass through variables are not examined.
    """
    opa, problems = await require_opa(), []
    with bundle_folder(release.policies) as folder:
        for file in (
            file for file, source in release.policies.modules.items() if "input." in source
        ):
            _, tree = await run_opa(
                opa, folder, "parse", "--format=json", "--json-include=locations", file
            )
            for rule in loads(tree).get("rules", ()):
                problems += [
                    Problem(file, line, cause) for line, cause in _unknown_in(rule, release)
                ]
    return list(dict.fromkeys(problems))


def _unknown_in(rule: Object, release: Release) -> Iterator[tuple[int, str]]:
    """Yield a line number and a message for each unknown name in one parsed rule."""
    uses = list(_uses(rule, True))
    upstreams = {
        use.name for use in uses if use.of == _UPSTREAM and use.requires
    } & release.registry.keys()
    offered = [
        form.descriptor
        for name in upstreams or release.registry
        for key, pin in release.registry[name].items()
        for form in pin.forms.values()
        if key.kind in (Kind.TOOL, Kind.PROMPT)
    ]
    agents = {
        name for name, upstream in release.settings.upstreams.items() if upstream.protocol == "a2a"
    }
    named = [use.name for use in uses if use.of == _TARGET and use.requires]
    meant = [each for each in offered if each.name in named or not named]
    is_of_tools = meant and (
        named or not (agents or any(use.of in _OF_OTHER_OPERATIONS for use in uses))
    )
    known = {
        _UPSTREAM: ("no upstream is called", set(release.registry)),
        _TOOLSET: ("no tool set is called", set(release.settings.toolsets)),
        _TARGET: ("no approved tool or prompt is called", {each.name for each in offered} | agents),
        _ARGUMENTS: (
            f"no argument of {', '.join(named) or 'any tool'} is called",
            {n for each in meant for n in _arguments(each)},
        ),
    }
    for use in (use for use in uses if use.of in known):
        lack, names = known[use.of]
        # A name with a slash is a URI or a method, and neither has a pin.
        is_judged = is_of_tools if use.of == _ARGUMENTS else "/" not in use.name
        if is_judged and use.name not in names:
            yield use.line, f'{lack} "{use.name}".{did_you_mean(use.name, names)}'


def _arguments(descriptor: Descriptor) -> Iterator[str]:
    """Yield the names of the arguments that a tool or a prompt declares."""
    if descriptor.kind is Kind.PROMPT:
        yield from (
            str(member(each).get("name")) for each in descriptor.body.get("arguments") or ()
        )
    schemas = [member(descriptor.body, "inputSchema")]
    for schema in schemas:
        yield from member(schema, "properties")
        schemas += [
            member(each) for word in ("allOf", "anyOf", "oneOf") for each in schema.get(word, ())
        ]
        schemas += map(member, member(schema, "$defs").values()) if "$ref" in schema else ()


def _uses(node: Any, requires: bool) -> Iterator[_Use]:
    """Yield the names that are mentioned in a part of OPA's syntax tree."""
    if isinstance(node, list):
        for each in node:
            yield from _uses(each, requires)
    if not isinstance(node, dict):
        return
    requires = requires and not node.get("negated")
    if (path := _path(node))[:2] == _ARGUMENTS and len(path) > 2:
        yield _Use(_ARGUMENTS, path[2], node["location"]["row"])
    elif path in _OF_OTHER_OPERATIONS:
        yield _Use(path, "", 0)
    match node["value"] if node.get("type") == "call" else node.get("terms"):
        case [function, left, right] if _path(function) in _COMPARING:
            for one, other in ((left, right), (right, left)):
                for text in _strings(other) if _path(one) in (_TARGET, _UPSTREAM, _TOOLSET) else ():
                    yield _Use(
                        _path(one),
                        text["value"],
                        text["location"]["row"],
                        requires and _path(function) != ("neq",),
                    )
        case [function, source, key, _] if (_path(function), _path(source)) == (
            ("object", "get"),
            _ARGUMENTS,
        ):
            yield from (
                _Use(_ARGUMENTS, text["value"], text["location"]["row"])
                for text in _strings(key)[:1]
            )
    yield from _uses(list(node.values()), requires)


def _path(term: Object) -> tuple[str, ...]:
    """Return the leading constant steps of a reference, or nothing for any other term."""
    if term.get("type") != "ref":
        return ()
    head, *rest = term["value"]
    constant = takewhile(lambda step: step["type"] == "string", rest)
    return tuple(str(step["value"]) for step in (head, *constant))


def _strings(term: Object) -> list[Object]:
    """Return the string literals that a term is or directly contains."""
    return [
        each
        for each in (term["value"] if term["type"] in ("set", "array") else [term])
        if each["type"] == "string"
    ]
