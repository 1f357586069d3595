import hashlib
import json

import pytest
import rfc8785
from hypothesis import example, given, settings
from hypothesis import strategies as st

from pratique.core.digests import canonical, descriptor_digest, value_digest
from pratique.core.strictjson import loads

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
doubles = st.floats(allow_nan=False, allow_infinity=False)
values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**53) + 1, 2**53 - 1) | doubles | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@seeded
@given(values | doubles)
@example({"\U0001f600": 1, "\ufb33": 2})
@example([1e21, 1e20, 1e-6, 1e-7, -0.0, 5e-324, 1.7976931348623157e308])
def test_descriptor_digest_agrees_with_the_rfc8785_library(value):
    expected = "sha256:" + hashlib.sha256(rfc8785.dumps(value)).hexdigest()
    assert descriptor_digest(loads(json.dumps(value).encode())) == expected


@seeded
@given(values)
def test_canonical_form_loses_nothing_and_ignores_key_order(value):
    parsed = loads(json.dumps(value).encode())
    assert loads(canonical(parsed)) == parsed
    assert canonical(loads(json.dumps(value, sort_keys=True).encode())) == canonical(parsed)


@pytest.mark.parametrize("digest", [descriptor_digest, value_digest])
@pytest.mark.parametrize(
    "spellings",
    [b"[100, 100.0, 1e2, 1000e-1]", b"[0, -0, -0.0, 0e5]", b"[1e21, 1%s]" % (b"0" * 21)],
)
def test_spellings_of_one_number_share_a_digest(digest, spellings):
    assert len({digest(number) for number in loads(spellings)}) == 1


@pytest.mark.parametrize("digest", [descriptor_digest, value_digest])
def test_change_that_a_double_would_hide_changes_the_digest(digest):
    distinct = loads(
        b"[9007199254740992, 9007199254740993, 0.1, 0.1000000000000000000000000000000001, 1e400, "
        b'1e401, 1, true, "1"]'
    )
    assert len({digest(value) for value in distinct}) == len(distinct)


def test_huge_exponent_is_not_written_out():
    assert canonical(loads(b"1e999999999")) == b"1e+999999999"
