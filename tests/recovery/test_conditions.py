"""A wrong absence lets a call run twice, so a probe's answer shows one only beyond doubt."""

import json
from decimal import Decimal

import pytest
from msgspec import structs

from pratique.core.exchange import Result, UpstreamError
from pratique.core.masking import MASK
from pratique.recovery.conditions import Unclear, filled, shows_effect, values_for
from pratique.workspace.load import parse_settings
from pratique.workspace.probes import ProbeSettings
from pratique.workspace.problems import BrokenWorkspace

TITLE = 'Café "Zoë"\nat noon'
CALL = {"title": TITLE, "price": {"amount": Decimal("5.0")}}
LISTED = {"field": "events.*.title", "equals": "$arguments.title"}
QUOTED = {"contains": "$arguments.title"}
PRICED = {"field": "amount", "equals": "$arguments.price.amount"}
MISSING = {"contains": "Not found"}


def data(value):
    return Result({"content": [], "structuredContent": value}, None)


def text(value, **fields):
    return Result({"content": [{"type": "text", "text": value}], **fields}, None)


@pytest.mark.parametrize(
    ("happened", "absent", "answer", "expected"),
    [
        (LISTED, None, data({"events": [{"title": "x"}, {"title": TITLE}]}), True),
        (LISTED, None, text(json.dumps({"events": [{"title": TITLE}]})), True),
        (LISTED, None, data({"events": [{"title": f"{TITLE}!"}]}), False),
        (LISTED, None, data({"events": []}), False),
        (LISTED, None, data({"events": None}), False),
        (LISTED, None, data({"items": []}), Unclear),
        (LISTED, None, data({"events": [{"name": TITLE}]}), Unclear),
        (
            LISTED,
            None,
            structs.replace(data({"events": [{"title": f"Café {MASK}"}]}), is_masked=True),
            Unclear,
        ),
        (LISTED, None, text("Rate limit reached"), Unclear),
        (LISTED, None, text('{"events": []}', isError=True), Unclear),
        (LISTED, None, UpstreamError({"code": 1, "message": "no"}, None), Unclear),
        (QUOTED, None, text('1. Café "Zoë"\n   at noon'), True),
        (QUOTED, None, text(json.dumps([{"title": TITLE}])), True),
        (QUOTED, None, text("1. Lunch"), False),
        (QUOTED, None, Result({"content": []}, None), Unclear),
        (QUOTED, MISSING, text(f"Not found: {TITLE}", isError=True), False),
        (QUOTED, MISSING, UpstreamError({"code": 1, "message": "Not found"}, None), False),
        (QUOTED, MISSING, text(f"Not found: {TITLE}"), Unclear),
        (QUOTED, MISSING, text("Try again later"), Unclear),
        (PRICED, None, data({"amount": Decimal("5.00")}), True),
        (PRICED, None, data({"amount": 5}), True),
        (PRICED, None, data({"amount": "5.00"}), True),
        (PRICED, None, data({"amount": 50}), False),
        ({"field": "exists"}, None, data({"exists": True}), True),
        ({"field": "exists"}, None, data({"exists": False}), False),
        ({"field": "count"}, None, data({"count": 0}), False),
        ({"field": "exists", "equals": "true"}, None, data({"exists": True}), True),
    ],
)
def test_what_an_answer_shows(happened, absent, answer, expected):
    arguments = {"q": "$arguments.title"}
    probe = ProbeSettings(
        tool="find", arguments=arguments, happened=happened, absent=absent, settle="1s"
    )
    values = values_for(probe, CALL, None)

    if expected is Unclear:
        with pytest.raises(Unclear):
            shows_effect(probe, answer, values)
    else:
        assert shows_effect(probe, answer, values) is expected


def test_an_argument_that_looks_like_a_placeholder_stays_text():
    values = {"$arguments.a": "$key", "$key": "k1"}

    assert filled({"q": ["$arguments.a"]}, values) == {"q": ["$key"]}


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ("probes: {a: {tool: b, happened: {equals: $key}}}", "settle"),
        ("probes: {a: {tool: b, happened: {equals: $key}, settle: 0s}}", "more than 0s"),
        ("probes: {a: {tool: b, happened: {}, settle: 1s}}", "needs field, equals or contains"),
        ("probes: {a: {tool: b, happened: {equals: x}, settle: 1s}}", "one call from another"),
        ("probes: {a: {tool: b, happened: {equals: $argument.x}, settle: 1s}}", "placeholder"),
        ("probes: {a: {tool: b, happened: {equals: $args.x}, settle: 1s}}", "placeholder"),
        ("fallback: [one]", "another MCP server"),
        ("fallback: [nowhere]", "another MCP server"),
    ],
)
def test_settings_that_cannot_work_are_refused(more, cause):
    with pytest.raises(BrokenWorkspace, match=cause):
        parse_settings(f"version: 1\nupstreams:\n  one:\n    command: [x]\n    {more}\n")
