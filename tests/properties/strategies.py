"""Strategies that start from realistic input, so that they reach a parser's deep branches."""

from copy import deepcopy
from decimal import Decimal

from hypothesis import strategies as st

PIECES = st.sampled_from(
    [
        *"{}[]:,\"'\\\n #&*!|>-?%@`/.=",
        "${env:X}",
        "null",
        "1e999",
        "<<: ",
        "!!binary ",
        "9" * 5000,
        "\0",
        "\ufeff",
    ]
) | st.text(max_size=3)
ODD_VALUES = (
    *(None, True, False, 0, 1, -1, 10**30, Decimal("1.0"), Decimal("0.5"), Decimal("1E+400")),
    *("", " ", "a", "1", "\0", "\u0130", [], {}, [None], ["a", "a"], [[]], [{}], {"": {}}),
)


@st.composite
def damaged(draw, *texts):
    text = draw(st.sampled_from(texts))
    for _ in range(draw(st.integers(1, 4))):
        place = draw(st.integers(0, len(text)))
        text = text[:place] + draw(PIECES) + text[place + draw(st.integers(0, 8)) :]
    return text


def joined(*pieces, most=6):
    """Return texts that consist of these pieces and a few arbitrary characters."""
    piece = st.sampled_from([*pieces, None]).flatmap(lambda each: st.just(each) if each else PIECES)
    return st.lists(piece, max_size=most).map("".join)


@st.composite
def altered(draw, *objects, keys=(), values=()):
    """Return one of the objects after setting, adding or removing a few members at any depth."""
    root = deepcopy(draw(st.sampled_from(objects)))
    choices = (*values, *ODD_VALUES)
    for _ in range(draw(st.integers(0, 4))):
        holders = list(_holders(root))
        holder = holders[draw(st.integers(0, len(holders) - 1))]
        value = deepcopy(choices[draw(st.integers(0, len(choices) - 1))])
        if isinstance(holder, list):
            place = draw(st.integers(0, len(holder)))
            holder[place : place + 1] = [value]
            continue
        names = [*holder, *keys, ""]
        name = names[draw(st.integers(0, len(names) - 1))]
        if name in holder and draw(st.integers(0, 3)) == 3:
            del holder[name]
        else:
            holder[name] = value
    return root


def _holders(value):
    if isinstance(value, dict | list):
        yield value
        for item in value.values() if isinstance(value, dict) else value:
            yield from _holders(item)
