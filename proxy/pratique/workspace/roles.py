"""Finds mistakes in the table of roles, which Rego would silently treat as no role."""

import difflib
import re
from collections.abc import Iterable, Iterator
from typing import Any

from pratique.core.descriptors import Effect
from pratique.workspace.document import Place
from pratique.workspace.release import Policies

_FIELDS = ("groups", "upstreams", "effects")
_EFFECTS = (*Effect, "*")


def role_faults(policies: Policies) -> Iterator[tuple[Place, str]]:
    """Yield the place and cause of each mistake. An unknown key is fine if a rule mentions it."""
    if not _rules_have(policies, r"roles\.permits\(\s*data\.roles\b"):
        return
    roles = policies.data.get("roles")
    for key, value in policies.data.items():
        if key == "roles" or _rules_have(policies, rf"data(\.|\[\"){re.escape(key)}(?!\w)"):
            continue
        holds_roles = any(_is_role(role) for _, role in _entries(value))
        is_near = _resembled(key, ["roles"]) and (holds_roles or not value)
        if is_near or (not roles and (holds_roles or key.strip().lower() in ("role", "roles"))):
            yield (key,), 'is read by no rule. Did you mean "roles"?'
        elif not roles and _is_role(value):
            yield (key,), 'looks like a role, and is read by no rule. Indent it under "roles".'
    if roles and not isinstance(roles, dict | list):
        yield ("roles",), "must be a mapping of names to roles"
    for name, role in _entries(roles):
        for place, cause in _faults_of(role):
            yield ("roles", name, *place), cause


def permits_all_without_roles(policies: Policies) -> bool:
    """Return whether these are the older starter rules, which allow all if there is no role."""
    return _rules_have(policies, r"permitted\s+if[\s{]+not\s+has_roles")


def _faults_of(role: Any) -> Iterator[tuple[Place, str]]:
    if not isinstance(role, dict):
        yield (), "must be a mapping with groups, upstreams and effects. Check the indentation."
        return
    missing = [field for field in _FIELDS if field not in role]
    for key, value in role.items():
        if key not in _FIELDS:
            if meant := _resembled(key, missing):
                yield (key,), f'is not a field of a role. Did you mean "{meant}"?'
        elif not isinstance(value, list | dict):
            yield (key,), "must be a list, such as [first, second]"
        else:
            for index, entry in _entries(value):
                if not isinstance(entry, str):
                    yield (key, index), "must be text. Put quotes round it."
                elif key == "effects" and entry not in _EFFECTS:
                    yield (key, index), 'must be read, write, irreversible or "*"'


def _entries(value: Any) -> Iterable[tuple[str | int, Any]]:
    if isinstance(value, dict):
        return value.items()
    return enumerate(value) if isinstance(value, list) else ()


def _is_role(value: Any) -> bool:
    return isinstance(value, dict) and sum(field in value for field in _FIELDS) >= 2


def _resembled(key: str, names: Iterable[str]) -> str | None:
    return next(iter(difflib.get_close_matches(key.strip().lower(), names, n=1, cutoff=0.8)), None)


def _rules_have(policies: Policies, pattern: str) -> bool:
    """Return whether the pattern occurs in the rules, ignoring comments and tests."""
    rules = (source for file, source in policies.modules.items() if not file.endswith("_test.rego"))
    return any(re.search(rf"(?m)^[^#\n]*?{pattern}", source) for source in rules)
