"""What holds for every value."""

import asyncio
import json
from decimal import Decimal

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from pratique.core import strictjson
from pratique.core.digests import canonical, descriptor_digest, parsed_digest, value_digest
from pratique.credentials.held import UpstreamTokens
from pratique.keys.keyring import Keyring
from pratique.manage.setup.hosts import jsonc
from pratique.net import sse

LEAVES = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.text()
    | st.decimals(allow_nan=False, allow_infinity=False)
)
VALUES = st.recursive(
    LEAVES,
    lambda inner: (
        st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=4), inner, max_size=4)
    ),
    max_leaves=12,
)


def reversed_keys(value):
    if isinstance(value, dict):
        return {key: reversed_keys(value[key]) for key in reversed(value)}
    return [reversed_keys(item) for item in value] if isinstance(value, list) else value


@given(VALUES)
def test_json_comes_back_exactly_and_as_another_parser_reads_it(value):
    text = strictjson.dumps(value)
    assert strictjson.loads(text) == json.loads(text, parse_float=Decimal) == value


@given(st.text(), VALUES, VALUES)
def test_a_repeated_key_is_refused_however_it_is_spelt(key, first, second):
    text = b'[{"a":{%b:%b,%b:%b}}]' % (
        strictjson.dumps(key),
        strictjson.dumps(first),
        json.dumps(key).encode(),
        strictjson.dumps(second),
    )
    with pytest.raises(strictjson.MalformedJson):
        strictjson.loads(text)


@given(VALUES, VALUES)
def test_a_digest_depends_on_the_value_and_on_nothing_else(one, other):
    assert strictjson.loads(canonical(one)) == one
    for digest in (value_digest, descriptor_digest):
        assert digest(one) == digest(reversed_keys(strictjson.loads(strictjson.dumps(one))))
        assert one == other or digest(one) != digest(other)


@given(VALUES)
@example([10**21 - 1, -(10**21)])
@example([Decimal("1.0"), Decimal("1E+21"), "0" * 22])
def test_the_quick_digest_is_the_same_digest(value):
    assert parsed_digest(value) == value_digest(value)


@given(
    st.lists(VALUES, max_size=4),
    st.sampled_from([b"\n", b"\r", b"\r\n"]),
    st.lists(st.integers(0, 200)),
)
def test_events_are_the_same_wherever_the_stream_is_cut(values, line_end, cuts):
    stream = sse.KEEP_ALIVE.join(sse.frame(strictjson.dumps(value)) for value in values).replace(
        b"\n", line_end
    )

    async def chunks():
        for start, end in zip([0, *sorted(cuts)], [*sorted(cuts), None], strict=True):
            yield stream[start:end]

    async def read():
        return [strictjson.loads(event.data) async for event in sse.read_events(chunks(), 1 << 20)]

    assert asyncio.run(read()) == values


@pytest.fixture(scope="module")
def keyring(tmp_path_factory):
    return Keyring.open(tmp_path_factory.mktemp("keys"))


@given(
    st.binary(),
    st.tuples(st.text(), st.text()),
    st.tuples(st.text(), st.text()),
    st.integers(0),
    st.characters(),
)
def test_a_seal_opens_only_unaltered_and_for_its_own_use(
    keyring, state, use, other_use, place, character
):
    sealed = keyring.seal(use[0], state, use[1])
    place %= len(sealed)

    assert keyring.unseal(use[0], sealed, use[1]) == state
    assert use == other_use or keyring.unseal(other_use[0], sealed, other_use[1]) is None
    for altered in {
        sealed[:place],
        sealed + character,
        sealed[:place] + character + sealed[place + 1 :],
    } - {sealed}:
        assert keyring.unseal(use[0], altered, use[1]) is None


@given(
    st.dictionaries(st.text(max_size=3), st.text() | st.integers(), max_size=3),
    st.text(max_size=3),
    st.text(),
    st.sampled_from([None, 2]),
)
def test_editing_a_hosts_file_changes_one_value_and_keeps_its_comments(
    servers, name, value, indent
):
    text = (
        "// mine\n"
        + json.dumps({"servers": servers, "url": "http://a/*b*/"}, indent=indent)
        + " /* too */"
    )

    edited = jsonc.with_value(text, ["servers", name], value)

    assert jsonc.loads(edited) == {"servers": {**servers, name: value}, "url": "http://a/*b*/"}
    assert edited.startswith("// mine") and edited.endswith("/* too */")


@given(
    st.text(),
    st.sampled_from([" ", "\n", "=", "https://a.example/", "x" * 40_000 + "/"]),
    st.sampled_from(["", ". ", "&a", '"']),
)
def test_an_issued_token_is_found_wherever_it_stands(before, lead, after):
    issued, tokens = UpstreamTokens(), ["eyJ" + "a" * 300 + ".b.c", "opaque-0123456789"]
    for token in tokens:
        issued.add(token, 1e11)
    for token in tokens:
        assert token in issued.found_in(
            strictjson.dumps({"text": f"{before} {lead}{token}{after}"})
        )
