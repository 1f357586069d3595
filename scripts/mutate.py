"""Switch off each step of the gate in turn, in a copy of the source, and name a test that then fails."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
STEPS = {
    "limits: rate": ("gate", "await admission.charge()", "pass", "gate/test_overload"),
    "limits: concurrency": ("gate", "await admission.enter(deadline)", "pass", "gate/test_overload"),
    "breaker": ("gate", "parts.health.admit()", "pass", "gate/test_overload"),
    "expiry": ("pins", "self._parts.release.require_unexpired()", "pass", "fleet/test_publishing"),
    "revoked callers": (
        "pins",
        "await self._parts.stores.revocations.require_not_barred(viewer.caller)",
        "pass",
        "fleet/test_publishing",
    ),
    "origin": (
        "pins",
        "if refusal := standing(self._pins, self._origin, revoked):",
        "if refusal := None:",
        "promises/test_only_approved",
    ),
    "pin": (
        "pins",
        "compare(self._pins, survey, revoked,",
        "compare(self._pins, survey, frozenset(),",
        "promises/test_only_approved",
    ),
    "changed forms": (
        "pins",
        'hold=self._parts.upstream.on_change == "hold"',
        "hold=True",
        "promises/test_only_approved",
    ),
    "headers": ("gate", "operation.verify(descriptor)", "pass", "promises/test_checked_is_sent"),
    "schema": ("gate", "check_arguments(descriptor, operation.arguments)", "pass", "promises/test_checked_is_sent"),
    "scopes": (
        "gate",
        "require_scopes(self.parts.upstream.require_scopes,",
        "require_scopes(None,",
        "identity/test_callers",
    ),
    "ownership": ("gate", "await self._holdings.require(operation)", "[]", "promises/test_bound_to_caller"),
    "history": ("authorize", "await self._history.recall(viewer.caller, arguments)", "()", "gate/test_containment"),
    "policy": ("authorize", "        _enforce(decision)", "        pass", "promises/test_no_way_round"),
    "hiding": (
        "gate",
        "await self._policy.without_hidden(method, viewer, offer)",
        "offer",
        "promises/test_no_way_round",
    ),
    "repeats": ("gate", "self._repeats.claim(operation, record, deadline)", "None", "gate/test_repeats"),
    "approval": (
        "gate",
        "await self._approvals.satisfy(operation, decision, host, record)",
        "[]",
        "gate/test_approvals",
    ),
    "budgets": ("gate", "*approval, *budgets]", "*approval]", "gate/test_overload"),
    "credential": ("gate", "await visit.credential(target)", "Credential()", "promises/test_token_stops_here"),
    "intent": (
        "record",
        "if stakes or self.target.effect is not Effect.READ:",
        "if stakes:",
        "promises/test_intent_before_effect",
    ),
    "screen: secrets": (
        "screen",
        "body = self._visit.scrub(body, encoded)",
        "pass",
        "promises/test_token_stops_here",
    ),
    "screen: redaction": (
        "screen",
        "else self._redaction.apply(body)",
        "else body",
        "gate/test_results",
    ),
    "screen: redaction, large": ("screen", "await aside(self._redaction.apply, body)", "body", "gate/test_results"),
    "screen: result schema": ("screen", "check_result(descriptor, result or {})", "pass", "gate/test_results"),
    "screen: questions": ("screen", "await self._clear(operation, records[-1])", "pass", "promises/test_no_way_round"),
    "screen: history": (
        "screen",
        "await self._giving(body, self._origin, vouches=is_own_result)",
        "pass",
        "gate/test_containment",
    ),
    "receipt": ("gate", "await record.answer(answer, digest)", "pass", "promises/test_intent_before_effect"),
}


def failing_test(module, step, without, tests):
    with tempfile.TemporaryDirectory() as folder:
        for part in ("proxy", "policies"):
            shutil.copytree(ROOT / part, Path(folder, part))
        file = Path(folder, f"proxy/pratique/gate/{module}.py")
        assert file.read_text().count(step) == 1, f"{module}.py no longer has: {step}"
        file.write_text(file.read_text().replace(step, without))
        command = [sys.executable, "-m", "pytest", "-xq", "--tb=no", "--timeout=45", f"tests/{tests}.py"]
        done = subprocess.run(
            command, cwd=ROOT, env={**os.environ, "PYTHONPATH": f"{folder}/proxy"}, capture_output=True, text=True
        )
    return next(iter(re.findall(r"FAILED (\S+)", done.stdout)), None)


def main():
    unnoticed = 0
    for name in sys.argv[1:] or STEPS:
        test = failing_test(*STEPS[name])
        unnoticed += test is None
        print(f"{name}: {test or 'NO TEST FAILS'}", flush=True)
    raise SystemExit(unnoticed)


if __name__ == "__main__":
    main()
