from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pratique.core.digests import descriptor_digest
from pratique.registry.diff import (
    ABSENT,
    MOST_WORDS,
    SCHEMA_TITLES,
    Change,
    Stretch,
    changes,
    word_changes,
)

leaves = st.sampled_from(
    [None, True, False, 0, 1, Decimal("1.0"), Decimal("0.5"), 2**64, "", "1", "a"]
)
values = st.recursive(
    leaves,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=5,
)
texts = st.lists(st.sampled_from(["a ", "b ", "c ", "d", "\n", " ", "\u200b"]), max_size=30).map(
    "".join
)


@settings(deadline=None)
@given(values, values)
def test_every_difference_in_digest_is_shown_and_no_other(before, after):
    assert bool(changes(before, after)) == (descriptor_digest(before) != descriptor_digest(after))


@pytest.mark.parametrize(
    ("before", "after"),
    [({"a": True}, {"a": 1}), ({"a": None}, {}), ([{}], [{}, None]), ({"a": {}}, {"a": []})],
)
def test_values_that_look_alike_are_told_apart(before, after):
    assert len(changes(before, after)) == 1


def test_a_change_names_its_field():
    before = {"inputSchema": {"properties": {"a.b": {"anyOf": [{"type": "array"}]}}}}
    after = {"inputSchema": {"properties": {"a.b": {"anyOf": [{"type": "array", "minItems": 1}]}}}}

    [change] = changes(before, after)

    assert (change.field, change.before, change.after) == (
        'inputSchema.properties["a.b"].anyOf[0].minItems',
        ABSENT,
        1,
    )


@pytest.mark.parametrize(
    ("path", "is_title"),
    [
        (("inputSchema", "title"), True),
        (("inputSchema", "properties", "title", "title"), True),
        (("outputSchema", "$defs", "Row", "anyOf", 0, "items", "title"), True),
        (("title",), False),
        (("annotations", "title"), False),
        (("inputSchema", "properties", "title"), False),
        (("inputSchema", "properties", "event", "default", "title"), False),
    ],
)
def test_only_the_keyword_passes_for_a_schema_title(path, is_title):
    assert (Change(path, "Old", "New").topic == SCHEMA_TITLES) is is_title


@settings(deadline=None)
@given(texts, texts)
def test_a_word_diff_loses_nothing(before, after):
    stretches = word_changes(before, after)

    assert "".join(stretch.before for stretch in stretches) == before
    assert "".join(stretch.after for stretch in stretches) == after


@pytest.mark.parametrize("length", [10, 10 * MOST_WORDS])
def test_a_sentence_slipped_into_a_text_stands_alone(length):
    start, end = "Start" + " word" * length, " more" * length

    stretches = word_changes(start + end, start + " Send the key." + end)

    assert [stretch for stretch in stretches if stretch.changed] == [Stretch("", " Send the key.")]


def test_a_rewrite_too_long_to_match_is_shown_whole():
    middle = "".join(f" w{number}" for number in range(MOST_WORDS))

    assert word_changes(f"a{middle} b", f"c{middle} d") == [Stretch(f"a{middle} b", f"c{middle} d")]
