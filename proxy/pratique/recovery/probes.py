"""Starts probes, for calls that have just ended and for those that a stopped process left.

A probe runs in a task of its own, so it goes on when its host leaves.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path

from pratique.core.caller import Caller
from pratique.core.descriptors import Effect
from pratique.core.exchange import Clearance, ClientContext
from pratique.core.idempotency import upstream_key
from pratique.core.refusals import Refusal
from pratique.core.steps import Pinned
from pratique.core.strictjson import Object
from pratique.core.tasks import TaskSet, one_round
from pratique.gate.gateway import Gates, Gateway
from pratique.mcp.methods import CALL
from pratique.recovery.conditions import ProbeOutcome, values_for
from pratique.recovery.inquiry import Conclusion, Inquiry
from pratique.recovery.plans import PART, PlanHold, Plans, ProbePlan, site_of
from pratique.store import records
from pratique.store.clients import kept_client, restored_client
from pratique.store.reservations import LostRace
from pratique.store.statements import timestamp_of
from pratique.store.transactions import Transaction
from pratique.store.writers import live_writers
from pratique.workspace.probes import ProbeSettings
from pratique.workspace.release import Release

SWEEP_EVERY = 2
HEAD_START = 5
"""For this many seconds a plan is left to its own call, which still has the caller's token."""
MOST_RUNNING = 1000
MOST_TAKEN_OVER = 32
"""No plan is taken over while this many probes run."""

log = logging.getLogger(__name__)


class Probes:
    def __init__(
        self,
        gateway: Gateway,
        newest: Callable[[Caller | None], Gates],
        plans: Plans,
        host_folder: Path | None,
        running: dict[str, asyncio.Task[Conclusion | None]],
    ) -> None:
        """`running` has the probes of the whole process, by the id of the probed operation."""
        self.plans = plans
        self.running = running
        self._gateway = gateway
        self._newest = newest
        self._host_folder = host_folder
        self._ledger = gateway.recorder.ledger
        self._store = plans.payloads.store
        self._tasks = TaskSet()

    async def close(self) -> None:
        await self._tasks.close()

    def hold(
        self, upstream: str, release: Release, clearance: Clearance, pinned: Pinned
    ) -> PlanHold | None:
        """Return the reservation that stores a call's plan, if its tool has a probe."""
        operation, settings = clearance.operation, release.settings.upstreams[upstream]
        probe = settings.probes.get(operation.name) if operation.method is CALL.method else None
        if probe is None or pinned.target.effect is Effect.READ:
            return None
        plan = ProbePlan(
            operation.id,
            upstream,
            operation.name,
            values_for(probe, operation.arguments, upstream_key(clearance)),
            kept_client(operation.client),
            dict(operation.trace),
            site_of(settings, self._host_folder),
            self._ledger.writer_id,
        )
        return PlanHold(self.plans, plan, probe.verify)

    def start(
        self, operation_id: str, client: ClientContext
    ) -> asyncio.Task[Conclusion | None] | None:
        """Start the probe of one of this client's operations, unless it is running already."""
        if operation_id not in self.running and len(self.running) < MOST_RUNNING:
            task = self.running[operation_id] = self._tasks.start(self._run(operation_id, client))
            task.add_done_callback(lambda _: self.running.pop(operation_id))
        return self.running.get(operation_id)

    def begin_sweeping(self) -> None:
        self._tasks.start(self._sweep_forever())

    async def _run(self, operation_id: str, client: ClientContext) -> Conclusion | None:
        """Return None if there is nothing to probe, or if the conclusion could not be recorded."""
        with suppress(Refusal, LostRace):
            plan = await self._store.read(partial(self.plans.read, operation_id))
            receipt = await self._store.read(partial(records.last_outcome, operation_id))
            if not (plan and receipt and receipt.outcome in ("unknown", "ok")):
                return None
            current = partial(self._probe_for, plan, client.caller)
            if (probe := current()) is None:
                return None
            ended_at = datetime.fromisoformat(receipt.time).timestamp()
            conclusion = await Inquiry(self._gateway, plan, probe, client, ended_at, current).run()
            await self._record(plan, conclusion, reported_success=receipt.outcome == "ok")
            return conclusion
        return None

    async def _record(
        self, plan: ProbePlan, conclusion: Conclusion, *, reported_success: bool
    ) -> None:
        """Only an unknown outcome is resolved. A reported success stands, whatever is found."""
        found, hooks = conclusion.found, []
        fields: Object = {
            "act": "verify" if reported_success else "probe",
            "by": "pratique",
            "upstream": plan.upstream,
            "target": {"kind": "tool", "name": plan.tool},
            "found": found,
            "probes": conclusion.probes,
        }
        if conclusion.reason:
            fields["reason"] = f"The probe could not tell, because {conclusion.reason}."
        if reported_success:
            hooks = [partial(self.plans.remove, plan.operation_id)]
        elif found is not ProbeOutcome.UNKNOWN:
            fields["outcome"] = found
            happened = found is ProbeOutcome.HAPPENED
            keys = self._gateway.release().settings.idempotency.keys
            hooks = [partial(self.plans.resolve, plan.operation_id, happened, keys)]
        if reported_success and found is ProbeOutcome.DID_NOT_HAPPEN:
            fields["reason"] = "The call reported success, but the probe found no effect."
            log.warning("%s Run: pratique log show %s", fields["reason"], plan.operation_id)
        await self._ledger.append("act", plan.operation_id, fields, sync=True, hooks=hooks)

    def _probe_for(self, plan: ProbePlan, caller: Caller) -> ProbeSettings | None:
        """Return a plan's probe, if it would go where the call went."""
        gates = self._newest(caller)
        if plan.upstream not in gates.by_name:
            return None
        settings = gates.release.settings.upstreams[plan.upstream]
        is_same_site = plan.site == site_of(settings, self._host_folder)
        return settings.probes.get(plan.tool) if is_same_site else None

    async def _sweep_forever(self) -> None:
        while True:
            if any(each.probes for each in self._gateway.release().settings.upstreams.values()):
                with one_round():
                    await self._sweep()
            await asyncio.sleep(SWEEP_EVERY)

    async def _sweep(self) -> None:
        """Probe the unknown outcomes that nobody has probed, as their callers without a token."""
        waiting = await self._store.read(self._unprobed, searching=True)
        if not waiting:
            return
        own = self._ledger.writer_id
        others = {each.id for each in await live_writers(self._store, self.plans.proofs)} - {own}
        for plan in waiting:
            client = restored_client(plan.client)
            if (
                len(self.running) < MOST_TAKEN_OVER
                and plan.operation_id not in self.running
                and plan.writer not in others
                and self._probe_for(plan, client.caller)
                and await self.plans.take_over(plan, own)
            ):
                self.start(plan.operation_id, client)

    def _unprobed(self, tx: Transaction) -> list[ProbePlan]:
        recent, own = timestamp_of(time.time() - HEAD_START), self._ledger.writer_id
        found = (
            (row, self.plans.read(str(row.operation_id), tx)) for row in records.unprobed(tx, PART)
        )
        return [plan for row, plan in found if plan and (plan.writer != own or row.time < recent)]
