"""Calls, refusals and latency over time."""

import time
from collections import Counter, defaultdict
from datetime import datetime

from sqlalchemy import Connection, Text, func, literal_column, select

from pratique.core.strictjson import Object
from pratique.evidence.records import parse
from pratique.store.statements import timestamp_of
from pratique.store.store import Store
from pratique.store.tables import records

SPANS = {"hour": (60, 60), "day": (1800, 48), "week": (10800, 56)}
"""The seconds in each step, and how many steps."""
SAMPLE = 3000
"""Counts are exact. Latency is of about this many records, evenly spread."""


async def traffic(store: Store, span: str) -> list[Object]:
    """For each step its `time`, `calls`, `refusals`, and `p50` and `p95` in milliseconds."""
    length, steps = SPANS[span]
    start = (time.time() // length - steps + 1) * length
    recent = records.c.kind.in_(("receipt", "refusal")) & (records.c.time >= timestamp_of(start))
    minute, position = literal_column("substr(time, 1, 16)", Text), records.c.position

    def step_of(moment: str) -> int:
        return int((datetime.fromisoformat(moment[:16] + "Z").timestamp() - start) // length)

    def read(connection: Connection) -> list[Object]:
        calls, refusals, latencies = Counter[int](), Counter[int](), defaultdict(list)
        counting = select(minute, records.c.outcome, func.count()).where(recent).group_by(minute, records.c.outcome)
        for moment, outcome, number in connection.execute(counting):
            (refusals if outcome == "refused" else calls)[step_of(moment)] += number
        # An odd stride, so that it does not always land on the same half of intents and receipts.
        some = select(position).where(recent, position % (calls.total() // SAMPLE | 1) == 0).correlate(None)
        for body in connection.scalars(select(records.c.body).where(position.in_(some), records.c.kind == "receipt")):
            record = parse(body)
            if "timings" in record:
                latencies[step_of(record["time"])].append(float(record["timings"]["total_ms"]))
        return [
            {"time": timestamp_of(start + step * length), "calls": calls[step], "refusals": refusals[step]}
            | {f"p{share}": _percentile(latencies[step], share) for share in (50, 95)}
            for step in range(steps)
        ]

    return await store.read(read, searching=True)


def _percentile(values: list[float], share: int) -> float | None:
    return sorted(values)[len(values) * share // 100] if values else None
