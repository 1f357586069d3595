"""Decides whether another upstream may answer a call, and makes the operation for it."""

from dataclasses import replace
from functools import partial

from msgspec import structs

from pratique.core.descriptors import PRIVATE, UNTRUSTED, Descriptor, Effect, Key, Kind, Pin
from pratique.core.exchange import (
    Decision,
    FollowUp,
    Operation,
    Outcome,
    Target,
    new_operation_id,
)
from pratique.core.jsonrpc import member, without
from pratique.core.refusals import Refusal, RefusalType
from pratique.gate.auth import CallerAuth
from pratique.gate.gate import Gate
from pratique.gate.state import CallState
from pratique.mcp.revisions import TASKS_EXTENSION
from pratique.registry.compare import schema_digest
from pratique.workspace.release import Release

OUTAGES = (RefusalType.UPSTREAM_UNAVAILABLE, RefusalType.DEADLINE_EXCEEDED)
"""Only these refusals of the primary lead to a fallback."""
UNUSABLE = (
    *OUTAGES,
    RefusalType.UNAPPROVED,
    RefusalType.QUARANTINED,
    RefusalType.REVOKED,
    RefusalType.NOT_OFFERED,
)
"""After these refusals of one fallback, the next is tried."""

_SCHEMAS = {"inputSchema": "input schema", "outputSchema": "output schema"}


def may_go_elsewhere(outcome: Outcome, after: tuple[RefusalType, ...]) -> bool:
    return isinstance(outcome, Refusal) and outcome.type in after and outcome.is_repeatable


def why_no_fallback(release: Release, primary: str, fallback: str, key: Key) -> str | None:
    """Return why a tool of the primary can't be answered by this fallback, if it can't."""
    own, other = release.registry[primary].get(key), release.registry[fallback].get(key)
    if own is None or other is None:
        return "no tool of that name is approved"
    upstreams = release.settings.upstreams
    tainting = {UNTRUSTED, PRIVATE} & {*own.labels, *upstreams[primary].labels}
    if lacking := tainting - {*other.labels, *upstreams[fallback].labels}:
        return f"it lacks the label {min(lacking)}"
    differences = [_difference(own, other.effect, form.descriptor) for form in other.forms.values()]
    return differences[-1] if all(differences) else None


async def judged_by_primary(gate: Gate, call: CallState) -> Decision:
    """Return what the primary's own checks say of a call, or raise their refusal.

    They never ran if it was down, and an outage must not let through what they would have stopped.
    """
    judge = replace(gate, pins=gate.pins.without_upstream())
    auth = CallerAuth(gate.credentials, call.operation.client, gate.pins.revisions)
    _, verdict, _ = await judge.judge(call, auth)
    return verdict.decision


def fallback_operation(call: CallState, decision: Decision) -> Operation:
    """Return a new operation with the same call.

    A host would ask the primary about a task, so the fallback is not told that it may begin one.
    """
    operation, client = call.operation, call.operation.client
    pin = call.attempt.release.registry[call.upstream][Key(Kind.TOOL, operation.name)]
    metadata = operation.metadata
    if TASKS_EXTENSION in (extensions := member(client.capabilities, "extensions")):
        declared = {**client.capabilities, "extensions": without(extensions, TASKS_EXTENSION)}
        client = structs.replace(client, capabilities=declared)
        metadata = {**metadata, "client_capabilities": declared}
    follows = FollowUp("fallback", call.upstream, operation.id, partial(_require, pin), decision)
    return structs.replace(
        operation, id=new_operation_id(), client=client, metadata=metadata, follows=follows
    )


def _require(own: Pin, target: Target, offered: Descriptor) -> None:
    """Check the form that the fallback offers now, which may be any that was approved."""
    if difference := _difference(own, target.effect, offered):
        raise Refusal(RefusalType.NOT_OFFERED, f"This tool is no fallback, because {difference}.")


def _difference(own: Pin, effect: Effect, other: Descriptor) -> str | None:
    if effect is not own.effect:
        return f"its effect is {effect}, and not {own.effect}"
    *_, newest = own.forms.values()
    for field, words in _SCHEMAS.items():
        if schema_digest(newest.descriptor, field) != schema_digest(other, field):
            return f"its {words} differs"
    return None
