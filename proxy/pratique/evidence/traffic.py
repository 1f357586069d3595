"""Counts calls and refusals, and measures latency, for each step of a span of time."""

import time
from collections import Counter, defaultdict
from datetime import datetime

from pratique.core.strictjson import Object
from pratique.evidence.records import parse
from pratique.store import records
from pratique.store.statements import timestamp_of
from pratique.store.store import Store
from pratique.store.transactions import Transaction

SPANS = {"hour": (60, 60), "day": (1800, 48), "week": (10800, 56)}
"""For each span, this gives the seconds in one step and the number of steps."""
SAMPLE = 3000
"""Counts are exact. Latency is taken from about this many records, evenly spread."""


async def traffic(store: Store, span: str) -> list[Object]:
    """Return each step's `time`, `calls` and `refusals`, and `p50` and `p95` in milliseconds."""
    length, steps = SPANS[span]
    start = (time.time() // length - steps + 1) * length

    def step_of(moment: str) -> int:
        return int((datetime.fromisoformat(moment[:16] + "Z").timestamp() - start) // length)

    def read(tx: Transaction) -> list[Object]:
        calls, refusals, latencies = Counter[int](), Counter[int](), defaultdict(list)
        for minute, outcome, count in records.outcomes_by_minute(tx, timestamp_of(start)):
            (refusals if outcome == "refused" else calls)[step_of(minute)] += count
        # Intents and receipts often alternate, so an even stride could meet only intents.
        stride = calls.total() // SAMPLE | 1
        for record in map(parse, records.sample_receipts(tx, timestamp_of(start), stride)):
            if "timings" in record:
                latencies[step_of(record["time"])].append(float(record["timings"]["total_ms"]))
        return [
            {
                "time": timestamp_of(start + step * length),
                "calls": calls[step],
                "refusals": refusals[step],
                "p50": _percentile(latencies[step], 50),
                "p95": _percentile(latencies[step], 95),
            }
            for step in range(steps)
        ]

    return await store.read(read, searching=True)


def _percentile(values: list[float], share: int) -> float | None:
    return sorted(values)[len(values) * share // 100] if values else None
