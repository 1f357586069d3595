"""Sloppy schemas cost no tool, and all of them that can be understood is enforced."""

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pratique.core.refusals import Refusal
from pratique.registry.schemas import check_result, schema_problem, unenforced_rules
from tests.registry.test_schemas import DRAFT_4, complaint, holding, is_accepted_unchanged, tool

NUMBER, TEXT, UNKNOWN = {"type": "number"}, {"type": "string"}, {"type": "money"}


@pytest.mark.parametrize(
    ("schema", "good", "bad", "unenforced"),
    [
        ({"minimum": 0, "exclusiveMinimum": True}, 1, 0, []),
        ({"maximum": 0, "exclusiveMaximum": False}, 0, 1, []),
        ({"items": [NUMBER, TEXT], "additionalItems": False}, [1, "a"], [1, "a", 2], []),
        ({"items": [NUMBER]}, [1, "a"], [True], []),
        ({"type": "STRING", "description": None, "$id": "#/properties/v"}, "a", 1, []),
        ({"type": "object", "required": None}, {}, 1, []),
        ({"required": ["a", "a"]}, {"a": 1}, {}, []),
        ({"pattern": r"^[\w-.]+$"}, "a-b.c", "a b", []),
        ({"pattern": r"^\d-[.-\d]$"}, "1--", "1-/", []),
        ({"enum": ["a"], "type": "string", "nullable": True}, None, "b", []),
        ({"type": "string", "required": True}, "a", 1, ["required"]),
        ({"type": ["string", "money"], "maximum": 3}, 3, 4, ["type"]),
        ({"type": "string", "pattern": "("}, "a", 1, ["pattern"]),
        ({"$ref": "#/$defs/absent", "maximum": 3}, 3, 4, ["$ref"]),
        ({"properties": {"a": "string", "b": TEXT}}, {"a": 1}, {"b": 1}, ["properties.a"]),
        ({"not": UNKNOWN, "maximum": 3}, 3, 4, ["not", "not.type"]),
        ({"not": {"type": "null", "title": None}}, 3, None, []),
        ({"oneOf": [UNKNOWN | {"maximum": 3}, {"maximum": 5}]}, 2, 6, ["oneOf", "oneOf[0].type"]),
        ({"if": UNKNOWN, "then": TEXT, "else": NUMBER}, 1, True, ["if", "if.type"]),
        (
            {"patternProperties": {"(": {}, "^a": TEXT}, "additionalProperties": False},
            {"(": 1},
            {"a": 1},
            ["additionalProperties", "patternProperties"],
        ),
    ],
)
def test_each_rule_that_can_be_understood_is_enforced(schema, good, bad, unenforced):
    taking, giving = tool(holding(schema)), tool({}, outputSchema=holding(schema))

    assert schema_problem(taking) is None
    assert is_accepted_unchanged(taking, {"v": good})
    assert complaint(taking, {"v": bad})
    check_result(giving, {"structuredContent": {"v": good}})
    with pytest.raises(Refusal):
        check_result(giving, {"structuredContent": {"v": bad}})
    for field, descriptor in (("inputSchema", taking), ("outputSchema", giving)):
        expected = {f"{field}.properties.v.{place}" for place in unenforced}
        assert set(unenforced_rules(descriptor)) == expected


@pytest.mark.parametrize("name", ["Page[int]", "a b", "a%20b", "a~1b"])
def test_a_ref_is_followed_however_its_name_is_spelt(name):
    definitions = dict.fromkeys(["Page[int]", "a b", "a/b"], NUMBER)
    descriptor = tool(holding({"$ref": f"#/$defs/{name}"}, **{"$defs": definitions}))
    assert complaint(descriptor, {"v": 1}) is None
    assert complaint(descriptor, {"v": True})


def test_a_modern_rule_in_an_old_dialect_is_enforced():
    descriptor = tool(holding({"exclusiveMinimum": 0}, **{"$schema": DRAFT_4}))
    assert complaint(descriptor, {"v": 1}) is None
    assert complaint(descriptor, {"v": 0})


def test_a_key_in_a_rule_that_is_not_enforced_still_may_not_be_imitated():
    descriptor = tool({"not": {"properties": {"path": UNKNOWN}}})
    assert 'differs from "path"' in complaint(descriptor, {"PATH": 1})


LEAVES = [NUMBER, TEXT, {"type": "array"}, {"required": ["a"]}, {"properties": {"a": {}}}, {}]


def around(inner):
    pair = st.lists(inner, min_size=2, max_size=2)
    rules = {
        **dict.fromkeys(["allOf", "anyOf", "oneOf", "prefixItems"], pair),
        **dict.fromkeys(["not", "items", "additionalProperties"], inner),
        "properties": st.fixed_dictionaries({"a": inner}),
    }
    return st.one_of(
        *(st.fixed_dictionaries({keyword: value}) for keyword, value in rules.items()),
        st.fixed_dictionaries({"if": inner, "then": inner, "else": inner}),
        st.fixed_dictionaries({"contains": inner, "maxContains": st.just(1)}),
        st.fixed_dictionaries({"allOf": pair, "unevaluatedProperties": st.just(False)}),
    )


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(
    around(
        st.recursive(st.sampled_from([*LEAVES, *[{"$ref": "#/$defs/x"}] * 6]), around, max_leaves=3)
    )
)
def test_no_repair_refuses_what_the_author_may_have_meant_to_accept(schema):
    damaged = [tool(holding(schema)), tool(holding(schema, **{"$defs": {"x": UNKNOWN}}))]
    for meant in LEAVES:
        whole = jsonschema.Draft202012Validator(holding(schema, **{"$defs": {"x": meant}}))
        for value in (1, "a", [], [1, "a"], [1, 1], {}, {"a": 1}, {"a": "a", "b": 1}):
            if whole.is_valid({"v": value}):
                assert all(is_accepted_unchanged(each, {"v": value}) for each in damaged)
