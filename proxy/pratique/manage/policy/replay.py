"""Decides recorded operations again with the current policy. It reads one page at a time."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable
from typing import TypeAlias

from pratique.core import strictjson
from pratique.core.batches import MAX_BATCH
from pratique.core.exchange import Decision
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.evidence import queries
from pratique.evidence.queries import Filter, StoredRecord
from pratique.manage import report
from pratique.policy.engine import Engine, local_engine
from pratique.policy.input import with_toolset
from pratique.runtime.services import Services
from pratique.store.records import last_position
from pratique.workspace.release import Release

MAX_GROUPS = 500
EXAMPLES = 3
MAX_REMEMBERED = 1 << 20
"""Decisions are remembered for this many bytes of input."""

Progress: TypeAlias = Callable[[int, int], None]
"""Is told the position that has been reached, and the last one."""


async def replay(
    services: Services,
    release: Release,
    wanted: Filter,
    progress: Progress,
    after: int = 0,
) -> Object:
    """Return a report that counts the decisions, and groups those that would change."""
    until, counts = await services.store.read(last_position), Counter[str]()
    groups: dict[tuple[str, ...], Object] = {}
    decided: dict[bytes, tuple[str, list[str]]] = {}
    async with local_engine(release.policies, release.settings.policy.timeout) as engine:
        async for position, kept in decided_operations(services, wanted, after, counts):
            # Operations that no rule can tell apart are decided once.
            inputs = [engine.needed(strictjson.loads(document)) for _, document in kept]
            if sum(map(len, decided)) > MAX_REMEMBERED:
                decided.clear()
            new = set(inputs).difference(decided)
            answers = await asyncio.gather(*(_decide(engine, each) for each in new))
            decided.update(zip(new, answers, strict=True))
            for (record, _), document in zip(kept, inputs, strict=True):
                _note_change(groups, record, *decided[document])
            progress(position, until)
    return report(
        replayed=counts["replayed"],
        changed=sum(group["count"] for group in groups.values()),
        not_replayed={why: counts[why] for why in ("undecided", "not_kept")},
        groups=sorted(groups.values(), key=lambda group: -group["count"]),
    )


async def decided_operations(
    services: Services, wanted: Filter, after: int, counts: Counter[str]
) -> AsyncIterator[tuple[int, list[tuple[Object, bytes]]]]:
    """Yield records with their inputs, each time with the position that has been reached.

    They come a few at a time, since an input may be large and a server has calls to serve.
    """
    async for page in queries.pages(services.store, wanted, after):
        for start in range(0, len(page), MAX_BATCH):
            some = page[start : start + MAX_BATCH]
            yield some[-1].position, await _kept_inputs(services, some, counts)


async def _kept_inputs(
    services: Services, page: list[StoredRecord], counts: Counter[str]
) -> list[tuple[Object, bytes]]:
    """Return each decided operation with its input.

    The others are counted as `undecided` (policy never decided) or `not_kept` (no input is stored).
    """
    ended = [each.fields for each in page if each.fields.get("kind") in ("receipt", "refusal")]
    decided = [record for record in ended if "decision" in record]
    inputs = await services.payloads.documents([each["operation_id"] for each in decided], "input")
    kept = [
        (each, inputs[each["operation_id"]]) for each in decided if each["operation_id"] in inputs
    ]
    counts.update(
        replayed=len(kept), undecided=len(ended) - len(decided), not_kept=len(decided) - len(kept)
    )
    return kept


async def _decide(engine: Engine, document: bytes) -> tuple[str, list[str]]:
    """Return the outcome under the current policy, and the first few reasons for it."""
    try:
        now = await engine.decide_on(with_toolset(document))
    except Refusal as refusal:
        if refusal.type is not RefusalType.POLICY_ERROR:
            raise
        return "policy-error", [refusal.message]
    return _outcome(now), [*(now.deny or (*now.confirm, *now.escalate))][:5]


def _note_change(
    groups: dict[tuple[str, ...], Object], record: Object, after: str, reasons: list[str]
) -> None:
    """Add the operation to the group of those that change in the same way, if it changes."""
    before = _outcome(Decision(**record["decision"]))
    if before == after:
        return
    key = record["upstream"], record["target"]["name"], before, after
    if key not in groups and len(groups) >= MAX_GROUPS:
        key = "(others)", "", before, after
    about = dict(zip(("upstream", "target", "before", "after"), key, strict=True))
    group = groups.setdefault(key, {**about, "reasons": reasons, "count": 0, "examples": []})
    group["count"] += 1
    group["examples"] = [*group["examples"], record["operation_id"]][-EXAMPLES:]


def _outcome(decision: Decision) -> str:
    """Summarize what a decision means for the caller. The wording of its reasons is left out."""
    if decision.verdict == "deny":
        return "deny"
    by = (
        f" by {', '.join(sorted(decision.approvers))}"
        if decision.escalate and decision.approvers
        else ""
    )
    return (
        decision.verdict
        + by
        + (f", masking {', '.join(sorted(decision.redact))}" if decision.redact else "")
    )
