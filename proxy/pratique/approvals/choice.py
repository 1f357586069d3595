"""What happens to a call that policy holds, given its approvals and allowances."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pratique.core.approvals import CONFIRM, ESCALATE, Allowance, Approval, ApprovalState
from pratique.core.strictjson import Object


@dataclass(frozen=True)
class Blocked:
    """The call may not run. Its approval is denied or pending."""

    approval: Approval


@dataclass(frozen=True)
class Unasked:
    """The call may not run, and nobody has been asked about it yet."""

    request: Object


@dataclass(frozen=True)
class Permitted:
    """The call may run. It uses up the approval, if it has one."""

    approval: Approval | None
    allowances: Mapping[str, Allowance]
    """The allowance for each reason that nobody confirmed for this very call."""


def choose(
    request: Object, approvals: Sequence[Approval], allowances: Mapping[str, Allowance]
) -> Blocked | Unasked | Permitted:
    """Decide from the unused approvals of the call, and the allowances of some of its reasons."""
    if denied := denial_among(approvals):
        return Blocked(denied)

    # People are asked only about what no allowance covers.
    unallowed = [reason for reason in request[CONFIRM] if reason not in allowances]
    fitting = [
        each
        for each in approvals
        if _terms(each.request) == _terms(request)
        and set(unallowed) <= set(each.request[CONFIRM]) <= set(request[CONFIRM])
    ]
    for approval in fitting:
        if approval.state is ApprovalState.GRANTED:
            unconfirmed = allowances.keys() - approval.request[CONFIRM]
            return Permitted(approval, {reason: allowances[reason] for reason in unconfirmed})
    if allowances and not unallowed and not request[ESCALATE]:
        # A request that is still open is closed, or it could be granted for one more run.
        return Permitted(fitting[0] if fitting else None, allowances)
    return Blocked(fitting[0]) if fitting else Unasked({**request, CONFIRM: unallowed})


def denial_among(approvals: Sequence[Approval]) -> Approval | None:
    """Return the first of a call's approvals that was denied.

    A denial holds for the call, whatever the reasons for which that was held.
    """
    return next((each for each in approvals if each.state is ApprovalState.DENIED), None)


def _terms(request: Object) -> list[object]:
    """What a consent is bound to, beside the call itself and the reasons to confirm it."""
    return [request[name] for name in ("tool_binding", ESCALATE, "approvers")]
