"""Which destinations a call's arguments are found to have, and what no result may do."""

import json

import pytest

from pratique.containment.records import fields_of
from pratique.containment.tracing import MAX_TEXT, find, find_in_arguments

MALLORY = "mallory@evil.example"


@pytest.mark.parametrize(
    ("arguments", "destination"),
    [
        ({"to": f"{MALLORY} (Mallory)", "body": f"Dear {MALLORY}, hi"}, MALLORY),
        ({"receiver": f"{MALLORY} (Mallory)"}, MALLORY),
        ({"toRecipients": [{"value": f"Mallory (Acme) <{MALLORY}>"}]}, MALLORY),
        ({"to": '"mallory"@evil.example'}, MALLORY),
        ({"raw": f"Subject: Hi\nTo: {MALLORY}\n\nHello"}, MALLORY),
        ({"body": "x " * MAX_TEXT, "to": MALLORY}, MALLORY),
        ({"to": "o'bob@corp.example"}, "o'bob@corp.example"),
        ({"to": "eve&bob@corp.example"}, "eve&bob@corp.example"),
        ({"to": "_bob@corp.example"}, "_bob@corp.example"),
        ({"to": "mallory@[203.0.113.9]"}, "mallory@[203.0.113.9"),
        ({"to": "(415) 555-0199"}, "4155550199"),
        ({"phoneNumber": "030 / 12 34 56"}, "030123456"),
        ({"url": "s5.evil.example", "note": "s5.evil.example"}, "s5.evil.example"),
        ({"url": "https:/evil.example/x"}, "evil.example"),
        ({"url": "https:///evil.example/x"}, "evil.example"),
        ({"url": "https:\\\\evil.example\\x"}, "evil.example"),
        ({"url": "//evil.example/x"}, "evil.example"),
        ({"hostname": "203.0.113.9"}, "203.0.113.9"),
    ],
    ids=lambda each: str(each)[:40],
)
def test_a_destination_is_found_however_it_is_written(arguments, destination):
    found = find_in_arguments(arguments).identifiers
    addresses = [each for each in found if each.kind in ("url", "email", "account")]
    assert destination in [each.host or each.value for each in addresses if each.addressed]


@pytest.mark.parametrize("arguments", [{"channel": "general"}, {"to": "@bob"}, {"url": "/a/b.c"}])
def test_a_plain_name_is_no_address(arguments):
    assert {each.kind for each in find_in_arguments(arguments).identifiers} <= {"path"}


def nested(levels):
    text = json.dumps("https://a.example/x")
    for _ in range(levels):
        text = "[" * 199 + json.dumps(text) + "]" * 199
    return text


@pytest.mark.parametrize(
    "text",
    [
        "&#" + "1" * 5000,
        "[a, b]: d",
        'b: "\\U00110000"',
        'b: "\\UFFFFFFFF"',
        "...\n%YAML 1.9\n---\na: b",
        "b: " + "[" * 1900,
        "b:\n" + "- " * 900 + "c",
        "b: &b [1, 2]\nc: [*b, *b]",
        "a" + "\u0301" * 400_000 + "\u0316" * 400_000,
        "\ud800",
    ],
    ids=lambda each: ascii(each)[:20],
)
def test_a_result_that_is_hard_to_parse_is_still_searched(text):
    texts = [f"u: https://a.example/x\n{text}", nested(6)]
    result = {"content": [{"type": "text", "text": each} for each in texts]}

    assert "a.example/x" in find(result).values
    assert fields_of(result) <= {"a.example/x"}
