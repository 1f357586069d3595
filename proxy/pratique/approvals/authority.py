"""Who may decide an approval, who may grant it, and who may lift a denial."""

from dataclasses import dataclass

from pratique.core.approvals import CONFIRM, ESCALATE, Approval
from pratique.core.caller import Caller, actors_in
from pratique.core.strictjson import Object


@dataclass(frozen=True)
class Person:
    """Somebody who answers an approval request on the command line or in the console."""

    name: str
    signed_in: Caller | None = None
    """None for whoever holds the workspace. They may confirm, but an escalation needs a token."""

    def to_json(self) -> Object:
        return (
            self.signed_in.summary()
            if self.signed_in
            else {"subject": self.name, "through": "workspace"}
        )


def may_decide(request: Object, person: Person) -> bool:
    """Return whether a request, or an allowance, is this person's to answer.

    It is if they hold the workspace, are its caller, or can approve its escalation.
    """
    if person.signed_in is None or _is_same(person.signed_in, request["caller"]):
        return True
    return bool(request.get(ESCALATE)) and objection_to_grant(request, ESCALATE, person) is None


def objection_to_grant(request: Object, rule: str, person: Person) -> str | None:
    """Return why this person can't satisfy a rule of the request, or None if they can."""
    asker, approvers, approver = request["caller"], request["approvers"], person.signed_in
    if approver is None:
        return (
            None
            if rule == CONFIRM
            else "An escalation needs an approver's token: give it in PRATIQUE_TOKEN."
        )
    if rule == CONFIRM:
        return None if _is_same(approver, asker) else "Only the caller can confirm it."
    if {approver.subject, *approver.actors} & {asker["subject"], *actors_in(asker["actor"])}:
        return "Nobody can approve the escalation of their own call."
    issuer = request.get("approver_issuer", asker["issuer"])
    if (approver.issuer, approver.tenant) != (issuer, asker["tenant"]):
        return "An approver must be of the caller's issuer and tenant."
    if approvers and set(approver.groups).isdisjoint(approvers):
        return f"An approver must be in one of these groups: {', '.join(approvers)}."
    return None


def objection_to_lift(approval: Approval, person: Person) -> str | None:
    """Return why this person can't lift the denial. A caller can't lift somebody else's."""
    if person.signed_in is None or _is_same(person.signed_in, approval.denied_by or {}):
        return None
    request = approval.request
    if request[ESCALATE] and objection_to_grant(request, ESCALATE, person) is None:
        return None
    return (
        "Only the person who denied it, an approver of its escalation, "
        "or whoever holds the workspace can lift it."
    )


def _is_same(caller: Caller, summary: Object) -> bool:
    return all(
        getattr(caller, name) == summary.get(name) for name in ("issuer", "tenant", "subject")
    )
