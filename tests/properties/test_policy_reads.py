"""OPA decides the same with the parts of the input that rules can read as with all of it."""

import asyncio
import random

import pytest

from pratique.core.refusals import Refusal
from pratique.core.strictjson import loads
from pratique.policy.engine import local_engine
from pratique.policy.input import encoded, input_document
from tests.policy.asking import INQUIRY, policies, tool

HELPERS = """
import input.metadata as meta

first(value) := value.a
same(value, value) := true
ignores(_) := true
matches({}) := true
second(_, value) := first(value.b)
either(value) := value.a if value.b == 1
else := value.c
gives(value) := value
named[name] := value if some name, value in input.arguments.c
"""
NARROW = [
    "input.arguments.a",
    "input.arguments.a.b",
    "input.arguments.b[0]",
    "input.arguments.b[_]",
    "input.arguments.a[input.arguments.b]",
    "meta.a",
    'object.get(input.arguments, "a", 0)',
    'object.get(input.arguments.b, "c", input.arguments.c)',
    'object.get(input.arguments.a, ["b", "c"], 0)',
    "first(input.arguments)",
    "first(input.arguments.b)",
    "same(input.arguments.a, input.arguments.b)",
    "ignores(input.arguments.c)",
    "matches(input.arguments.b)",
    "second(input.arguments.a, input.arguments)",
    "either(input.arguments.a)",
    "gives(input.arguments.c)",
    "named",
    "[x.b | x := input.arguments.a]",
    "[1 | x := input.arguments.a; x = input.arguments.b]",
    "[1 | x := input.arguments.a; x]",
    "[1 | x := input.arguments.b; not x.a]",
    "[1 | not input.arguments.a == input.arguments.b]",
    '[x | {"a": x} = input.arguments.c]',
    "[1 | x := input.arguments; every y in x.c { y }]",
    "[1 | x := input.arguments.c; first(x, x.b)]",
    "data.other.read",
]
WHOLE = [
    "input",
    "[x | walk(input, [_, x]); is_number(x)]",
    "input[input.arguments.a]",
    "gives(input)",
    "[x | x := first(input.arguments.a) with first as gives]",
    "[x | x := data.other.read with input.arguments.b as input.arguments.c]",
]
OTHER = "package other\nread := input.arguments.b.c\nunused := input\n"


def value(choose, depth):
    if depth and choose.random() < 0.7:
        names = choose.sample(["a", "b", "c"], choose.randint(0, 3))
        return {name: value(choose, depth - 1) for name in names}
    return choose.choice([1, 1, "a", "b", "arguments", False, None, [1, {"a": 1}]])


async def outcome(engine, document):
    try:
        return await engine.decide_on(document)
    except Refusal as refusal:
        return refusal.message


async def compare(expressions, cases):
    rules = "".join(f"deny contains json.marshal([{n}, {one}])\n" for n, one in expressions)
    choose, decided = random.Random(str(expressions)), set()
    async with local_engine(policies(HELPERS + rules, other=OTHER), 30) as engine:
        for _ in range(cases):
            arguments = {"unread": "x", **{name: value(choose, 2) for name in "abc"}}
            arguments.pop(choose.choice("abcdef"), None)
            document = input_document(INQUIRY, tool("a"), arguments, {"a": value(choose, 1)})
            needed = engine.needed(document)
            whole, part = await asyncio.gather(
                outcome(engine, encoded(document)), outcome(engine, needed)
            )
            assert part == whole, document
            decided.add(whole)
    assert len(decided) > 1
    return loads(needed)


@pytest.mark.slow
@pytest.mark.parametrize("expression", NARROW + WHOLE)
async def test_each_way_to_read_the_input_decides_the_same(expression):
    sent = await compare([(0, expression)], 120)
    assert ("unread" in sent.get("arguments", {})) == (expression in WHOLE)


async def test_what_no_rule_reads_is_not_sent():
    sent = await compare(list(enumerate(NARROW[:2])), 30)
    assert set(sent["arguments"]) <= {"a"} and "caller" not in sent
