"""A short fault run, in which each kind of fault comes at least once."""

import pytest

from benchmarks.faults import run
from benchmarks.mishaps import FAULTS


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize(("store", "workers"), [("sqlite", 2), ("postgresql", 1)])
async def test_the_promises_hold_while_things_break(store, workers):
    facts, violations = await run(seed=1, operations=3000, faults=28, store=store, workers=workers)

    assert facts["faults"].keys() == {
        name for name, (_, stores) in FAULTS.items() if store in stores
    }
    assert facts["answers of the fallback"] and facts["probes"].get("did-not-happen"), facts
    assert facts["granted calls that ran"] and facts["denials"], facts
    assert facts["answers through relays"], facts
    assert facts["effects"] > 300 and not any(violations.values()), (facts, violations)
