import asyncio
from decimal import Decimal

import pytest

from pratique.core.exchange import Decision
from pratique.core.refusals import Refusal, RefusalType
from pratique.policy.managed import ManagedServer
from tests.policy.asking import INQUIRY, policies, tool

SLOW = """
deny contains "never" if {
    input.arguments.slow
    some a in numbers.range(1, 10000)
    some b in numbers.range(1, 10000)
    a + b < 0
}
"""


async def refusal(call):
    with pytest.raises(Refusal) as raised:
        await call
    return raised.value


@pytest.fixture
def queries(monkeypatch):
    """The rule of each query that goes to the real server."""
    seen = []
    ask = ManagedServer.ask

    async def counted(self, rule, body):
        seen.append(rule)
        return await ask(self, rule, body)

    monkeypatch.setattr(ManagedServer, "ask", counted)
    return seen


async def test_nothing_proceeds_without_allow(serve):
    engine = await serve(policies(""))
    assert await engine.decide(INQUIRY, tool("a"), {}) == Decision(allow=False)


async def test_every_rule_reaches_the_decision(serve):
    rules = """
    allow if data.team in input.caller.groups
    hide if input.upstream.name == "git"
    deny contains input.arguments.why
    confirm contains "c"
    escalate contains "e"
    approvers contains group if some group in ["b", "a"]
    redact contains "email"
    """
    engine = await serve(policies(rules, {"team": "engineering"}))
    decision = await engine.decide(INQUIRY, tool("a"), {"why": "d"})
    assert decision == Decision(True, True, ("d",), ("c",), ("e",), ("a", "b"), ("email",))


async def test_hide_never_sees_arguments_even_through_a_rule_shared_with_allow(serve):
    engine = await serve(
        policies(
            "given if input.arguments.x\nallow if given\nhide if input.arguments != "
            "{}\nhide if given"
        )
    )
    assert await engine.decide(INQUIRY, tool("a"), {"x": 1}) == Decision(allow=True, hide=False)


async def test_a_whole_list_is_screened_in_one_query(serve, queries):
    engine = await serve(
        policies('hide if { endswith(input.target.name, "7"); input.arguments == {} }')
    )
    assert await engine.hidden(INQUIRY, [tool(f"t{n}") for n in range(2000)]) == set(
        range(7, 2000, 10)
    )
    assert queries == ["screen"]
    assert await engine.hidden(INQUIRY, []) == set()


async def test_no_decision_is_cached(serve, queries):
    engine = await serve(policies("allow := true"))
    for _ in range(3):
        await engine.decide(INQUIRY, tool("a"), {})
    assert queries == ["decide"] * 3


async def test_a_limit_is_not_passed_by_rounding(serve):
    engine = await serve(policies("allow if input.arguments.n <= data.limit", {"limit": 2**63}))
    for number, allowed in [
        (2**63, True),
        (2**63 + 1, False),
        (Decimal("9223372036854775808.0000000001"), False),
    ]:
        assert (await engine.decide(INQUIRY, tool("a"), {"n": number})).allow is allowed


async def test_a_number_too_vast_for_opa_never_reaches_it(serve, queries):
    engine = await serve(policies("allow if input.arguments.n"))
    for number in ["1e99999999", "-1e-1000", "0." + "1" * 1000]:
        refused = await refusal(engine.decide(INQUIRY, tool("a"), {"n": [Decimal(number)]}))
        assert refused.type is RefusalType.INVALID_ARGUMENTS
    assert queries == []
    assert (
        await engine.decide(INQUIRY, tool("a"), {"text": "1E+99999999", "n": Decimal("1e999")})
    ).allow


@pytest.mark.parametrize("operand", ["input.arguments.n", "input.caller.claims.pin"])
async def test_a_failing_builtin_refuses_without_quoting_its_operand(serve, operand):
    engine = await serve(
        policies(f'allow := true\ndeny contains "big" if to_number({operand}) > 5')
    )
    refused = await refusal(engine.decide(INQUIRY, tool("a"), {"n": "argument-s3"}))
    assert refused.type is RefusalType.POLICY_ERROR
    assert "policies/main.rego:3" in refused.message
    assert "s3" not in refused.message


@pytest.mark.parametrize(
    "rule",
    [
        'allow := "yes"',
        "hide := 1",
        "deny if true",
        'deny["why"] if true',
        'confirm contains {"m": 1}',
        'redact := "x"',
    ],
)
async def test_a_rule_of_the_wrong_type_refuses(serve, rule):
    engine = await serve(policies(rule))
    assert (await refusal(engine.decide(INQUIRY, tool("a"), {}))).type is RefusalType.POLICY_ERROR


@pytest.mark.parametrize("rule", ["hide := 1", "hide if to_number(input.target.name) > 1"])
async def test_a_faulty_hide_refuses_the_list(serve, rule):
    engine = await serve(policies(rule))
    assert (await refusal(engine.hidden(INQUIRY, [tool("a")]))).type is RefusalType.POLICY_ERROR


async def test_a_slow_decision_is_refused_and_the_engine_goes_on(serve):
    engine = await serve(policies("allow := true" + SLOW), timeout="0.5s")
    slow, quick = await asyncio.gather(
        refusal(engine.decide(INQUIRY, tool("a"), {"slow": True})),
        engine.decide(INQUIRY, tool("a"), {}),
    )
    assert slow.type is RefusalType.POLICY_ERROR
    assert quick.allow
    assert (await engine.decide(INQUIRY, tool("a"), {})).allow


async def test_concurrent_callers_share_queries_and_get_their_own_answers(serve, queries):
    engine = await serve(policies("deny contains input.target.name"))
    names = [f"t{n}" for n in range(100)]
    decisions = await asyncio.gather(*(engine.decide(INQUIRY, tool(name), {}) for name in names))
    assert [decision.deny for decision in decisions] == [(name,) for name in names]
    assert len(queries) < len(names)


async def test_one_callers_error_or_cancellation_does_not_touch_another(serve):
    engine = await serve(policies("allow if to_number(input.arguments.n) > 1"))
    calls = [
        asyncio.create_task(engine.decide(INQUIRY, tool("a"), {"n": n}))
        for n in ["2", "x", "0", "2"]
    ]
    await asyncio.sleep(0)
    calls[3].cancel()
    allowed, failed, denied, _ = await asyncio.gather(*calls, return_exceptions=True)
    assert (allowed.allow, failed.type, denied.allow) == (True, RefusalType.POLICY_ERROR, False)


async def test_large_and_deep_arguments_are_decided(serve):
    engine = await serve(policies("allow if count(input.arguments.text) == 2000000"))
    deep = {}
    for _ in range(195):
        deep = {"a": deep}
    assert (await engine.decide(INQUIRY, tool("a"), {"text": "é" * 2_000_000, "deep": deep})).allow


async def test_an_answer_past_the_limit_is_refused(serve):
    engine = await serve(policies("deny contains input.arguments.text"))
    await refusal(engine.decide(INQUIRY, tool("a"), {"text": "x" * (5 << 20)}))
    assert (await engine.decide(INQUIRY, tool("a"), {"text": "x"})).deny == ("x",)
