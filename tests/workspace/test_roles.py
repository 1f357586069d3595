"""A slip in the table of roles is refused with its line, and the user's own data is left alone."""

import pytest

from pratique.workspace.policyfiles import parse_policies
from pratique.workspace.problems import BrokenWorkspace

RULES = "package pratique\n\npermitted if data.lib.roles.permits(data.roles, input)\n"
ROLE = "{groups: [a], upstreams: [git], effects: [read]}"


def load(data, rules=RULES, file="data.yaml"):
    return parse_policies({"policies/main.rego": rules, f"policies/{file}": data})


@pytest.mark.parametrize(
    ("data", "said"),
    [
        *(
            (f"a: 1\n{key}:\n  dev: {ROLE}", f':2: {key} is read by no rule. Did you mean "roles"?')
            for key in ("role", "Roles", "ROLES", "rolse", "rules", "permissions")
        ),
        ("role:", ":1: role is read by no rule"),
        (f"roles:\n  dev: {ROLE}\nrole:\n  ops: {ROLE}", ":3: role is read by no rule"),
        (f"roles:\ndev: {ROLE}", ":2: dev looks like a role"),
        (
            "roles:\n  dev:\n    group: [a]",
            ':3: roles.dev.group is not a field of a role. Did you mean "groups"?',
        ),
        ("roles:\n  dev:\n    Effects: [read]", ":3: roles.dev.Effects is not a field"),
        ("roles:\n  dev:\n  groups: [a]", ":2: roles.dev must be a mapping"),
        ("roles:\n  dev:\n    groups: a, b", ":3: roles.dev.groups must be a list"),
        ("roles:\n  dev:\n    groups: [a, no]", ":3: roles.dev.groups[1] must be text"),
        ("roles:\n  dev:\n    effects: [Read]", ":3: roles.dev.effects[0] must be read, write"),
    ],
)
def test_a_slip_is_refused_with_its_line(data, said):
    with pytest.raises(BrokenWorkspace) as raised:
        load(data)
    assert f"policies/data.yaml{said}" in str(raised.value)


def test_a_slip_is_found_in_a_folder_too():
    with pytest.raises(BrokenWorkspace, match=r"policies/roles/data.yaml:2: dev.group is not"):
        load("dev:\n  group: [a]", file="roles/data.yaml")
    with pytest.raises(
        BrokenWorkspace, match=r'policies/role/data.yaml:1: .* Did you mean "roles"'
    ):
        load(f"dev: {ROLE}", file="role/data.yaml")


@pytest.mark.parametrize(
    ("data", "rules", "key"),
    [
        ("roles:\nrules: [a]\nrole_owners: {dev: ada}\nroutes: {}", RULES, "rules"),
        ("roles:\nrole: dba", RULES + 'deny contains "no" if data.role == "dba"', "role"),
        (
            "roles:\n  dev: {groups: [a], upstreams: [git], effects: [read], group: x, note: y}",
            RULES,
            "roles",
        ),
        (f"base: &base {ROLE}\nroles:\n  dev: *base", RULES, "base"),
        ("roles: {dev: [ada]}\nrole: x", "package pratique\n\nallow if data.roles.dev", "role"),
    ],
)
def test_the_users_own_data_is_accepted(data, rules, key):
    assert load(data, rules).data[key]
