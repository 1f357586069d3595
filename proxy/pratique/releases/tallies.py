"""Compares a canary with the stable release. Each server counts, and the sum is judged."""

import math
from collections import Counter

from pratique.core.refusals import RefusalType
from pratique.core.strictjson import Object
from pratique.releases.publications import Canary

STABLE, CANDIDATE, SHADOW = "stable", "candidate", "shadow"
NOISE = 5.0
"""A candidate may always be slower by this many milliseconds."""

_FAULTS = {each.slug for each in RefusalType if each.status >= 500}
_STEP = 1.1
"""Latencies are counted in bands, each of which is this much wider than the last."""


class Tally:
    """Counts calls for each arm of a canary run.

    A key names an arm and what is counted, such as `stable calls` or `shadow calendar echo: allow
    to deny`.
    """

    def __init__(self, counts: Counter[str] | None = None) -> None:
        self.counts = counts or Counter()

    def add(self, arm: str, record: Object) -> None:
        self.counts[f"{arm} calls"] += 1
        if (
            record["outcome"] in ("error", "tool-error", "unknown")
            or record.get("refusal") in _FAULTS
        ):
            self.counts[f"{arm} errors"] += 1
        elif record["outcome"] == "refused":
            self.counts[f"{arm} refusals"] += 1
        elif record["outcome"] == "ok":
            band = math.ceil(math.log(max(record["timings"]["total_ms"], 1), _STEP))
            self.counts[f"{arm} band {band}"] += 1

    def arm(self, arm: str) -> Object:
        """Return an arm's `calls`, `refusals` and `errors` in percent, and `p95` in ms."""
        calls, p95 = self.counts[f"{arm} calls"], None
        bands = sorted(
            (int(key.split()[-1]), n)
            for key, n in self.counts.items()
            if key.startswith(f"{arm} band ")
        )
        left = 0.95 * sum(number for _, number in bands)
        for band, number in bands:
            if left > 0:
                left, p95 = left - number, round(_STEP**band, 1)
        shares = {
            name: round(100 * self.counts[f"{arm} {name}"] / (calls or 1), 1)
            for name in ("refusals", "errors")
        }
        return {"calls": calls, **shares, "p95": p95}

    def failure(self, canary: Canary) -> str | None:
        """Describe the first limit that the candidate breaks, if any.

        A candidate that serves every caller is compared with a release that never fails.
        """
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
            return (
                f"the 95th percentile of latency was {candidate['p95']:g} ms, "
                f"against {stable['p95']:g} ms"
            )
        return None

    def to_json(self) -> Object:
        shadow = {
            key.removeprefix(f"{SHADOW} "): n
            for key, n in self.counts.most_common()
            if key.startswith(SHADOW)
        }
        totals = {name: shadow.pop(name, 0) for name in ("compared", "skipped")}
        return {
            STABLE: self.arm(STABLE),
            CANDIDATE: self.arm(CANDIDATE),
            SHADOW: {**totals, "differences": shadow},
        }
