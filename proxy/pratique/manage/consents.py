"""Granting and denying the calls that policy holds."""

from dataclasses import dataclass

from sqlalchemy import Connection

from pratique.core.caller import Caller, actors_in
from pratique.core.exchange import new_operation_id
from pratique.core.strictjson import Object
from pratique.core.tasks import closing
from pratique.core.text import one_line
from pratique.effects.approvals import Approval, State
from pratique.effects.stakes import Contended
from pratique.evidence.records import Along
from pratique.identity.authenticator import Authenticator
from pratique.identity.tokens import Tokens
from pratique.manage.mistake import Mistake
from pratique.net.egress import Egress
from pratique.runtime.services import Services
from pratique.runtime.survey import public_url
from pratique.store.statements import timestamp_of
from pratique.workspace.load import load_settings

LONGEST_ALLOWANCE = 7 * 86400


@dataclass(frozen=True)
class Person:
    name: str
    signed_in: Caller | None = None
    """None for whoever holds the workspace. They may confirm, but an escalation needs proof of who agrees."""

    def to_json(self) -> Object:
        return self.signed_in.summary() if self.signed_in else {"subject": self.name, "through": "workspace"}


async def person_with(services: Services, token: str) -> Person:
    settings = load_settings(services.workspace)
    if settings.auth is None:
        raise Mistake("A token can't be verified, because pratique.yaml has no auth.")
    audience = f"{await public_url(services, settings)}/approvals"
    async with (
        closing(Egress(services.http, settings.egress.allow)) as egress,
        closing(Authenticator(settings.auth, egress, services.references, Tokens(services.store))) as authenticator,
    ):
        caller = await authenticator.authenticate(f"Bearer {token}", audience)
    return Person(caller.subject, caller)


async def find_approval(services: Services, approval_id: str) -> Approval:
    approval = await services.approvals.get(one_line(approval_id))
    if approval is None:
        raise Mistake(f"There is no approval {one_line(approval_id)}, or it has expired. Run: pratique approvals list")
    return approval


def grantable(approval: Approval, person: Person, seconds: float | None = None) -> list[str]:
    """The rules that this person's word would satisfy."""
    if approval.state is State.USED or not approval.missing:
        raise Mistake(f"That approval has been {approval.state} already.")
    objections = {rule: _objection(rule, approval.request, person.signed_in) for rule in approval.missing}
    rules = [rule for rule, objection in objections.items() if objection is None]
    if not rules:
        raise Mistake(" ".join(filter(None, objections.values())))
    if seconds is not None and ("confirm" not in rules or not 0 < seconds <= LONGEST_ALLOWANCE):
        raise Mistake("Only a confirmation can be given for a time, and for at most 7d.")
    return rules


async def grant(services: Services, approval: Approval, person: Person, seconds: float | None = None) -> None:
    rules = grantable(approval, person, seconds)

    def consent(connection: Connection) -> None:
        services.approvals.consent(connection, approval.id, rules, person.to_json())
        if seconds:
            services.approvals.allow(connection, approval, person.to_json(), seconds)

    await _act(services, "grant", approval.id, person, {"rules": rules, "allowed_for": seconds}, consent)


async def deny(services: Services, approval_id: str, person: Person) -> None:
    """This also ends the allowance that was given with it."""
    approval_id = one_line(approval_id)
    await _act(services, "deny", approval_id, person, {}, lambda c: services.approvals.deny(c, approval_id))


def approval_json(approval: Approval) -> Object:
    request = {name: value for name, value in approval.request.items() if name != "tool_binding"}
    times = {"created_at": timestamp_of(approval.created_at), "expires_at": timestamp_of(approval.expires_at)}
    state = {"state": approval.state, "needs": approval.missing, "consents": approval.consents}
    return {"id": approval.id, **state, **times, **request}


async def _act(services: Services, act: str, approval_id: str, person: Person, more: Object, along: Along) -> None:
    approval = await services.approvals.get(approval_id)
    request = approval.request if approval else {"operation_id": new_operation_id(), "upstream": None}
    fields = {"act": act, "by": person.name, "person": person.to_json(), "approval_id": approval_id}
    try:
        await services.ledger.append(
            "act",
            request["operation_id"],
            {**fields, "upstream": request["upstream"], **more},
            sync=True,
            along=[along],
        )
    except Contended:
        raise Mistake(f"There is no open approval {approval_id}. It may have been used, or have expired.") from None


def _objection(rule: str, request: Object, person: Caller | None) -> str | None:
    asker = request["caller"]
    if person is None:
        return None if rule == "confirm" else "An escalation needs an approver's token: give it in PRATIQUE_TOKEN."
    is_colleague = (person.issuer, person.tenant) == (asker["issuer"], asker["tenant"])
    if rule == "confirm":
        return None if is_colleague and person.subject == asker["subject"] else "Only the caller can confirm it."
    if {person.subject, *person.actors} & {asker["subject"], *actors_in(asker["actor"])}:
        return "Nobody can approve the escalation of their own call."
    if not is_colleague:
        return "An approver must be of the caller's issuer and tenant."
    if request["approvers"] and set(person.groups).isdisjoint(request["approvers"]):
        return f"An approver must be in one of these groups: {', '.join(request['approvers'])}."
    return None
