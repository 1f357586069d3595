"""What happens to a call that policy holds, given its approvals and any allowance."""

from collections.abc import Sequence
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
    allowance: Allowance | None


def choose(
    request: Object, approvals: Sequence[Approval], allowance: Allowance | None
) -> Blocked | Unasked | Permitted:
    """Decide from the unused approvals of the call, and the allowance that covers its reasons."""
    if denied := denial_among(approvals):
        return Blocked(denied)

    # Under an allowance, only an escalation is left to ask for.
    needed = {**request, CONFIRM: []} if allowance else request
    fitting = [
        each for each in approvals if _terms(each.request) in (_terms(request), _terms(needed))
    ]
    for approval in fitting:
        if approval.state is ApprovalState.GRANTED:
            return Permitted(approval, None if approval.request[CONFIRM] else allowance)
    if allowance and not request[ESCALATE]:
        # A request that is still open is closed, or it could be granted for one more run.
        return Permitted(fitting[0] if fitting else None, allowance)
    return Blocked(fitting[0]) if fitting else Unasked(needed)


def denial_among(approvals: Sequence[Approval]) -> Approval | None:
    """A denial holds for the call, whatever the reasons for which that was held."""
    return next((each for each in approvals if each.state is ApprovalState.DENIED), None)


def _terms(request: Object) -> list[object]:
    """What a consent is bound to, beside the call itself."""
    return [request[name] for name in ("tool_binding", CONFIRM, ESCALATE, "approvers")]
