import http.server
import threading
from decimal import Decimal

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pratique.core.descriptors import Descriptor, Kind
from pratique.core.refusals import Refusal, RefusalType
from pratique.registry.schemas import (
    check_result,
    checked_arguments,
    schema_problem,
    unenforced_rules,
)

DRAFT_4 = "http://json-schema.org/draft-04/schema#"
DRAFT_7 = "http://json-schema.org/draft-07/schema#"
PATH = {"properties": {"path": {"type": "string"}}}


def tool(schema, **more):
    return Descriptor(Kind.TOOL, "t", {"name": "t", "inputSchema": schema, **more})


def holding(schema, **more):
    return {"type": "object", "properties": {"v": schema}, **more}


def complaint(descriptor, arguments):
    try:
        checked_arguments(descriptor, arguments)
    except Refusal as refusal:
        assert refusal.type is RefusalType.INVALID_ARGUMENTS
        return refusal.message
    return None


def is_accepted_unchanged(descriptor, arguments):
    is_accepted = complaint(descriptor, arguments) is None
    return is_accepted and checked_arguments(descriptor, arguments) is arguments


SCHEMAS = [
    holding({"type": "integer", "minimum": 0, "maximum": 2**63 - 1}, required=["v"]),
    holding({"anyOf": [{"type": "string", "pattern": "^(?!b)[ab]+$"}, {"type": "null"}]}),
    holding({"type": "string", "format": "email"}, **{"$schema": DRAFT_7}),
    holding({"items": [{"type": "integer"}], "additionalItems": False}, **{"$schema": DRAFT_7}),
    holding(
        {"$ref": "#/definitions/a", "type": "null"}, definitions={"a": {}}, **{"$schema": DRAFT_7}
    ),
    holding({"maximum": 1, "exclusiveMaximum": True}, **{"$schema": DRAFT_4}),
    holding({"prefixItems": [{"type": "integer"}], "items": False}),
    holding({"$ref": "#"}, unevaluatedProperties=False),
]
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.sampled_from([-1, 0, 1, 2**63 - 1, 2**63])
    | st.text("ab", max_size=2),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("vw"), inner),
    max_leaves=4,
)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(VALUES)
def test_verdicts_agree_with_an_independent_validator(value):
    for schema in SCHEMAS:
        expected = jsonschema.validators.validator_for(schema)(schema).is_valid({"v": value})
        for written in (schema, schema | {"description": None}):
            assert is_accepted_unchanged(tool(written), {"v": value}) == expected, written


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"maximum": 2**64}, 2**64, 2**64 + 1),
        ({"maximum": Decimal("0.1")}, Decimal("0.1"), Decimal("0.10000000000000000001")),
        ({"multipleOf": Decimal("0.01")}, Decimal("19.99"), Decimal("19.991")),
        ({"type": "integer"}, Decimal("1.0"), Decimal("1.00000000000000000001")),
    ],
)
def test_numbers_are_exact(schema, good, bad):
    assert complaint(tool(holding(schema)), {"v": good}) is None
    assert complaint(tool(holding(schema)), {"v": bad})


def test_the_message_gives_place_and_cause_and_stays_short():
    schema = holding(
        {"items": {"anyOf": [{"type": "integer"}, {"type": "null"}]}}, additionalProperties=False
    )
    message = complaint(tool(schema), {"v": [1, "secret" * 1000]})
    assert 'arguments.v[1]: the value is not of type "integer"; or' in message
    assert "secret" not in message
    assert len(complaint(tool(schema), {"k" * 100_000: 1})) < 400
    assert '"v" is a required property' in complaint(tool({"required": ["v"]}), {})


@pytest.mark.parametrize("slip", [{}, {"description": None}], ids=["valid", "repaired"])
def test_a_pattern_that_backtracks_without_end_refuses_even_under_not(slip):
    for schema in [{"pattern": r"^(?=a)(a+)+\1$"}, {"not": {"pattern": r"^(?=a)(a+)+\1$"}}]:
        assert "backtracking" in complaint(tool(holding(schema) | slip), {"v": "a" * 50 + "b"})


def test_a_ref_is_never_fetched(tmp_path):
    fetched = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            fetched.append(self.path)
            self.send_error(404)

    (tmp_path / "any.json").write_text("{}")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            for address in [
                f"http://127.0.0.1:{server.server_port}/any.json",
                (tmp_path / "any.json").as_uri(),
            ]:
                assert unenforced_rules(tool({"$ref": address})) == ["inputSchema.$ref"]
                assert complaint(tool({"$schema": address, "required": ["v"]}), {})
                output = tool({}, outputSchema={"$ref": address})
                assert unenforced_rules(output) == ["outputSchema.$ref"]
                complaint(tool({"$defs": {"unused": {"$ref": address}}}), {})
        finally:
            server.shutdown()
    assert fetched == []


@pytest.mark.parametrize("schema", [None, "{}", []])
def test_what_is_no_schema_at_all_refuses_every_call_and_is_shown_at_review(schema):
    problem = schema_problem(tool(schema))
    assert "inputSchema" in problem
    assert problem in complaint(tool(schema), {})


@pytest.mark.parametrize(
    ("schema", "wrap"),
    [
        (PATH, lambda value: value),
        ({"required": ["path"]}, lambda value: value),
        (holding({"items": PATH}), lambda value: {"v": [1, value]}),
        (
            holding({"anyOf": [{"type": "null"}, {"$ref": "#/$defs/p"}]}, **{"$defs": {"p": PATH}}),
            lambda v: {"v": v},
        ),
        (
            holding({"$ref": "#p"}, **{"$defs": {"p": {"$anchor": "p", **PATH}}}),
            lambda value: {"v": value},
        ),
        (
            holding({"$id": "urn:v", "$ref": "#/$defs/p", "$defs": {"p": PATH}}),
            lambda value: {"v": value},
        ),
        (
            {"$id": "dir/a", **holding({"$ref": "b"}), "$defs": {"p": {"$id": "b", **PATH}}},
            lambda v: {"v": v},
        ),
        (
            holding({"$ref": "#/definitions/p"}, definitions={"p": PATH}, **{"$schema": DRAFT_7}),
            lambda v: {"v": v},
        ),
        ({"allOf": [PATH, holding({"$ref": "#"})]}, lambda value: {"v": {"v": {"v": value}}}),
        ({"additionalProperties": PATH}, lambda value: {"any": value}),
        ({"patternProperties": {"^x": PATH}}, lambda value: {"x1": value}),
    ],
)
@pytest.mark.parametrize("slip", [{}, {"description": None}], ids=["valid", "repaired"])
def test_a_key_that_go_would_read_as_a_declared_one_is_refused_at_any_depth(schema, wrap, slip):
    schema = schema | slip
    assert complaint(tool(schema), wrap({"path": "a", "other": 1})) is None
    assert 'differs from "path"' in complaint(tool(schema), wrap({"path": "a", "PATH": "/etc"}))
    assert 'differs from "path"' in complaint(tool(schema), wrap({"Path": "/etc"}))


def test_unicode_folding_counts_and_a_free_map_is_left_alone():
    schema = {
        "properties": {
            "task": {},
            "id": {},
            "ID": {},
            "env": {"additionalProperties": {"type": "string"}},
        }
    }
    assert complaint(tool(schema), {"ta\u017f\u212a": 1})
    assert complaint(tool(schema), {"id": 1, "ID": 2, "env": {"TASK": "a", "task": "b"}}) is None


def test_long_ref_chains_metaschemas_and_deep_arguments_work():
    chain = {f"d{n}": holding({"$ref": f"#/$defs/d{(n + 1) % 300}"}) for n in range(300)}
    deep = {"V": 1}
    for _ in range(195):
        deep = {"v": deep}
    assert 'differs from "v"' in complaint(tool({"$ref": "#/$defs/d0", "$defs": chain}), deep)
    for dialect in [DRAFT_7, "https://json-schema.org/draft/2020-12/schema"]:
        assert (
            complaint(
                tool(holding({"$ref": dialect}, **{"$schema": dialect})), {"v": {"type": "string"}}
            )
            is None
        )


def test_prompt_arguments():
    prompt = Descriptor(
        Kind.PROMPT, "p", {"arguments": [{"name": "topic", "required": True}, {"name": "tone"}]}
    )
    assert complaint(prompt, {"topic": "a", "extra": "b"}) is None
    assert '"topic" is required' in complaint(prompt, {})
    assert "not a string" in complaint(prompt, {"topic": 1})
    assert 'differs from "tone"' in complaint(prompt, {"topic": "a", "Tone": "b"})
    assert complaint(Descriptor(Kind.PROMPT, "p", {"arguments": None}), {}) is None
    assert complaint(Descriptor(Kind.INSTRUCTIONS, "instructions", "text"), {"any": 1}) is None


@pytest.mark.parametrize(
    "result", [{}, {"structuredContent": {"obey me": "obey me"}}, {"isError": "yes"}]
)
def test_a_result_that_breaks_its_schema_is_withheld_and_not_quoted(result):
    descriptor = tool({}, outputSchema={"additionalProperties": {"type": "integer"}})
    check_result(descriptor, {"structuredContent": {"n": 1}})
    check_result(descriptor, {**result, "isError": True})
    check_result(tool({}), result)
    with pytest.raises(Refusal) as raised:
        check_result(descriptor, result)
    assert (raised.value.type, raised.value.sent) == (RefusalType.INVALID_RESULT, True)
    assert "obey" not in raised.value.message


def filters(keyword):
    def node(operator):
        properties = {
            "args": {"type": "array", "items": {"$ref": "#/$defs/filter"}},
            "op": {"const": operator},
        }
        return {"type": "object", "properties": properties, "required": ["op", "args"]}

    choices = [node("and"), node("or"), node("not"), {"type": "string"}]
    return holding({"$ref": "#/$defs/filter"}, **{"$defs": {"filter": {keyword: choices}}})


def nested(leaf, depth):
    return {"args": [nested(leaf, depth - 1)], "op": "not"} if depth else leaf


@pytest.mark.parametrize("keyword", ["anyOf", "oneOf"])
@pytest.mark.parametrize("slip", [{}, {"description": None}], ids=["valid", "repaired"])
def test_a_recursive_schema_is_checked_at_any_depth_and_explained_only_within_bounds(keyword, slip):
    descriptor = tool(filters(keyword) | slip, outputSchema=filters(keyword) | slip)
    assert "arguments.v" in complaint(descriptor, {"v": nested(1, 2)})
    # The shallowest comes first, so that a missing bound fails before all memory is taken.
    for depth in (7, 16, 90):
        assert complaint(descriptor, {"v": nested("x", depth)}) is None
        check_result(descriptor, {"structuredContent": {"v": nested("x", depth)}})
        assert "too large or deep to say where" in complaint(descriptor, {"v": nested(1, depth)})
        with pytest.raises(Refusal, match="breaks outputSchema"):
            check_result(descriptor, {"structuredContent": {"v": nested(1, depth)}})


def test_a_slip_in_a_long_list_is_still_placed():
    rows = [{"n": 1}] * 10_000 + [{"n": "one"}]
    schema = holding({"items": {"properties": {"n": {"type": "integer"}}}})
    assert "arguments.v[10000].n" in complaint(tool(schema), {"v": rows})


def test_a_pattern_may_step_back_less_often_in_a_long_text():
    assert "backtracking" in complaint(tool(holding({"pattern": "(?=.*x)a"})), {"v": "a" * 40_000})
    assert "backtracking" in complaint(
        tool(holding({"not": {"pattern": "(?=.*x)a"}})), {"v": "a" * 40_000}
    )
    assert complaint(tool(holding({"pattern": r"^(?!\s*$).+"})), {"v": "word " * 200_000}) is None
    assert (
        complaint(
            tool(holding({"pattern": "(?=.*x)a"})), {"v": "b" * 500 + "ax", "w": "a" * 3_000_000}
        )
        is None
    )
