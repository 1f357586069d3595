"""A workspace's pattern finds what Python's own engine finds, or is refused with the cause."""

import re
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pratique.core.detectors import detector
from pratique.core.linear import LinearPattern, UnusablePattern

PATTERNS = [
    r"\bé\w+\b",
    r"\d{2,}\s\S",
    r"(?i)[^\W\d_]k\B",
    r"(?x) (?P<name> a | é ){,2} - .+? \Z  # a comment",
    r"(?a)\b\w+",
    r"(?ms)^a.(?i:É)$|^\N{EM DASH}[^\s\S]?",
]
compiled = cache(LinearPattern)


@pytest.mark.parametrize("pattern", PATTERNS)
@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.sampled_from([*"aéÉkK\u212a1٣_-! \u00a0\n—漢😀", "12", "a-", "\na", "é\n"]), max_size=12
    ).map("".join)
)
def test_the_matches_are_pythons(pattern, text):
    assert list(compiled(pattern).spans(text)) == [
        match.span() for match in re.finditer(pattern, text)
    ]


def test_nested_repetition_ends():
    text = "a" * 100_000 + "! aab"
    assert detector("run", {"run": "(a+)+b"})(text) == "a" * 100_000 + "! [redacted run]"


def test_a_dollar_matches_at_the_end_of_every_line():
    assert detector("id", {"id": r"\d+$"})("1 2\n3\n") == "1 [redacted id]\n[redacted id]\n"


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        (r"(?<=id )\d+", "lookahead or lookbehind"),
        (r"(a)\1", "backreference"),
        ("a++", "possessive"),
        ("a{1001}", "too large"),
        ("(", "not a regular expression"),
        (r"\b" + "".join(map(chr, range(0x4E00, 0x4E50))), "Split it"),
    ],
)
def test_what_the_engine_cannot_take_is_named(pattern, cause):
    with pytest.raises(UnusablePattern, match=cause):
        LinearPattern(pattern)


def test_past_its_allowance_the_rest_of_a_text_is_masked(monkeypatch):
    monkeypatch.setattr("pratique.core.linear.BASE_SECONDS", -1)
    assert detector("id", {"id": r"\d"})("one 1, two 2, end") == "one [redacted id]"
