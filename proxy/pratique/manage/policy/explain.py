"""Explains one policy decision by its input and the rules that fired.

It sends and records nothing.
"""

from dataclasses import asdict, dataclass, field, replace
from datetime import datetime

from msgspec import structs

from pratique.containment.history import Seen, Sightings
from pratique.containment.provenance import provenance_of
from pratique.containment.tracing import find_in_arguments
from pratique.core.caller import LOCAL_CALLER
from pratique.core.descriptors import CARD, Key, Kind
from pratique.core.errors import UsageError
from pratique.core.exchange import Decision, Target
from pratique.core.refusals import Refusal
from pratique.core.strictjson import MalformedJson, Object, dumps, loads
from pratique.credentials.credentials import audience
from pratique.manage.diagnose.audit import account_of
from pratique.manage.lookup import did_you_mean, find_upstream
from pratique.policy.answers import read_decision
from pratique.policy.bundle import QUERY_PACKAGE, bundle_folder, run_opa
from pratique.policy.engine import check_policy, require_opa
from pratique.policy.input import NO_HISTORY, PolicyInput, input_document
from pratique.registry.schemas import checked_arguments
from pratique.runtime.services import Services
from pratique.workspace.problems import BrokenWorkspace
from pratique.workspace.release import Policies, Release

RULES = ("allow", "hide", "deny", "confirm", "escalate", "approvers", "redact")


@dataclass(frozen=True)
class DryRun:
    """Describes a hypothetical call, to see what policy would decide."""

    upstream: str
    tool: str = ""
    """The tool's name. It is empty for an A2A agent, where the call is `SendMessage`."""
    arguments: Object = field(default_factory=dict)
    subject: str = LOCAL_CALLER.subject
    tenant: str | None = None
    groups: tuple[str, ...] = ()
    roles: tuple[str, ...] = ()
    scopes: tuple[str, ...] = ()
    history: tuple[str, ...] = ()
    time: datetime | None = None


def typed_arguments(text: str) -> Object:
    """Parse a tool's arguments, which a person typed as a JSON object."""
    try:
        if isinstance(arguments := loads(text.encode(errors="replace") or b"{}"), dict):
            return arguments
    except MalformedJson as error:
        raise UsageError(f"The arguments are not JSON: {error}") from None
    raise UsageError('The arguments must be a JSON object, such as {"path": "/srv"}.')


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
    }
    return {**await _explain(release.policies, document), "recorded": recorded, "note": None}


async def explain_dry_run(release: Release, call: DryRun) -> Object:
    upstream = find_upstream(release.settings, call.upstream)
    pins = release.registry[call.upstream]
    is_agent, note = upstream.protocol == "a2a", None
    pin = pins.get(CARD if is_agent else Key(Kind.TOOL, call.tool))
    if pin is None:
        hint = did_you_mean(call.tool, (key.name for key in pins if key.kind is Kind.TOOL))
        raise UsageError(
            f'{call.upstream} has no approved {"card" if is_agent else "tool"} "{call.tool}".{hint}'
        )
    *_, form = pin.forms.values()
    arguments = call.arguments
    try:
        arguments = checked_arguments(form.descriptor, call.arguments)
        if arguments is not call.arguments:
            note = "The arguments were converted to the types that the schema asks for."
    except Refusal as refusal:
        note = f"The schema would refuse this before policy is asked. {refusal.message}"
    issuers = release.settings.auth.issuers if release.settings.auth else ()
    who = {
        name: value
        for name, value in asdict(call).items()
        if name in ("subject", "tenant", "groups", "roles", "scopes")
    }
    caller = replace(
        LOCAL_CALLER, issuer=issuers[0].issuer if issuers else LOCAL_CALLER.issuer, **who
    )
    revision, method, kind = (
        ("1.0", "SendMessage", "agent") if is_agent else ("2026-07-28", "tools/call", "tool")
    )
    # Each label counts as given by another upstream, and no value as seen before.
    source: Object = {"operation_id": None, "upstream": "", "name": "", "time": "", "earlier": []}
    sources = {label: {**source, "labels": [label]} for label in call.history}
    history = {**NO_HISTORY, "labels": sorted(sources), "sources": sources}
    unseen: Sightings = {kind: {} for kind in Seen}
    provenance = [provenance_of(each, unseen) for each in find_in_arguments(arguments).identifiers]
    policy_input = PolicyInput(
        upstream.protocol,
        revision,
        method,
        caller,
        call.upstream,
        audience(upstream),
        upstream.labels,
        history,
        provenance,
    )
    target = Target(
        kind,
        call.upstream if is_agent else call.tool,
        pin.effect,
        form.descriptor.digest,
        pin.labels,
    )
    if call.time:
        policy_input = structs.replace(policy_input, time=call.time.timestamp())
    document = input_document(policy_input, target, arguments)
    return {**await _explain(release.policies, document), "recorded": None, "note": note}


async def _explain(policies: Policies, document: Object) -> Object:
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
