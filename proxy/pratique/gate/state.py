"""All that changes while an operation runs. Its records are made from this and nothing else."""

import asyncio
import math
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from msgspec import Struct, field

from pratique.approvals.service import ApprovalUse
from pratique.core.descriptors import REPEATABLE, Effect
from pratique.core.exchange import Answer, Clearance, Operation, Target
from pratique.core.refusals import Refusal
from pratique.core.steps import Pinned, Replay, Verdict, Wait, WaitKind
from pratique.core.strictjson import Object
from pratique.core.tracing import Trace
from pratique.store.reservations import Reservation
from pratique.workspace.release import Release

if TYPE_CHECKING:
    from pratique.telemetry.traces import OperationSpan


class Attempt(Struct):
    """What one pass through the gate has found. Each pass begins with an empty one."""

    release: Release
    pinned: Pinned | None = None
    verdict: Verdict | None = None
    approval: ApprovalUse | None = None
    step: Clearance | Replay | Wait | None = None
    """What the checks concluded."""
    waived: Refusal | None = None
    """The first refusal for a schema that `observe` mode has set aside."""

    def refuse_unless_observing(self, refusal: Refusal) -> None:
        if self.release.settings.mode != "observe":
            raise refusal
        # A copy has no traceback, which would keep the call's messages in memory.
        self.waived = self.waived or replace(refusal)


class Delivery(Struct):
    """How far the request has got on its way to the upstream and back."""

    has_intent: bool = False
    is_reserving: bool = False
    """Whether the intent has reservations. It may still be on its way to the store."""
    reserved: Sequence[Reservation] = ()
    """The reservations that were committed with the intent."""
    attempts: int = 0
    """How often the request may have reached the upstream."""
    retries: list[Object] = []
    has_spoken: bool = False
    """Whether the upstream has sent the host an event or a question."""
    is_answered: bool = False
    size: int = 0
    """The bytes of the answer. Other calls get turns while a large one is handled."""
    so_far: Answer | None = None
    """A screened answer that stands if the operation is broken off after it."""


class CallState(Struct):
    """One operation, from its arrival to its last record."""

    upstream: str
    operation: Operation
    attempt: Attempt
    trace: Trace
    """The host's trace context, or that of `span` if there is one."""
    span: "OperationSpan | None" = None
    deadline: float = math.inf
    """In seconds since the epoch."""
    delivery: Delivery = field(default_factory=Delivery)
    waits: list[WaitKind] = []
    began: float = field(default_factory=time.perf_counter)
    decided: float = 0
    cleared: float = 0
    """When policy had answered, and when the intent was written. Both use the clock of `began`."""

    @property
    def target(self) -> Target:
        if self.attempt.pinned:
            return self.attempt.pinned.target
        method = self.operation.method
        return Target(method.target, self.operation.name, method.effect)

    @property
    def is_in_doubt(self) -> bool:
        """Whether a request with an effect may have been sent, and has had no answer."""
        is_unanswered = self.delivery.attempts > 0 and not self.delivery.is_answered
        return is_unanswered and self.target.effect is not Effect.READ

    @property
    def has_acted(self) -> bool:
        """Whether the upstream has answered a request with an effect, which is not a stream."""
        has_effect = self.target.effect is not Effect.READ and not self.operation.method.lasting
        return self.delivery.is_answered and has_effect

    @property
    def has_host_deadline(self) -> bool:
        """Whether the deadline is the one that the host asked for."""
        return self.deadline == self.operation.deadline != math.inf

    def set_deadline(self, moment: float) -> None:
        """Give the operation until a moment, or until its host's deadline if that is earlier."""
        self.deadline = min(moment, self.operation.deadline)

    @property
    def is_repeatable(self) -> bool:
        """Whether it was never sent, or is a `repeatable` read that has given no output.

        One that ended while it waited for a person or another call is not.
        """
        target, delivery = self.target, self.delivery
        is_harmless = target.effect is Effect.READ and REPEATABLE in target.labels
        if isinstance(self.attempt.step, Wait):
            return False
        return not delivery.attempts or (is_harmless and not delivery.has_spoken)

    def timeout(self) -> asyncio.Timeout:
        """Return a timeout that ends at the deadline."""
        return asyncio.timeout(None if math.isinf(self.deadline) else self.deadline - time.time())
