"""Explains one policy decision by its input and the rules that fired.

It sends and records nothing.
"""

from pratique.core.errors import UsageError
from pratique.core.exchange import Decision
from pratique.core.strictjson import Object, dumps, loads
from pratique.manage.diagnose.audit import account_of
from pratique.policy.answers import read_decision
from pratique.policy.bundle import QUERY_PACKAGE, bundle_folder, run_opa
from pratique.policy.engine import check_policy, require_opa
from pratique.runtime.services import Services
from pratique.workspace.problems import BrokenWorkspace
from pratique.workspace.release import Policies, Release

RULES = ("allow", "hide", "deny", "confirm", "escalate", "approvers", "redact")

_EARLIER_RELEASE = (
    "Another release made the recorded decision, and its rules may have been different. "
    "The rules below are today's, tried on the recorded input."
)


async def explain_recorded(services: Services, release: Release, operation_id: str) -> Object:
    """Decide a recorded operation again, and add the decision that was recorded then."""
    account = await account_of(services, operation_id)
    then = next(
        (record.fields for record in reversed(account.records) if "decision" in record.fields), None
    )
    if then is None:
        raise UsageError(
            "Policy made no decision on that operation. To see why, run: pratique log show ID"
        )
    document = await services.payloads.get(operation_id, "input")
    if document is None:
        raise UsageError("The input of that operation was not kept, or has been erased.")
    recorded = {
        "verdict": Decision(**then["decision"]).verdict,
        "decision": then["decision"],
        "release": then["release"],
        "is_current": then["release"] == release.digest,
    }
    document = {"toolset": None, **document}  # Earlier releases stored none.
    note = None if recorded["is_current"] else _EARLIER_RELEASE
    return {**await explain_input(release.policies, document), "recorded": recorded, "note": note}


async def explain_input(policies: Policies, document: Object) -> Object:
    """Evaluate the policy on an input with OPA's tracing, and return the decision and its rules."""
    await check_policy(policies)
    with bundle_folder(policies) as folder:
        (folder / "input").write_bytes(dumps(document))
        options = [
            "--bundle=.",
            "--input=input",
            "--strict-builtin-errors",
            "--explain=full",
            "--format=json",
        ]
        query = f"data.{QUERY_PACKAGE}.rules"
        _, output = await run_opa(
            await require_opa(), folder, "eval", *options, query, keeps_output=True
        )
    found = loads(output)
    for error in found.get("errors", ()):
        place = error.get("location", {})
        cause = f"{error['message']}. The proxy refuses such a call as policy-error."
        raise BrokenWorkspace.at(place.get("file", "policies"), cause, place.get("row"))
    decision = read_decision(found["result"][0]["expressions"][0]["value"])
    fired = {
        (event["Location"]["file"], event["Location"]["row"]): event["Node"]["head"]
        for event in found["explanation"]
        if event["Op"] == "Exit"
        and "head" in event["Node"]
        and event["Location"]["file"] in policies.modules
    }
    rules = [
        _rule(policies, *place, head)
        for place, head in sorted(fired.items())
        if not head.get("args")
    ]
    rules.sort(key=lambda rule: not rule["decides"])
    return {
        "verdict": decision.verdict,
        "decision": decision.summary(),
        "rules": rules,
        "input": document,
    }


def _rule(policies: Policies, file: str, line: int, head: Object) -> Object:
    lines = policies.modules[file].split("\n")
    name = head["ref"][0]["value"]
    is_main = any(each.split("#")[0].split() == ["package", "pratique"] for each in lines)
    return {
        "name": name,
        "decides": is_main and name in RULES,
        "file": file,
        "line": line,
        "text": lines[line - 1].strip(),
    }
