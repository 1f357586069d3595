import json
from dataclasses import replace

import jsonschema
import pytest

from pratique.policy.check import INPUT_SCHEMA
from pratique.policy.engine import check_policy
from pratique.policy.input import input_document
from pratique.workspace.problems import BrokenWorkspace
from tests.policy.asking import INQUIRY, policies, tool


async def problems(given):
    with pytest.raises(BrokenWorkspace) as raised:
        await check_policy(given)
    return raised.value.problems


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ("allow := 1 +* 2", "unexpected"),
        ('deny contains "x" if not "a" in input.caller.grups', 'Did you mean "groups"?'),
        ('deny contains "x" if input.zzz', "The fields there are arguments, caller"),
        ("allow if input.target.name > undefined_name", "undefined_name"),
    ],
)
async def test_a_mistake_is_named_with_its_file_and_line(rule, cause):
    problem, *_ = await problems(policies("", extra=f"package pratique\n\n{rule}\n"))
    assert (problem.file, problem.line) == ("policies/extra.rego", 3)
    assert cause in problem.cause


async def test_builtins_that_reach_the_network_the_clock_or_chance_are_refused():
    calls = [
        "http.send({})",
        "time.now_ns()",
        'rand.intn("a", 2)',
        "opa.runtime()",
        "json.match_schema({}, {})",
    ]
    found = await problems(policies("".join(f"allow if {call}\n" for call in calls)))
    assert [problem.line for problem in found] == [2, 3, 4, 5, 6]
    assert all("is not available" in problem.cause for problem in found)


@pytest.mark.parametrize(
    "source", ["package practique\n", "package pratique.lib\n", "# package pratique\npackage a\n"]
)
async def test_the_package_must_exist(source):
    [problem] = await problems(replace(policies(""), modules={"policies/main.rego": source}))
    assert "package pratique" in problem.cause


async def test_data_that_collides_with_a_rule_is_refused():
    problem, *_ = await problems(policies("allow := false", {"pratique": {"allow": True}}))
    assert "conflict" in problem.cause


async def test_a_function_in_place_of_a_rule_is_refused():
    problem, *_ = await problems(policies("deny(x) := x"))
    assert "deny" in problem.cause


async def test_open_and_nullable_parts_of_the_input_and_windows_files_are_accepted(serve):
    rules = """
    allow if input.caller.tenant == null
    allow if { input.caller.client != null; startswith(input.caller.client, "a") }
    allow if input.caller.actor.sub == input.caller.claims.any.thing
    allow if input.arguments.any[0].thing
    """
    source = "\ufeff" + f"package pratique # ours\n{rules}".replace("\n", "\r\n")
    engine = await serve(replace(policies(""), modules={"policies/my rules.rego": source}))
    assert (await engine.decide(INQUIRY, tool("a"), {})).allow


def test_the_input_matches_its_published_schema_and_holds_no_token():
    document = input_document(INQUIRY, tool("a"), {"x": 1})
    jsonschema.validate(document, json.loads(INPUT_SCHEMA.read_text()))
    assert INQUIRY.caller.token not in json.dumps(document)
