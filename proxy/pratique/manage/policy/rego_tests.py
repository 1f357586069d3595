"""Runs the workspace's Rego tests with OPA."""

from dataclasses import dataclass

from pratique.core.strictjson import Object, loads
from pratique.policy.bundle import broken, bundle_folder, run_opa
from pratique.policy.engine import check_policy, require_opa
from pratique.workspace.release import Policies, Release


@dataclass(frozen=True)
class RegoResults:
    """Holds the results of the Rego tests, and how much of the policy they cover."""

    tests: list[Object]
    """Each test's `name`, `file`, `line`, `error` and `state` (passed, failed or skipped)."""
    coverage: list[Object]
    """Each `file`, its `lines`, how many are `covered`, and the line ranges that are `missed`."""

    def having(self, state: str) -> list[Object]:
        """Return the tests that ended in this state."""
        return [test for test in self.tests if test["state"] == state]

    @property
    def percent(self) -> int:
        return (
            100
            * sum(each["covered"] for each in self.coverage)
            // max(1, sum(each["lines"] for each in self.coverage))
        )


async def run_tests(release: Release, with_tests: Policies) -> RegoResults:
    await check_policy(release.policies)
    opa = await require_opa()
    with bundle_folder(with_tests) as folder:
        _, output = await run_opa(opa, folder, "test", "--format=json", ".", keeps_output=True)
        if not output.lstrip().startswith((b"[", b"null")):
            raise broken(f"the tests can't be run: {output.decode(errors='replace').strip()}")
        tests = [_test(each) for each in loads(output) or ()]
        # OPA reports no coverage once a test fails.
        if not tests or any(each["state"] == "failed" for each in tests):
            return RegoResults(tests, [])
        _, output = await run_opa(
            opa, folder, "test", "--coverage", "--format=json", ".", keeps_output=True
        )
    files = loads(output)["files"]
    return RegoResults(
        tests, [_coverage(file, files.get(file, {})) for file in release.policies.modules]
    )


def _test(result: Object) -> Object:
    state = (
        "failed"
        if result.get("fail") or result.get("error")
        else "skipped"
        if result.get("skip")
        else "passed"
    )
    place = {"file": result["location"]["file"], "line": result["location"]["row"]}
    return {
        "name": result["name"],
        **place,
        "state": state,
        "error": result.get("error", {}).get("message"),
    }


def _coverage(file: str, found: Object) -> Object:
    covered, missed = found.get("covered_lines", 0), found.get("not_covered_lines", 0)
    stretches = sorted(
        {(each["start"]["row"], each["end"]["row"]) for each in found.get("not_covered", ())}
    )
    return {"file": file, "covered": covered, "lines": covered + missed, "missed": stretches}
