"""Approvals of single calls, and allowances of later ones. `approvals/` has their rules."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Final, Literal, TypeAlias

from pratique.core.digests import value_digest
from pratique.core.strictjson import Object

CONFIRM, ESCALATE = RULES = ("confirm", "escalate")
"""The policy rules that hold a call until a person agrees."""

ALWAYS: Final = "always"
Period: TypeAlias = float | Literal["always"]
"""How long an allowance is given for: a number of seconds, or until somebody ends it."""


class ApprovalState(StrEnum):
    PENDING = "pending"
    GRANTED = "granted"
    DENIED = "denied"
    USED = "used"


@dataclass(frozen=True)
class Approval:
    """A request that people agree to one call, and what they have answered so far."""

    id: str
    call: str
    """The digest of the caller, the upstream, the method, the target's name and the arguments."""
    owner: str
    """The key of the caller."""
    created_at: float
    expires_at: float
    request: Object
    """Exactly what would run, for whom, and why it was held. The approver is shown this."""
    state: ApprovalState = ApprovalState.PENDING
    consents: Object = field(default_factory=dict)
    """The person who agreed, for each rule that has been satisfied."""
    denied_by: Object | None = None
    """The person who denied it, and the time `at` which they did."""

    @property
    def missing(self) -> list[str]:
        """The rules that still need somebody's consent."""
        return [rule for rule in RULES if self.request[rule] and rule not in self.consents]

    @property
    def version(self) -> str:
        """A name for the present state. A person's answer names the version that they saw."""
        return value_digest([self.id, self.state, self.consents, self.denied_by])[-16:]


@dataclass(frozen=True)
class Allowance:
    """A person's confirmation of one caller's later calls of one tool, for one reason.

    A grant gives one for each reason that was shown. People see those as a single allowance.
    """

    key: str
    """The `allowance_key` of what it covers. No two allowances have the same."""
    approval_id: str
    """The approval with which it was given. The allowance may outlast that."""
    expires_at: float
    about: Object
    """Its `caller`, `upstream`, `target` and `reason`, whom it was given `by`, and `created_at`.

    The first release stored neither `reason` nor `created_at`.
    """

    @property
    def digest(self) -> str:
        """A name for this very allowance, which one that is given again later does not share."""
        return value_digest([self.key, self.approval_id, self.expires_at, self.about])


def allowance_key(request: Object, reason: str) -> str:
    """Return the digest of a caller, their client, a tool's form, its price and one reason."""
    return value_digest([request["tool_binding"], reason])


def call_digest(owner: str, upstream: str, method: str, name: str, arguments_digest: str) -> str:
    """Return the digest that every repeat of a call has in common."""
    return value_digest([owner, upstream, method, name, arguments_digest])
