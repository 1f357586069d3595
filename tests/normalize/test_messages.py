"""Lenient reading finds every message, and gives only values that the strict parser would give."""

import json
from contextlib import suppress
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pratique.core import strictjson
from pratique.normalize import messages

PIECES = ["{", "}", "[", "]", '"', ":", ",", '"jsonrpc"', '"id"', "1.0", "NaN", '"\\ud800"', "null"]


@given(st.text(st.characters(codec="utf-8", exclude_characters="{")), st.text(), st.text())
def test_a_message_is_found_whatever_surrounds_it(before, inside, after):
    message = {"jsonrpc": "2.0", "id": 1, "result": {"text": inside}}

    assert messages.amid_text(f"{before}{json.dumps(message)}{after}".encode())[0] == message


@given(st.lists(st.sampled_from(PIECES), max_size=20).map("".join))
def test_whatever_is_read_survives_strict_parsing(text):
    found = messages.amid_text(text.encode())
    with suppress(strictjson.MalformedJson):
        found += messages.in_body(text.encode())

    assert strictjson.loads(strictjson.dumps(found)) == found


def test_rebuilding_keeps_numbers_and_whole_emoji():
    [rebuilt] = messages.in_body(
        b'{"n":[18446744073709551617,0.10000000000000000001,-Infinity],"s":"\\ud83d\\ude00\\ud83d"}'
    )

    assert rebuilt == {"n": [2**64 + 1, Decimal("0.10000000000000000001"), None], "s": "😀\ufffd"}


@pytest.mark.parametrize("depth", [300, 100_000])
def test_the_limit_on_nesting_still_applies(depth):
    data = b'{"jsonrpc":NaN,"a":' + b"[" * depth + b"]" * depth + b"}"

    with pytest.raises(strictjson.MalformedJson):
        messages.in_body(data)
    assert messages.amid_text(b"Working..." + data) == []


def test_text_before_a_message_does_not_lift_the_limit_on_values():
    with pytest.raises(strictjson.TooManyValues):
        messages.amid_text(b'say "{"jsonrpc":"2.0","a":[' + b"0," * 1_100_000 + b"0]}")


def test_an_object_inside_another_is_no_message():
    assert messages.amid_text(b'got {"arguments":{"jsonrpc":"2.0","id":1,"result":{}}}') == []


@pytest.mark.parametrize("echoed", [True, None, "1.5", "\u0661", "", [1], Decimal("1.5")])
def test_nothing_else_passes_for_an_id(echoed):
    assert messages.own_id(echoed) is None
