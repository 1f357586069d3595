"""How a canary fares beside the stable release, counted by each server and judged on their sum."""

import math
import time
from collections import Counter

from sqlalchemy import Connection, delete, insert, select

from pratique.core import strictjson
from pratique.core.refusals import RefusalType
from pratique.core.strictjson import Object
from pratique.releases.publications import Canary
from pratique.store.tables import tallies as table

STABLE, CANDIDATE, SHADOW = "stable", "candidate", "shadow"
NOISE = 5.0
"""Milliseconds by which a candidate may always be slower."""

_FAULTS = {each.slug for each in RefusalType if each.status >= 500}
_STEP = 1.1
"""Latencies are counted in bands, each this much wider than the last."""


class Tally:
    """A key is an arm and what is counted, such as `stable calls` or `shadow calendar echo: allow to deny`."""

    def __init__(self, counts: Counter[str] | None = None) -> None:
        self.counts = counts or Counter()

    def add(self, arm: str, record: Object) -> None:
        self.counts[f"{arm} calls"] += 1
        if record["outcome"] in ("error", "tool-error", "unknown") or record.get("refusal") in _FAULTS:
            self.counts[f"{arm} errors"] += 1
        elif record["outcome"] == "refused":
            self.counts[f"{arm} refusals"] += 1
        elif record["outcome"] == "ok":
            self.counts[f"{arm} band {math.ceil(math.log(max(record['timings']['total_ms'], 1), _STEP))}"] += 1

    def arm(self, arm: str) -> Object:
        """Its `calls`, its `refusals` and `errors` in percent, and its `p95` in milliseconds."""
        calls, p95 = self.counts[f"{arm} calls"], None
        bands = sorted((int(key.split()[-1]), n) for key, n in self.counts.items() if key.startswith(f"{arm} band "))
        left = 0.95 * sum(number for _, number in bands)
        for band, number in bands:
            if left > 0:
                left, p95 = left - number, round(_STEP**band, 1)
        shares = {name: round(100 * self.counts[f"{arm} {name}"] / (calls or 1), 1) for name in ("refusals", "errors")}
        return {"calls": calls, **shares, "p95": p95}

    def failure(self, canary: Canary) -> str | None:
        """The first gate that the candidate fails. With every caller on it, it is compared with a flawless one."""
        stable, candidate = self.arm(STABLE), self.arm(CANDIDATE)
        if candidate["calls"] < canary.min_calls:
            return None
        if stable["calls"] < canary.min_calls:
            if canary.percent < 100:
                return None
            stable = Tally().arm(STABLE)
        for name, most in (("refusals", canary.max_refusals), ("errors", canary.max_errors)):
            if candidate[name] - stable[name] > most:
                return f"{name} were {candidate[name]:g}%, against {stable[name]:g}%"
        if stable["p95"] and (candidate["p95"] or 0) > stable["p95"] * canary.max_latency + NOISE:
            return f"the 95th percentile of latency was {candidate['p95']:g} ms, against {stable['p95']:g} ms"
        return None

    def to_json(self) -> Object:
        shadow = {key.removeprefix(f"{SHADOW} "): n for key, n in self.counts.most_common() if key.startswith(SHADOW)}
        totals = {name: shadow.pop(name, 0) for name in ("compared", "skipped")}
        return {STABLE: self.arm(STABLE), CANDIDATE: self.arm(CANDIDATE), SHADOW: {**totals, "differences": shadow}}


def share(sequence: int, writer: str, counts: dict[str, int], connection: Connection) -> None:
    connection.execute(delete(table).where(table.c.sequence == sequence, table.c.writer == writer))
    row = {"sequence": sequence, "writer": writer, "counts": strictjson.dumps(counts).decode()}
    connection.execute(insert(table), {**row, "expires_at": time.time() + 90 * 86400})


def total(sequence: int, connection: Connection) -> Tally:
    each = connection.scalars(select(table.c.counts).where(table.c.sequence == sequence))
    return Tally(sum((Counter(strictjson.loads(counts.encode())) for counts in each), Counter()))
