"""The values that the gate's checks return. A check that refuses raises a `Refusal` instead."""

from collections.abc import Awaitable, Callable, Sequence
from decimal import Decimal
from enum import Enum

from msgspec import Struct

from pratique.core.descriptors import Descriptor
from pratique.core.exchange import Decision, Offer, Operation, Result, Target, UpstreamError
from pratique.core.refusals import Refusal
from pratique.core.strictjson import Object
from pratique.core.text import one_line


class Pinned(Struct, frozen=True):
    """What an operation acts on, once that is known to be approved and still offered."""

    offer: Offer
    descriptor: Descriptor | None
    target: Target
    price: Decimal
    most_attempts: int
    """How often the request may be sent. It is 1 unless a maintainer marked a read repeatable."""


class Verdict(Struct, frozen=True):
    """What policy said about an operation, and what it was asked."""

    decision: Decision
    policy_input: bytes
    provenance: Sequence[Object]
    is_enforced: bool
    """It is false in `observe` mode, where the decision is only recorded."""

    @property
    def observed(self) -> str | None:
        """Return what would have been done with the operation, had everything been enforced."""
        if self.decision.verdict == "allow":
            return "confirm" if self.decision.observed else None
        return None if self.is_enforced else self.decision.verdict


class Replay(Struct, frozen=True):
    """The stored answer of an earlier operation with the same idempotency key."""

    answer: Result | UpstreamError
    operation_id: str


class WaitKind(Enum):
    APPROVAL = "approval"
    SIGN_IN = "sign-in"
    PREDECESSOR = "predecessor"
    """An earlier call with the same idempotency key is still running."""
    RETRY = "retry"
    """There is nothing to wait for, but what was checked has changed."""


class Wait(Struct, frozen=True):
    """The operation can't go on yet. After the wait it passes the whole gate again."""

    kind: WaitKind
    otherwise: Refusal
    """The refusal for an operation that has waited for this kind of thing too often."""
    until: Callable[[], Awaitable[None]] | None = None
    """Returns when it is worth trying again, or raises a refusal."""
    if_skipped: Callable[[], None] | None = None
    """Called in place of `until` when the operation is not allowed to wait."""
    replacement: Operation | None = None
    """The form in which the operation is tried again, if that is another."""


def reasons_in_words(reasons: Sequence[str]) -> str:
    """Join a policy's reasons into part of a sentence, for a refusal."""
    return "; ".join(one_line(reason, 500).rstrip(".") for reason in reasons[:10])
