"""A plan holds what a call's probe needs. It is stored with the intent, so it outlasts a crash."""

import socket
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from pratique.core import strictjson
from pratique.core.digests import value_digest
from pratique.core.exchange import Answer, Result
from pratique.core.refusals import Refusal
from pratique.core.strictjson import Object
from pratique.idempotency import claims
from pratique.net.environment import variables
from pratique.store import records
from pratique.store.payloads import Payloads
from pratique.store.proofs import Proofs
from pratique.store.reservations import Ending, LostRace
from pratique.store.transactions import Transaction
from pratique.workspace.references import REFERENCE
from pratique.workspace.settings import UpstreamSettings

PART = "probe"
"""A plan is this part of its operation's payload, so it is encrypted and erased like the rest."""


@dataclass(frozen=True)
class ProbePlan:
    operation_id: str
    upstream: str
    tool: str
    values: Object
    """The value of each of the probe's placeholders."""
    client: Object
    """The caller, without any token."""
    trace: Object
    site: str
    writer: str
    """The process that runs the probe. If it ends, another takes the plan over."""


def site_of(upstream: UpstreamSettings, host_folder: Path | None) -> str:
    """Return a digest of all that decides which server, account and folder a call reaches.

    A probe that went anywhere else would find nothing, and take that for an absence.
    """
    written = upstream.model_dump_json(include={"url", "command", "cwd", "env", "credential"})
    names = [name for source, name in REFERENCE.findall(written) if source == "env"]
    local = [socket.gethostname(), upstream.cwd or str(host_folder)] if upstream.command else []
    return value_digest([written, [variables().get(name) for name in names], local])


def reports_success(answer: Answer | Refusal | None) -> bool:
    """Return whether a tool says that it has done its work. A task has only begun it."""
    if not isinstance(answer, Result):
        return False
    return not answer.grants and answer.body.get("isError") is not True


@dataclass(frozen=True)
class Plans:
    payloads: Payloads
    proofs: Proofs

    def read(self, operation_id: str, tx: Transaction) -> ProbePlan | None:
        document = self.payloads.read(tx, operation_id, PART)
        return ProbePlan(**strictjson.loads(document)) if document else None

    def write(self, plan: ProbePlan, tx: Transaction) -> None:
        self.payloads.replace(tx, plan.operation_id, PART, strictjson.dumps(plan))

    def remove(self, operation_id: str, tx: Transaction) -> None:
        self.payloads.remove(tx, operation_id, PART)

    async def take_over(self, plan: ProbePlan, writer: str) -> bool:
        """Make a plan this writer's. Return False if another process came first."""
        return await self.payloads.store.write(partial(self._take_over, plan, writer))

    def resolve(self, operation_id: str, happened: bool, lifetime: float, tx: Transaction) -> None:
        """Apply what a person or a probe found out. Raise `LostRace` if the other came first."""
        last = records.last_outcome(operation_id, tx)
        if last is None or last.outcome != "unknown":
            raise LostRace
        claims.resolve(tx, self.proofs, operation_id, happened=happened, lifetime=lifetime)
        self.remove(operation_id, tx)

    def _take_over(self, plan: ProbePlan, writer: str, tx: Transaction) -> bool:
        is_unchanged = self.read(plan.operation_id, tx) == plan
        if is_unchanged:
            self.write(replace(plan, writer=writer), tx)
        return is_unchanged


@dataclass(frozen=True)
class PlanHold:
    """Stores a plan with the intent, and removes it with the receipt unless the probe must run."""

    plans: Plans
    plan: ProbePlan
    verifies: bool

    def place(self, tx: Transaction) -> None:
        self.plans.write(self.plan, tx)

    def settle(self, tx: Transaction, ending: Ending) -> None:
        if not (ending.unknown or (self.verifies and reports_success(ending.answer))):
            self.plans.remove(self.plan.operation_id, tx)
