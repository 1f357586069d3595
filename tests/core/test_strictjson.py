import pytest

from pratique.core import strictjson


@pytest.mark.parametrize(
    "data",
    [
        b'{"a":1,"a":2}',
        b'{"a":1,"\\u0061":2}',
        b'[{"b":{"a":1,"a":1}}]',
        b"NaN",
        b"-Infinity",
        b'"\\ud800"',
        b'"\xed\xa0\x80"',
        b'"\xff"',
        b'"a\nb"',
        b"{} {}",
        b"[1,]",
        b"01",
        b"\xef\xbb\xbf{}",
        b"",
        b"[" * 100_000,
        b"[" * 250 + b"]" * 250,
        b"9" * 100_000,
        b"1e99999999999999999999",
    ],
    ids=lambda data: repr(data[:24]),
)
def test_ambiguous_or_hostile_json_is_refused(data):
    with pytest.raises(strictjson.MalformedJson):
        strictjson.loads(data)


def test_numbers_and_key_order_survive_a_relay():
    data = (
        b'{"z":[9007199254740993,340282366920938463463374607431768211457],'
        b'"a":[0.10000000000000000001,1.0,1E+400]}'
    )
    assert strictjson.dumps(strictjson.loads(data)) == data
    assert (
        strictjson.dumps(strictjson.loads(strictjson.pretty(strictjson.loads(data)).encode()))
        == data
    )


def test_nesting_up_to_the_limit_is_relayed():
    data = b"[" * strictjson.MAX_NESTING + b"]" * strictjson.MAX_NESTING
    assert strictjson.dumps(strictjson.map_strings(strictjson.loads(data), str.upper)) == data


@pytest.mark.parametrize(
    ("key", "declared"), [("PATH", "path"), ("\u212aind", "kind"), ("ıd", "id"), ("argſ", "args")]
)
def test_key_that_another_decoder_would_confuse_is_found(key, declared):
    assert strictjson.lookalike_key({key: 1}, ["other", declared]) == declared
    assert strictjson.lookalike_key({declared: 1, "extra": 2}, [declared]) is None


def test_mapping_strings_reaches_keys_and_lists():
    assert strictjson.map_strings({"a": ["b", 1, {"c": None}]}, str.upper) == {
        "A": ["B", 1, {"C": None}]
    }
