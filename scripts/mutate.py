"""Switch off each step of the gate in turn, in a copy of the source, and name a test that fails."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
# Each step has its module, its text, a text that switches it off, and tests that must notice.
OVERLOAD, ATTEMPTS = "gate/test_overload", "gate/test_attempts"
APPROVED, CHECKED = "promises/test_only_approved", "promises/test_checked_is_sent"
NO_WAY_ROUND, INTENT = "promises/test_no_way_round", "promises/test_intent_before_effect"
TOKENS, RESULTS = "promises/test_token_stops_here", "gate/test_results"
PROBES, FALLBACK = "recovery/test_probes", "recovery/test_fallback"
STEPS = {
    "limits: rate": ("gate/gateway", "await admission.charge(operation)", "pass", OVERLOAD),
    "limits: concurrency": (
        "gate/admission",
        "limits = self._limits(caller)",
        "limits = []",
        OVERLOAD,
    ),
    "limits: streams": (
        "gate/admission",
        "slots.enter_context(self._throttles.stream_slot(caller))",
        "pass",
        ATTEMPTS,
    ),
    "limits: waiters": (
        "gate/waiting",
        "(step.until and not has_slot)",
        "False",
        ATTEMPTS,
    ),
    "newest release": ("gate/gate", "if self.admission.is_retired:", "if False:", ATTEMPTS),
    "breaker": ("gate/admission", "self.breaker.admit(child)", "False", OVERLOAD),
    "expiry": ("gate/pins", "self._release.require_unexpired()", "pass", "fleet/test_publishing"),
    "revoked callers": (
        "gate/pins",
        "await self._revocations.require_not_barred(caller)",
        "pass",
        "fleet/test_publishing",
    ),
    "origin": (
        "gate/pins",
        "if refusal := standing(self._pins, self._origin, revoked):",
        "if refusal := None:",
        APPROVED,
    ),
    "pin": (
        "gate/pins",
        "compare(self._pins, survey, revoked,",
        "compare(self._pins, survey, frozenset(),",
        APPROVED,
    ),
    "changed forms": ("gate/pins", 'self._settings.on_change == "hold"', "True", APPROVED),
    "headers": ("gate/pins", "operation.verify(pinned.descriptor)", "pass", CHECKED),
    "schema": (
        "gate/pins",
        "checked_arguments(pinned.descriptor, operation.arguments)",
        "operation.arguments",
        CHECKED,
    ),
    "scopes": ("gate/pins", "required.of(pinned.target) or ()", "()", "identity/test_callers"),
    "ownership": (
        "gate/gate",
        "await self.ownership.require(operation)",
        "[]",
        "promises/test_bound_to_caller",
    ),
    "protected files": (
        "gate/gate",
        "await self.paths.check(operation, pinned.target)",
        "[]",
        "containment/test_protection",
    ),
    "history": (
        "gate/policy",
        "await self._history.recall(client.caller, arguments)",
        "()",
        "gate/test_containment",
    ),
    "secrets in arguments": (
        "gate/policy",
        "*await secret_hazards(searched, self._secrets)",
        "",
        "containment/test_defaults",
    ),
    "policy": ("gate/gate", "enforce(verdict)", "pass", NO_WAY_ROUND),
    "hiding": (
        "gate/gate",
        "await self.policy.without_hidden(method, client, offer)",
        "offer",
        NO_WAY_ROUND,
    ),
    "repeats": (
        "gate/gate",
        "await self.idempotency.check(operation, pinned, call.deadline)",
        "None",
        "gate/test_repeats",
    ),
    "approval": (
        "approvals/check",
        "is_held = verdict.is_enforced and",
        "is_held = False and",
        "approvals/test_approvals",
    ),
    "denial": (
        "approvals/check",
        "await approvals.denied_calls()",
        "{}",
        "approvals/test_denials",
    ),
    "approved metadata": (
        "approvals/check",
        "and operation.as_approved:",
        "and False:",
        "approvals/test_denials",
    ),
    "budgets": ("gate/gate", "approval, *budgets,", "approval,", OVERLOAD),
    "probe's plan": ("gate/gate", "self.probe_plan(clearance, pinned)", "None", PROBES),
    "probe's history": ("containment/provenance", "operation.is_probe", "False", PROBES),
    "probe's tool": ("gate/pins", "and operation.follows:", "and False:", PROBES),
    "settling time": ("recovery/inquiry", "time.time() >= settles_at", "True", PROBES),
    "fallback: sent": ("recovery/fallback", " and outcome.is_repeatable", "", FALLBACK),
    "fallback: holds": ("gate/policy", "and operation.follows.decision:", "and False:", FALLBACK),
    "fallback: keys": ("idempotency/check", "for name in self._rivals", "for name in ()", FALLBACK),
    "budgets: calls": ("limits/budgets", "calls >= budget.calls", "False", "gate/test_task_limits"),
    "host's deadline": (
        "gate/state",
        "min(moment, self.operation.deadline)",
        "moment",
        "gate/test_deadlines",
    ),
    "tool set": (
        "gate/gate",
        "self.toolsets.require(operation, pinned.target, tasks)",
        "pass",
        "mcp/test_toolsets",
    ),
    "tool set: effect": (
        "gate/toolsets",
        "highest(target.effect, operation.highest_effect) is not operation.highest_effect",
        "False",
        "mcp/test_search",
    ),
    "tool set: events": (
        "gate/screen",
        " or not self._screening.toolsets.has_task(self._auth.client, owned)",
        "",
        "mcp/test_toolsets",
    ),
    "search: changed tools": ("gate/known", " if key not in refused}", "}", "mcp/test_search"),
    "credential": ("gate/gate", "await auth.credential(pinned.target)", "Credential()", TOKENS),
    "step-up": (
        "credentials/step_up",
        "if not all(_may_add(settings, scope) for scope in missing):",
        "if False:",
        "credentials/test_grants",
    ),
    "intent": ("gate/recorder", "target.effect is not Effect.READ or ", "", INTENT),
    "intent: external": ("gate/recorder", " or OUTWARD & {*target.labels, *labels}", "", INTENT),
    "screen: secrets": ("gate/screen", "self._auth.scrub(body, encoded)", "body", TOKENS),
    "screen: redaction": ("gate/screen", "lambda: self._redaction.apply(", "lambda: (", RESULTS),
    "screen: redaction, large": (
        "gate/screen",
        "return await one_pass(",
        "return body if size > 1 << 18 else await one_pass(",
        RESULTS,
    ),
    "screen: result schema": (
        "gate/screen",
        "check_result(self._terms.descriptor, result)",
        "pass",
        RESULTS,
    ),
    "screen: questions": ("gate/questions", "enforce(verdict)", "pass", NO_WAY_ROUND),
    "screen: history": (
        "gate/screen",
        "await self._before_giving(body, self._terms, vouches)",
        "pass",
        "gate/test_containment",
    ),
    "receipt": (
        "gate/gateway",
        "await self.recorder.answered(call, step, digest)",
        "pass",
        INTENT,
    ),
}


def failing_test(module, step, without, tests):
    with tempfile.TemporaryDirectory() as folder:
        for part in ("proxy", "policies"):
            shutil.copytree(ROOT / part, Path(folder, part))
        file = Path(folder, f"proxy/pratique/{module}.py")
        assert file.read_text().count(step) == 1, f"{module}.py no longer has: {step}"
        file.write_text(file.read_text().replace(step, without))
        command = [
            sys.executable,
            "-m",
            "pytest",
            "-xq",
            "--tb=no",
            "--timeout=45",
            f"tests/{tests}.py",
        ]
        done = subprocess.run(
            command,
            cwd=ROOT,
            env={**os.environ, "PYTHONPATH": f"{folder}/proxy"},
            capture_output=True,
            text=True,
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
