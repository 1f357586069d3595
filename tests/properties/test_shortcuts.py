"""A search that skips ahead finds exactly what its whole pattern would."""

from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st

from pratique.containment import identifiers
from pratique.core import detectors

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


@given(st.lists(st.tuples(st.sampled_from(SECRET_STARTS), st.lists(st.sampled_from(FILLING)))))
def test_secrets_are_found_wherever_the_steps_fall(parts):
    text = "".join(start + "".join(filling) for start, filling in parts)
    with patch.object(detectors, "_STEP", 23):
        ends = [end for _, end, _ in detectors.BUILT_IN["secrets"].find(text)]
    assert ends == [match.end() for match in detectors._SECRET.finditer(text)]


@given(st.lists(st.sampled_from([*"ab._-:~%&;\\ ", "www", "com", "http:", "%2f", "&#64;", "\\n"])))
def test_a_text_that_is_passed_over_holds_no_identifier(pieces):
    text = "".join(pieces)
    with patch.object(identifiers, "_may_hold_one", lambda _: True):
        expected = identifiers.identifiers_in(text)
    assert identifiers.identifiers_in(text) == expected
