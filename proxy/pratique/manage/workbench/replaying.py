"""Recorded operations, decided again by the policy as it is now. It holds a page at a time."""

import asyncio
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from pratique.core.batches import MAX_BATCH
from pratique.core.exchange import Decision
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.evidence import queries
from pratique.evidence.queries import Filter, Record
from pratique.policy.engine import Engine, local_engine
from pratique.runtime.services import Services
from pratique.workspace.release import Release

MAX_GROUPS = 500
EXAMPLES = 3


@dataclass
class Replayed:
    replayed: int = 0
    changed: int = 0
    not_replayed: Counter[str] = field(default_factory=Counter)
    """`undecided`: policy never decided it. `not_kept`: its input was erased, or never kept."""
    groups: dict[tuple[str, ...], Object] = field(default_factory=dict)

    def add(self, record: Object, now: Decision | Refusal) -> None:
        before = _outcome(Decision(**record["decision"]))
        after = "policy-error" if isinstance(now, Refusal) else _outcome(now)
        self.replayed += 1
        if before == after:
            return
        self.changed += 1
        key = record["upstream"], record["target"]["name"], before, after
        if key not in self.groups and len(self.groups) >= MAX_GROUPS:
            key = "(others)", "", before, after
        reasons = [now.message] if isinstance(now, Refusal) else [*(now.deny or (*now.confirm, *now.escalate))][:5]
        about = dict(zip(("upstream", "target", "before", "after"), key, strict=True))
        group = self.groups.setdefault(key, {**about, "reasons": reasons, "count": 0, "examples": []})
        group["count"] += 1
        group["examples"] = [*group["examples"], record["operation_id"]][-EXAMPLES:]

    def to_json(self) -> Object:
        missing = {why: self.not_replayed[why] for why in ("undecided", "not_kept")}
        groups = sorted(self.groups.values(), key=lambda group: -group["count"])
        return {"replayed": self.replayed, "changed": self.changed, "not_replayed": missing, "groups": groups}


async def replay(
    services: Services, release: Release, wanted: Filter, progress: Callable[[int, int], None]
) -> Replayed:
    result, until = Replayed(), await queries.last_position(services.store)
    async with local_engine(release.policies, release.settings.policy.timeout) as engine:
        async for page in queries.pages(services.store, wanted):
            await _replay_page(services, engine, page, result)
            progress(page[-1].position, until)
    return result


async def _replay_page(services: Services, engine: Engine, page: list[Record], result: Replayed) -> None:
    ended = [record.fields for record in page if record.fields.get("kind") in ("receipt", "refusal")]
    decided = [record for record in ended if "decision" in record]
    inputs = await services.payloads.documents([record["operation_id"] for record in decided], "input")
    kept = [record for record in decided if record["operation_id"] in inputs]
    result.not_replayed.update(undecided=len(ended) - len(decided), not_kept=len(decided) - len(kept))
    for start in range(0, len(kept), MAX_BATCH):
        some = kept[start : start + MAX_BATCH]
        decisions = await asyncio.gather(*(_decide(engine, inputs[record["operation_id"]]) for record in some))
        for record, now in zip(some, decisions, strict=True):
            result.add(record, now)


async def _decide(engine: Engine, document: bytes) -> Decision | Refusal:
    try:
        return await engine.decide_on(document)
    except Refusal as refusal:
        if refusal.type is not RefusalType.POLICY_ERROR:
            raise
        return refusal


def _outcome(decision: Decision) -> str:
    """What makes a difference to the caller. A reworded reason makes none."""
    if decision.verdict == "deny":
        return "deny"
    by = f" by {', '.join(sorted(decision.approvers))}" if decision.escalate and decision.approvers else ""
    return decision.verdict + by + (f", masking {', '.join(sorted(decision.redact))}" if decision.redact else "")
