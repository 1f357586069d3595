"""A search that skips ahead finds exactly what its whole pattern would."""

import json
import math
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pratique.containment import identifiers, tracing
from pratique.containment.redaction import Redaction
from pratique.core import detectors, pieces
from pratique.core.masking import MASK, scrub
from pratique.core.strictjson import bare_texts, texts
from pratique.credentials.held import UpstreamTokens

SECRET_STARTS = [
    "-----BEGIN PRIVATE KEY-----",
    "eyJabcdefgh.",
    "AKIA",
    "ASIA",
    "AIza",
    "ghp_",
    "gho_",
    "ghu_",
    "ghs_",
    "ghr_",
    "github_pat_",
    "glpat-",
    "xoxb-",
    "sk_live_",
    "rk_test_",
    "sk-",
    "npm_",
    "pypi-",
    "BeArEr ",
    "://user:",
    "Password=",
    "passwd: ",
    "SECRET=",
    "api-key=",
    "accesskey=",
    "token=",
]
FILLING = ["A1" * 8, "b" * 35, "c" * 36, "d" * 50, "@", " ", ".", "İ", "\n"]

IDENTIFIER_PIECES = [*"ab1._-:~%&;+(\\ \n", "2345", "www", "com", "http:", "%2f", "&#64;", "\\n"]


@given(st.lists(st.tuples(st.sampled_from(SECRET_STARTS), st.lists(st.sampled_from(FILLING)))))
def test_secrets_are_found_wherever_the_steps_fall(parts):
    text = "".join(start + "".join(filling) for start, filling in parts)
    with patch.object(detectors, "_STEP", 23):
        ends = [end for _, end, _ in detectors.BUILT_IN["secrets"].find(text)]
    assert ends == [match.end() for match in detectors._SECRET.finditer(text)]


@given(st.lists(st.sampled_from(IDENTIFIER_PIECES)))
def test_a_text_that_is_passed_over_holds_no_identifier(parts):
    text = "".join(parts)
    with patch.object(identifiers, "may_hold_identifier", lambda _: True):
        expected = identifiers.identifiers_in(text)
    assert identifiers.identifiers_in(text) == expected


TEXTS = st.sampled_from(
    [
        *("", "id", "a@b.example", "see https://c.example/d", "4111 1111 1111 1111", "4111 1111"),
        *("password=", "hunter2hunter2", "token=abcdefghij", "AKIA" + "A" * 16, "-----BEGIN "),
    ]
)
DATA = st.recursive(
    TEXTS | st.none() | st.booleans() | st.sampled_from([7, 4111111111111111, -4111111111111111]),
    lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner) | inner.map(json.dumps),
    max_leaves=12,
)


@given(DATA)
def test_a_result_holds_the_identifiers_of_its_strings(data):
    one_by_one = {
        each.value for _, text in tracing._texts(data) for each in identifiers.identifiers_in(text)
    }
    assert {each.value for each in tracing.find(data).identifiers} == one_by_one


@given(DATA, st.sets(st.sampled_from([*detectors.BUILT_IN, "own"]), min_size=1))
def test_data_is_masked_as_its_strings_are_one_by_one(data, names):
    redaction = Redaction(names, {"own": "^id$"})
    masked = redaction.apply({"structuredContent": data})
    with patch.object(detectors.Detector, "rules_out", lambda *_: False):
        assert masked == redaction.apply({"structuredContent": data})
    untouched = {text for _, text in texts(data) if redaction.apply(text) == text}
    assert {text for _, text in texts(data)} & set(bare_texts(masked)) == untouched


@pytest.mark.parametrize("before", [1, 500, 15_999, 16_000, 16_001])
def test_a_long_token_is_masked_wherever_it_lies_across_two_windows(before):
    token, issued = "".join(map(str, range(5000)))[:16_000], UpstreamTokens()
    issued.add(token, math.inf)
    for edge in (pieces._STEP, pieces._STEP + pieces.OVERLAP):
        text = " " * (edge - before) + token + " " * pieces._STEP
        assert scrub(text, [token]).strip() == scrub(text, [], issued.found_in).strip() == MASK
