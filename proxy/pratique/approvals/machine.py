"""The life of an approval. Every change of one is an event that `apply` accepts or rejects.

    pending ── grant ──► granted ── use ──► used
      ▲  │                  │                 │
    lift └──── deny ──► denied ◄─ deny        └─ give back, if the call was never sent

An approval that has expired accepts no event.
"""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import TypeAlias

from pratique.core.approvals import CONFIRM, Approval, ApprovalState
from pratique.core.errors import UsageError
from pratique.core.strictjson import Object


@dataclass(frozen=True)
class Grant:
    """A person agrees, for some of the rules that hold the call."""

    rules: tuple[str, ...]
    person: Object


@dataclass(frozen=True)
class Deny:
    """A person refuses the call. Consents that were given before no longer count."""

    person: Object


@dataclass(frozen=True)
class Lift:
    """A person withdraws a denial. The call then needs every consent again."""

    person: Object | None = None


@dataclass(frozen=True)
class Use:
    """The call is about to be sent."""

    under_allowance: bool = False
    """An allowance stands in for the confirmation."""


@dataclass(frozen=True)
class GiveBack:
    """The call was not sent after all."""


ApprovalEvent: TypeAlias = Grant | Deny | Lift | Use | GiveBack


class IllegalEvent(UsageError):
    """The approval did not accept an event, so nothing was changed or recorded."""


class Overtaken(IllegalEvent):
    """What a person answered has changed since they saw it, as when they answer in two tabs."""


def require_as_seen(approval: Approval, seen: str | None) -> None:
    if seen not in (None, approval.version):
        raise Overtaken(
            f"Approval {approval.id} has changed since it was shown, and is now {approval.state}."
        )


def apply(
    approval: Approval, event: ApprovalEvent, now: float, seen: str | None = None
) -> Approval:
    """Return the approval after an event, or raise `IllegalEvent`.

    `seen` is the version that the event's author was shown.
    """
    if now >= approval.expires_at:
        raise IllegalEvent(f"Approval {approval.id} has expired.")
    require_as_seen(approval, seen)
    match approval.state, event:
        case ApprovalState.PENDING, Grant(rules, person) if rules and set(rules) <= set(
            approval.missing
        ):
            return _by_consents(
                replace(approval, consents=approval.consents | dict.fromkeys(rules, person))
            )
        case ApprovalState.PENDING | ApprovalState.GRANTED, Deny(person):
            return replace(
                approval,
                state=ApprovalState.DENIED,
                consents={},
                denied_by={**person, "at": datetime.fromtimestamp(now, UTC).isoformat()},
            )
        case ApprovalState.DENIED, Deny():
            return approval
        case ApprovalState.DENIED, Lift():
            return replace(approval, state=ApprovalState.PENDING, denied_by=None)
        case ApprovalState.GRANTED, Use():
            return replace(approval, state=ApprovalState.USED)
        case ApprovalState.PENDING, Use(under_allowance=True) if approval.missing == [CONFIRM]:
            return replace(approval, state=ApprovalState.USED)
        case ApprovalState.USED, GiveBack():
            return _by_consents(approval)
    raise _why_not(approval, event)


def _why_not(approval: Approval, event: ApprovalEvent) -> IllegalEvent:
    if isinstance(event, Lift):
        return IllegalEvent(
            f"Approval {approval.id} is {approval.state}, so there is no denial to lift."
        )
    if approval.state is ApprovalState.DENIED:
        return denial_holds(approval)
    if approval.state is ApprovalState.PENDING:
        return IllegalEvent(f"Approval {approval.id} needs only: {', '.join(approval.missing)}.")
    return IllegalEvent(f"Approval {approval.id} has been {approval.state} already.")


def denial_holds(denied: Approval) -> IllegalEvent:
    return IllegalEvent(
        f"This call has been denied. To lift the denial, run: pratique approvals lift {denied.id}"
    )


def _by_consents(approval: Approval) -> Approval:
    return replace(
        approval, state=ApprovalState.PENDING if approval.missing else ApprovalState.GRANTED
    )
