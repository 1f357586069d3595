"""Writes learned usage as Rego. A recorded text enters it only as a JSON string."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from pratique.manage.policy.bounds import BoundKind
from pratique.manage.policy.usage import Argument, Usage

_WIDTH = 60
_KEEPS_TO: dict[BoundKind, tuple[str, str]] = {
    "folders": ("is outside the usual folders", "not suggested_folder(value, {})"),
    "hosts": ("is not on a usual host", "not data.lib.urls.on(value, {})"),
    "domains": ("is not at a usual domain", "not data.lib.emails.at(value, {})"),
    "values": ("is not a usual value", "not value in {}"),
    "amounts": ("is outside the usual range", "not data.lib.amounts.at_most(value, {})"),
}
_HEAD = """\
# Drafted by `pratique policy suggest` from {calls} calls. Read it before you use it.
# It grants nothing, and applies only to calls of tools.
package pratique

# The rules named suggested_tool, below, say who used which tools.
{rule} contains "this tool is not usual for this caller" if {{
	input.method == "tools/call"
	not suggested_tool
}}
"""
# Rego joins rules of one name across files, so these names must be nobody else's.
_HELPERS = {
    "suggested_call": """\
suggested_call(request, upstream, tools) if {
	request.method == "tools/call"
	request.upstream.name == upstream
	request.target.name in tools
}
""",
    "suggested_group": """\
suggested_group(groups) if {
	some group in groups
	data.lib.roles.has(group)
}
""",
    "suggested_values": """\
suggested_values(arguments, name) := arguments[name] if {
	is_array(arguments[name])
} else := [value | value := arguments[name]; value != null]
""",
    "suggested_folder": """\
suggested_folder(path, folders) if {
	some folder in folders
	data.lib.paths.inside(path, folder)
}
""",
}
_TEST_HEAD = """\
# Drafted by `pratique policy suggest`.
package pratique_test

import data.pratique

suggested_input(upstream, tool, groups, arguments) := {
	"method": "tools/call",
	"caller": {"groups": groups, "roles": []},
	"upstream": {"name": upstream},
	"target": {"name": tool},
	"arguments": arguments,
}
"""
_NEW_ARGUMENT = '"this call has an argument that is not usual"'
_INSIDE: dict[BoundKind, str] = {"folders": "{}/a", "hosts": "https://{}/a", "domains": "a@{}"}


def policy_text(usage: Usage, rule: str) -> str:
    """`rule` is `confirm` or `deny`."""
    parts = [_HEAD.format(calls=usage.calls.total(), rule=rule)]
    for each in usage.arguments():
        members = each.bound.members
        limit = _literal(members[0]) if each.bound.kind == "amounts" else _set(members)
        body: tuple[str, ...] = (
            f"suggested_call(input, {_literal(each.upstream)}, {_set(each.tools)})",
            f"some value in suggested_values(input.arguments, {_literal(each.name)})",
            _KEEPS_TO[each.bound.kind][1].format(limit),
        )
        evidence = f"# {each.bound.evidence} of {each.bound.total} recorded values keep to this.\n"
        parts.append(evidence + _rule(f"{rule} contains {_reason(each)}", body))
    for given in usage.argument_names():
        body = (
            'input.method == "tools/call"',
            f"input.upstream.name == {_literal(given.upstream)}",
            "some name in object.keys(input.arguments)",
            f"not name in {_set(given.names)}",
        )
        evidence = f"# None of {given.calls} recorded calls gave another argument.\n"
        parts.append(evidence + _rule(f"{rule} contains {_NEW_ARGUMENT}", body))
    for use in usage.uses():
        groups = [f"suggested_group({_set(use.groups)})"] if use.groups else []
        body = f"suggested_call(input, {_literal(use.upstream)}, {_set(use.tools)})", *groups
        parts.append(
            f"# Recorded calls: {use.calls}. Callers: {use.callers}.\n"
            + _rule("suggested_tool", body)
        )
    rules = "\n".join(parts)
    return "\n".join([rules, *(text for name, text in _HELPERS.items() if f"{name}(" in rules)])


def tests_text(usage: Usage, rule: str) -> str:
    tests = (_rule(f"test_suggested_{n}", body) for n, body in enumerate(_tests(usage, rule), 1))
    return "\n".join([_TEST_HEAD, *tests])


def _tests(usage: Usage, rule: str) -> Iterator[tuple[str, ...]]:
    """Yield the body of a test for each rule, with a call that it passes and one that it stops."""

    def test(reason: str, passed: tuple[Any, ...], stopped: tuple[Any, ...]) -> tuple[str, ...]:
        calls = [f"suggested_input({', '.join(map(_literal, call))})" for call in (passed, stopped)]
        fires = f"reason in pratique.{rule} with input as"
        return (
            f"reason := {reason}",
            f"usual := {calls[0]}",
            f"not {fires} usual",
            f"unusual := {calls[1]}",
            f"{fires} unusual",
        )

    for use in usage.uses():
        yield test(
            '"this tool is not usual for this caller"',
            (use.upstream, use.tools[0], use.groups[:1], {}),
            (use.upstream, "(another tool)", use.groups[:1], {}),
        )
    for given in usage.argument_names():
        call = given.upstream, "(any tool)", ()
        yield test(
            _NEW_ARGUMENT, (*call, {given.names[0]: None}), (*call, {"(another name)": None})
        )
    for each in usage.arguments():
        kind, member = each.bound.kind, each.bound.members[0]
        inside = _INSIDE[kind].format(member) if kind in _INSIDE else member
        outside = member + 1 if kind == "amounts" else f"{member}/../(another value)"
        target = each.upstream, each.tools[0], ()
        yield test(_reason(each), (*target, {each.name: inside}), (*target, {each.name: outside}))


def _reason(argument: Argument) -> str:
    return _literal(f"{argument.name[:50]} {_KEEPS_TO[argument.bound.kind][0]}")


def _rule(head: str, body: Iterable[str]) -> str:
    lines = list(body)
    if len(lines) == 1 and "\n" not in lines[0]:
        return f"{head} if {lines[0]}\n"
    return f"{head} if {{\n" + "".join(f"\t{line}\n" for line in lines) + "}\n"


def _set(members: Iterable[Any]) -> str:
    literals = list(map(_literal, members))
    if len(line := ", ".join(literals)) <= _WIDTH:
        return f"{{{line}}}"
    rows = [""]
    for each in literals:
        if rows[-1] and len(rows[-1] + each) > _WIDTH:
            rows.append("")
        rows[-1] += f"{each}, "
    return "{\n" + "".join(f"\t\t{row.rstrip()}\n" for row in rows) + "\t}"


def _literal(value: Any) -> str:
    return json.dumps(value)
