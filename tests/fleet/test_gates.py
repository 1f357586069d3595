"""When a canary has failed."""

import pytest

from pratique.releases.publications import Canary
from pratique.releases.tallies import CANDIDATE, STABLE, Tally

pytestmark = pytest.mark.slow

CANARY = Canary("", 10, "caller", min_calls=50, max_refusals=5, max_errors=2, max_latency=2)


def ok(milliseconds):
    return {"outcome": "ok", "timings": {"total_ms": milliseconds}}


@pytest.mark.parametrize(
    ("odd", "number", "failure"),
    [
        ({"outcome": "refused", "refusal": "denied"}, 5, None),
        ({"outcome": "refused", "refusal": "denied"}, 6, "refusals were 6%, against 0%"),
        ({"outcome": "refused", "refusal": "policy-error"}, 3, "errors were 3%, against 0%"),
        ({"outcome": "tool-error"}, 3, "errors were 3%, against 0%"),
        (ok(1000), 5, None),
        (ok(100), 6, "the 95th percentile of latency was 106.7 ms, against 21.1 ms"),
    ],
)
def test_each_gate(odd, number, failure):
    tally = Tally()
    for index in range(100):
        tally.add(STABLE, ok(20))
        tally.add(CANDIDATE, odd if index < number else ok(20))
        assert index >= 49 or tally.failure(CANARY) is None
    assert tally.failure(CANARY) == failure
