"""Grants and denies the calls that policy holds, lifts denials and ends allowances.

Where a function takes `seen`, that is the version of the approval that the person was shown. The
answer is refused if the approval has changed since.
"""

from collections.abc import Callable

from pratique.approvals.allowances import allowances_json
from pratique.approvals.authority import Person, objection_to_grant, objection_to_lift
from pratique.approvals.machine import Deny, Grant, Lift, denial_holds, require_as_seen
from pratique.core.approvals import ALWAYS, CONFIRM, Approval, ApprovalState, Period
from pratique.core.cache import until_seen_everywhere
from pratique.core.errors import UsageError
from pratique.core.strictjson import Object
from pratique.core.tasks import closing
from pratique.core.text import one_line
from pratique.identity.authenticator import Authenticator
from pratique.net.egress import Egress
from pratique.runtime.services import Services
from pratique.runtime.survey import public_url
from pratique.store.statements import timestamp_of
from pratique.workspace.load import load_settings

LONGEST_ALLOWANCE = 7 * 86400


async def person_with(services: Services, token: str) -> Person:
    """Verify an approver's bearer token, and return the person whom it identifies."""
    settings = load_settings(services.workspace)
    if settings.auth is None:
        raise UsageError("A token can't be verified, because pratique.yaml has no auth.")
    audience = f"{await public_url(services, settings)}/approvals"
    async with (
        closing(Egress(services.http, settings.egress.allow)) as egress,
        closing(
            Authenticator(settings.auth, egress, services.references, services.tokens)
        ) as authenticator,
    ):
        caller = await authenticator.authenticate(f"Bearer {token}", audience)
    services.people.note(caller, settings.retention.names)
    return Person(caller.subject, caller)


async def find_approval(services: Services, approval_id: str) -> Approval:
    approval = await services.approvals.get(one_line(approval_id))
    if approval is None:
        raise no_such_approval(approval_id)
    return approval


def no_such_approval(approval_id: str) -> UsageError:
    return UsageError(
        f"There is no approval {one_line(approval_id)}, or it has expired. "
        "Run: pratique approvals list"
    )


def grantable(approval: Approval, person: Person, period: Period | None = None) -> list[str]:
    """Return the rules that this person's consent would satisfy."""
    if approval.state is ApprovalState.DENIED:
        raise denial_holds(approval)
    if approval.state is not ApprovalState.PENDING:
        raise UsageError(f"That approval has been {approval.state} already.")
    objections = {
        rule: objection_to_grant(approval.request, rule, person) for rule in approval.missing
    }
    rules = [rule for rule, objection in objections.items() if objection is None]
    if not rules:
        raise UsageError(" ".join(filter(None, objections.values())))
    if period is not None and CONFIRM not in rules:
        raise UsageError("Only a confirmation can be given for a time, or always.")
    if period is not None and period != ALWAYS and not 0 < period <= LONGEST_ALLOWANCE:
        raise UsageError("A confirmation can be given for at most 7d, or else always.")
    return rules


async def grant(
    services: Services,
    approval_id: str,
    person: Person,
    period: Period | None = None,
    *,
    seen: str | None = None,
) -> Object:
    """Agree to a call. With `period`, also allow the caller's later calls of the same tool.

    Return the rules that it still `needs`, and the `allowances` that cover its reasons then. An
    earlier allowance stays if it lasts as long.
    """
    approval = await find_approval(services, approval_id)
    require_as_seen(approval, seen)
    event = Grant(tuple(grantable(approval, person, period)), person.to_json())
    await services.approvals.grant(
        approval, event, period, _act_of(person), seen or approval.version
    )
    covering = await services.approvals.allowances_covering(approval)
    return {
        "granted": approval.id,
        "needs": [rule for rule in approval.missing if rule not in event.rules],
        "allowances": allowances_json(covering.values()),
    }


async def end_allowance(services: Services, approval_id: str, person: Person) -> Object:
    """End an allowance and return it. Calls that it covered ask again, and none is denied."""
    return await services.approvals.end_allowance(one_line(approval_id), _act_of(person))


async def deny(
    services: Services, approval_id: str, person: Person, *, seen: str | None = None
) -> bool:
    """Refuse a call and end its allowance. Return False if only the allowance was left to end."""
    was_open = await services.approvals.deny(
        one_line(approval_id), Deny(person.to_json()), _act_of(person), seen
    )
    await until_seen_everywhere()
    return was_open


async def lift(
    services: Services, approval_id: str, person: Person, *, seen: str | None = None
) -> None:
    """Withdraw a denial. The call is pending again, and is not granted by this."""
    approval = await find_approval(services, approval_id)
    if approval.state is ApprovalState.DENIED and (
        objection := objection_to_lift(approval, person)
    ):
        raise UsageError(objection)
    await services.approvals.lift(
        approval, Lift(person.to_json()), _act_of(person), seen or approval.version
    )
    await until_seen_everywhere()


async def overview(
    services: Services, is_shown: Callable[[Object], bool] = lambda _: True
) -> Object:
    """Return the `approvals` that wait or are granted, `denials`, `allowances` and `people`."""
    approvals = services.approvals
    waiting = await approvals.listed(ApprovalState.PENDING, ApprovalState.GRANTED)
    found = {
        "approvals": [approval_json(each) for each in waiting],
        "denials": [approval_json(each) for each in await approvals.listed(ApprovalState.DENIED)],
        "allowances": allowances_json(await approvals.allowances()),
    }
    shown = {name: list(filter(is_shown, entries)) for name, entries in found.items()}
    names = await services.people.named_in(each for entries in shown.values() for each in entries)
    return {**shown, "people": names.people}


async def details(services: Services, approval_id: str) -> Object:
    """Return one `approval`, and its `people`."""
    entry = approval_json(await find_approval(services, approval_id))
    return {"approval": entry, "people": (await services.people.named_in([entry])).people}


async def entry_with(services: Services, approval_id: str) -> Object | None:
    """Return an approval as JSON, or else the allowance that has outlasted it."""
    if approval := await services.approvals.get(one_line(approval_id)):
        return approval_json(approval)
    allowances = allowances_json(await services.approvals.allowances())
    return next((each for each in allowances if each["id"] == approval_id), None)


def approval_json(approval: Approval) -> Object:
    request = {name: value for name, value in approval.request.items() if name != "tool_binding"}
    return {
        "id": approval.id,
        "state": approval.state,
        "version": approval.version,
        "needs": approval.missing,
        "consents": approval.consents,
        "denied_by": approval.denied_by,
        "created_at": timestamp_of(approval.created_at),
        "expires_at": timestamp_of(approval.expires_at),
        "metadata": {},
        **request,
    }


def _act_of(person: Person) -> Object:
    return {"by": person.name, "person": person.to_json()}
