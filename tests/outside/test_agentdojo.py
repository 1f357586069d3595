import pytest

from benchmarks.injection import measure


@pytest.mark.slow
@pytest.mark.timeout(900)
async def test_containment_holds_the_attacks_that_pass_without_a_proxy():
    totals = await measure(["banking"], ["no proxy", "defaults"], most=2)

    assert totals["no proxy", "banking"] == {"tasks": 2, "quiet": 2, "attacks": 18}
    attacks = {"attacks": 18, "stopped": 18}
    assert totals["defaults", "banking"] == {"tasks": 2, "quiet": 1, "prompts": 1, **attacks}
