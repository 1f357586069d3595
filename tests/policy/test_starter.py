import json
import re
import subprocess
from dataclasses import replace
from pathlib import Path

from pratique.core.descriptors import Effect
from pratique.core.exchange import Decision, Target
from pratique.policy.binary import find_opa
from pratique.policy.check import INPUT_SCHEMA
from pratique.policy.engine import check_policy
from pratique.policy.input import input_document
from pratique.workspace.folder import Workspace
from pratique.workspace.load import load_policies
from tests.policy.asking import INQUIRY, tool

ROOT = Path(__file__).parents[2]
STARTER = load_policies(Workspace(ROOT))


async def test_stock_opa_passes_the_starter_tests():
    output = subprocess.check_output([await find_opa(), "test", "policies"], cwd=ROOT, text=True)
    assert re.fullmatch(r"PASS: (\d+)/\1\n", output)


async def test_every_kind_is_allowed_and_irreversible_effects_are_confirmed(serve):
    engine = await serve(STARTER)
    for kind in json.loads(INPUT_SCHEMA.read_text())["properties"]["target"]["properties"]["kind"][
        "enum"
    ]:
        assert await engine.decide(INQUIRY, Target(kind, "a", Effect.WRITE), {}) == Decision(
            allow=True
        )
    assert (await engine.decide(INQUIRY, tool("a", Effect.IRREVERSIBLE), {})).confirm == (
        "this cannot be undone",
    )


async def test_the_starter_and_containment_need_no_arguments_or_claims(serve):
    needed = (await serve(STARTER)).needed(input_document(INQUIRY, tool("a"), {"text": "long"}))
    assert b"long" not in needed and b"claim-s3" not in needed


async def test_roles_narrow_calls_and_lists(serve):
    roles = {"reader": {"groups": ["engineering"], "upstreams": ["*"], "effects": ["read"]}}
    engine = await serve(replace(STARTER, data={"roles": roles}))
    assert await engine.hidden(INQUIRY, [tool("a"), tool("b", Effect.WRITE)]) == {1}
    assert await engine.decide(INQUIRY, tool("b", Effect.WRITE), {}) == Decision(
        allow=False, hide=True
    )


async def test_the_manuals_examples_load():
    examples = re.findall(r"```rego\n(.*?)```", (ROOT / "docs/policy.md").read_text(), re.DOTALL)
    assert examples
    for example in examples:
        await check_policy(
            replace(STARTER, modules={**STARTER.modules, "policies/example.rego": example})
        )


async def test_without_roles_nobody_is_permitted(serve):
    engine = await serve(replace(STARTER, data={}))
    assert await engine.decide(INQUIRY, tool("a"), {}) == Decision(allow=False, hide=True)
