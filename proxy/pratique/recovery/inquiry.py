"""Runs one call's probe until its answer counts, or its tries are used up."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from pratique.core.descriptors import Descriptor, Effect, Key, Kind
from pratique.core.exchange import ClientContext, FollowUp, Operation, SilentHost, Target
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.text import one_line
from pratique.gate.gateway import Gateway
from pratique.mcp.methods import CALL
from pratique.recovery.conditions import ProbeOutcome, Unclear, filled, shows_effect
from pratique.recovery.plans import ProbePlan
from pratique.workspace.probes import ProbeSettings

MARGIN = 0.01
"""A timer may ring a little early, so the second try waits this many seconds more."""


@dataclass(frozen=True)
class Conclusion:
    found: ProbeOutcome
    probes: list[str]
    """The id of each try's operation."""
    reason: str | None = None
    """Why the outcome is still unknown, if it is."""


@dataclass(frozen=True)
class Inquiry:
    """All the tries of one probe."""

    gateway: Gateway
    plan: ProbePlan
    probe: ProbeSettings
    client: ClientContext
    ended_at: float
    """When the call's receipt was written. The settling time counts from then."""
    current_probe: Callable[[], ProbeSettings | None]
    """Returns the probe that the newest release has, if it would go where the call went."""
    _operation_ids: list[str] = field(default_factory=list)

    async def run(self) -> Conclusion:
        if missing := self.probe.placeholders - self.plan.values.keys():
            return Conclusion(ProbeOutcome.UNKNOWN, [], f"the call has no value for {min(missing)}")
        settles_at, pause, reason = self.ended_at + self.probe.settle, 0.0, ""
        for _ in range(self.probe.tries):
            await asyncio.sleep(pause)
            has_settled = time.time() >= settles_at
            try:
                if await self._shows_effect():
                    return Conclusion(ProbeOutcome.HAPPENED, self._operation_ids)
                if has_settled:
                    return Conclusion(ProbeOutcome.DID_NOT_HAPPEN, self._operation_ids)
                reason = "the settling time had not passed"
            except Unclear as unclear:
                reason = str(unclear)
            except Refusal as refusal:
                reason = f"it was refused as {refusal.type.slug}"
                if not refusal.type.retry:
                    break
            pause = self.probe.pause if has_settled else settles_at - time.time() + MARGIN
        return Conclusion(ProbeOutcome.UNKNOWN, self._operation_ids, reason)

    async def _shows_effect(self) -> bool:
        operation = self._operation()
        self._operation_ids.append(operation.id)
        outcome = await self.gateway.run(self.plan.upstream, operation, SilentHost())
        if isinstance(outcome, Refusal):
            raise outcome
        if outcome.grants:
            raise Unclear("it answered with a task")
        return await asyncio.to_thread(shows_effect, self.probe, outcome, self.plan.values)

    def _operation(self) -> Operation:
        name, client = self.probe.tool, self.client
        arguments = filled(self.probe.arguments, self.plan.values)
        declared = {"client_info": client.info, "client_capabilities": client.capabilities}
        return Operation(
            CALL.method,
            client,
            name,
            arguments,
            {"name": name, "arguments": arguments},
            Key(Kind.TOOL, name),
            trace=self.plan.trace,
            metadata={part: value for part, value in declared.items() if value},
            follows=FollowUp("probe", self.plan.upstream, self.plan.operation_id, self._require),
        )

    def _require(self, target: Target, _: Descriptor) -> None:
        if target.effect is not Effect.READ:
            message = f"A probe must be a read, and {one_line(target.name)} is not approved as one."
            raise Refusal(RefusalType.UNAPPROVED, message)
        if self.current_probe() != self.probe:
            message = f"The probe, or the server behind {self.plan.upstream}, has been changed."
            raise Refusal(RefusalType.NOT_FOUND, message)
