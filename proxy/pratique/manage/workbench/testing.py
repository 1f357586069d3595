"""The workspace's Rego tests, run by OPA."""

from dataclasses import dataclass

from pratique.core.strictjson import Object, loads
from pratique.policy.bundle import broken, bundle_folder, run_opa
from pratique.policy.engine import check_policy, require_opa
from pratique.workspace.release import Policies, Release


@dataclass(frozen=True)
class Tested:
    tests: list[Object]
    """Each `name`, `file`, `line`, `state` (`passed`, `failed`, `skipped`) and `error`."""
    coverage: list[Object]
    """Each `file`, `covered` and `lines`, and the first and last line of each stretch that is `missed`."""

    @property
    def percent(self) -> int:
        return (
            100 * sum(each["covered"] for each in self.coverage) // max(1, sum(each["lines"] for each in self.coverage))
        )


async def run_tests(release: Release, with_tests: Policies) -> Tested:
    await check_policy(release.policies)
    opa = await require_opa()
    with bundle_folder(with_tests) as folder:
        _, output = await run_opa(opa, folder, "test", "--format=json", ".", keeps_output=True)
        if not output.lstrip().startswith((b"[", b"null")):
            raise broken(f"the tests can't be run: {output.decode(errors='replace').strip()}")
        tests = [_test(each) for each in loads(output) or ()]
        # OPA reports no coverage once a test fails.
        if not tests or any(each["state"] == "failed" for each in tests):
            return Tested(tests, [])
        _, output = await run_opa(opa, folder, "test", "--coverage", "--format=json", ".", keeps_output=True)
    files = loads(output)["files"]
    return Tested(tests, [_coverage(file, files.get(file, {})) for file in release.policies.modules])


def _test(result: Object) -> Object:
    state = "failed" if result.get("fail") or result.get("error") else "skipped" if result.get("skip") else "passed"
    place = {"file": result["location"]["file"], "line": result["location"]["row"]}
    return {"name": result["name"], **place, "state": state, "error": result.get("error", {}).get("message")}


def _coverage(file: str, found: Object) -> Object:
    covered, missed = found.get("covered_lines", 0), found.get("not_covered_lines", 0)
    stretches = sorted({(each["start"]["row"], each["end"]["row"]) for each in found.get("not_covered", ())})
    return {"file": file, "covered": covered, "lines": covered + missed, "missed": stretches}
