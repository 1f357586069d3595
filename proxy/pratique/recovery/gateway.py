"""Follows a tool call that failed with a probe or a fallback, and tells the host what came of it.

Each of those is an operation of its own, which passes `Gateway.run` and leaves its own records.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from pathlib import Path

from pratique.core.caller import Caller
from pratique.core.descriptors import Key, Kind
from pratique.core.exchange import Clearance, Host, Operation, Outcome, Result
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.steps import Pinned
from pratique.gate.gateway import Gates, Gateway
from pratique.gate.recorder import Recorder
from pratique.gate.state import Attempt, CallState
from pratique.limits.throttles import Throttles
from pratique.mcp.methods import CALL
from pratique.recovery import fallback, replies
from pratique.recovery.inquiry import Conclusion
from pratique.recovery.plans import Plans, reports_success
from pratique.recovery.probes import Probes
from pratique.store.reservations import Reservation
from pratique.workspace.release import Release

UNKNOWN_WAIT = 30
"""The seconds for which a host waits for a probe. Hosts give up after about 60."""
VERIFY_WAIT = 5
"""The seconds for which a successful result is held back while it is verified."""

log = logging.getLogger(__name__)


class RecoveringGateway(Gateway):
    def __init__(
        self,
        newest: Callable[[Caller | None], Gates],
        recorder: Recorder,
        throttles: Throttles,
        plans: Plans,
        host_folder: Path | None = None,
        running: dict[str, asyncio.Task[Conclusion | None]] | None = None,
    ) -> None:
        super().__init__(newest, recorder, throttles)
        self.probes = Probes(self, newest, plans, host_folder, {} if running is None else running)

    def for_host(
        self, newest: Callable[[Caller | None], Gates], folder: Path
    ) -> "RecoveringGateway":
        plans, running = self.probes.plans, self.probes.running
        return RecoveringGateway(newest, self.recorder, self.throttles, plans, folder, running)

    async def run(self, upstream: str, operation: Operation, host: Host) -> Outcome:
        if operation.method is not CALL.method or operation.follows:
            return await super().run(upstream, operation, host)
        outcome = await self._run_and_probe(upstream, operation, host)
        if fallback.may_go_elsewhere(outcome, fallback.OUTAGES):
            outcome = await self._fall_back(upstream, operation, host) or outcome
        return replies.with_answerer(outcome, upstream)

    def probe_plan(
        self, upstream: str, release: Release, clearance: Clearance, pinned: Pinned
    ) -> Reservation | None:
        return self.probes.hold(upstream, release, clearance, pinned)

    async def _fall_back(self, primary: str, operation: Operation, host: Host) -> Outcome | None:
        """Return the outcome of the first fallback that can take the call, if one can."""
        key = Key(Kind.TOOL, operation.name)
        with self._newest(operation.caller) as gates:
            release, settings = gates.release, gates.release.settings.upstreams.get(primary)
            names = [
                name
                for name in (settings.fallback if settings else ())
                if fallback.why_no_fallback(release, primary, name, key) is None
            ]
            # A host that asked for a task would ask the primary about it.
            if not names or "task" in operation.params or time.time() >= operation.deadline:
                return None
            call = CallState(primary, operation, Attempt(release), operation.trace)
            try:
                decision = await fallback.judged_by_primary(gates.by_name[primary], call)
            except Refusal as refusal:
                log.info("operation %s has no fallback: %s", operation.id, refusal)
                return None
        for name in names:
            outcome = await self._run_and_probe(
                name, fallback.fallback_operation(call, decision), host
            )
            if not fallback.may_go_elsewhere(outcome, fallback.UNUSABLE):
                return replies.from_fallback(outcome, name, primary)
        return None

    async def _run_and_probe(self, upstream: str, operation: Operation, host: Host) -> Outcome:
        settings = self.release(operation.caller).settings.upstreams.get(upstream)
        probe = settings.probes.get(operation.name) if settings else None
        try:
            outcome = await super().run(upstream, operation, host)
        except asyncio.CancelledError:
            if probe:
                self.probes.start(operation.id, operation.client)
            raise
        if isinstance(outcome, Refusal) and outcome.type is RefusalType.OUTCOME_UNKNOWN:
            # A repeat asks about the earlier call, and brings a token with which to ask.
            probed = outcome.details.get("earlier_operation_id", operation.id)
            return replies.of_unknown(outcome, await self._probe(probed, operation, UNKNOWN_WAIT))
        if probe and probe.verify and isinstance(outcome, Result) and reports_success(outcome):
            return replies.verified(
                outcome, await self._probe(operation.id, operation, VERIFY_WAIT)
            )
        return outcome

    async def _probe(self, probed: str, asking: Operation, longest: float) -> Conclusion | None:
        """Start a probe, and wait a while for its conclusion. It runs on after that."""
        if (task := self.probes.start(probed, asking.client)) is None:
            return None
        await asyncio.wait([task], timeout=min(longest, max(asking.deadline - time.time(), 0)))
        if not task.done():
            return replies.STILL_RUNNING
        return None if task.cancelled() or task.exception() else task.result()
