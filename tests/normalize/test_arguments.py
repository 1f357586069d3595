"""Arguments in the wrong type are converted where the schema leaves one reading."""

from decimal import Decimal

import pytest

from pratique.core.strictjson import dumps
from pratique.registry.schemas import checked_arguments
from tests.registry.test_schemas import complaint, filters, holding, nested, tool

INTEGER, TEXT, NULL = {"type": "integer"}, {"type": "string"}, {"type": "null"}
ROW = {"type": "object", "properties": {"n": INTEGER, "note": TEXT}, "required": ["n"]}


def variant(kind, schema):
    return {"type": "object", "properties": {"kind": {"const": kind}, "x": schema}}


def taking(schema):
    return tool(holding(schema, **{"$defs": {"row": ROW}}))


@pytest.mark.parametrize(
    ("schema", "written", "meant"),
    [
        (INTEGER, "5", 5),
        (INTEGER, str(2**70), 2**70),
        ({"type": "number"}, "0.10000000000000000001", Decimal("0.10000000000000000001")),
        ({"type": "boolean"}, "false", False),
        ({"type": "boolean"}, "True", True),
        ({"enum": [1, 2]}, "2", 2),
        ({"anyOf": [INTEGER, NULL]}, "5", 5),
        ({"type": ["integer", "null"]}, "null", None),
        ({"type": "integer", "nullable": True, "required": True}, "5", 5),
        ({"type": "array", "items": INTEGER}, '[1, "2"]', [1, 2]),
        ({"items": [INTEGER, TEXT]}, ["1", "2"], [1, "2"]),
        ({"additionalProperties": INTEGER}, {"a": "1"}, {"a": 1}),
        ({"anyOf": [{"$ref": "#/$defs/row"}, NULL]}, '{"n": "1", "note": null}', {"n": 1}),
        ({"allOf": [{"$ref": "#/$defs/row"}]}, {"n": "1", "note": "2"}, {"n": 1, "note": "2"}),
        (
            {"oneOf": [variant("a", INTEGER), variant("b", TEXT)]},
            {"kind": "a", "x": "1"},
            {"kind": "a", "x": 1},
        ),
    ],
)
def test_the_only_reading_is_taken_and_the_original_is_left_alone(schema, written, meant):
    arguments = {"v": written}
    before = dumps(arguments)
    assert dumps(checked_arguments(taking(schema), arguments)) == dumps({"v": meant})
    assert dumps(arguments) == before


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"anyOf": [INTEGER, TEXT]}, "5"),
        ({}, "[1]"),
        (TEXT, "null"),
        ({"anyOf": [TEXT, NULL]}, None),
    ],
)
def test_a_value_that_fits_is_kept_even_beside_one_that_does_not(schema, value):
    descriptor = tool({"properties": {"v": schema, "n": INTEGER}})
    assert checked_arguments(descriptor, {"v": value, "n": "1"}) == {"v": value, "n": 1}


@pytest.mark.parametrize(
    ("schema", "written"),
    [
        *(
            (INTEGER, text)
            for text in ("", "five", "1.5", "05", "0x10", "1_0", "5 5", '"5"', "true")
        ),
        ({"type": "number"}, "NaN"),
        ({"type": "boolean"}, "1"),
        ({"type": "array"}, "a"),
        (TEXT, 5),
        ({"type": "integer", "maximum": 9}, "10"),
        ({"items": INTEGER}, [None]),
        (ROW, {"n": None}),
        (ROW, '{"n": 1, "n": 2}'),
        (ROW, '{"n": 1, "N": 2}'),
        (ROW, '{"n": 1, "note": "\\ud83d"}'),
        (
            {"anyOf": [variant("a", INTEGER), {"properties": {"y": INTEGER}}]},
            {"x": "1", "y": "2"},
        ),
        pytest.param({"type": "array"}, "[" * 199 + "]" * 199, id="too deep"),
        pytest.param({"type": "array"}, "[" + "0," * 250_000 + "0]", id="too many values"),
    ],
)
def test_what_has_no_reading_or_several_is_refused(schema, written):
    assert complaint(taking(schema), {"v": written})


def test_a_recursive_schema_is_converted_at_any_depth():
    descriptor = tool(filters("anyOf"))
    meant = nested("x", 40)
    written = {"op": "not", "args": dumps(meant["args"]).decode()}
    assert checked_arguments(descriptor, {"v": written}) == {"v": meant}


def test_a_conversion_that_takes_too_many_steps_is_given_up():
    descriptor = taking({"items": {"allOf": [INTEGER] * 100}})
    assert checked_arguments(descriptor, {"v": ["1"] * 100}) == {"v": [1] * 100}
    assert complaint(descriptor, {"v": ["1"] * 2500})


def test_a_ref_that_leads_to_itself_ends_in_a_refusal():
    assert complaint(tool({"$ref": "#", **holding(INTEGER)}), {"v": "a"})
