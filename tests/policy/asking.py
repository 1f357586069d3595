"""Releases and questions for the policy tests."""

from pratique.core.caller import Caller
from pratique.core.descriptors import Effect
from pratique.core.exchange import Target
from pratique.policy.input import PolicyInput
from pratique.workspace.release import Policies, Release
from pratique.workspace.settings import Settings

CALLER = Caller(
    "https://idp.example.com",
    "user-1",
    groups=("engineering",),
    claims={"pin": "claim-s3"},
    token="tok-s3",
)
INQUIRY = PolicyInput("mcp", "2026-07-28", "tools/call", CALLER, "git", None, ())


def tool(name, effect=Effect.READ):
    return Target("tool", name, effect)


def policies(rules, data=None, **modules):
    sources = {"policies/main.rego": "package pratique\n" + rules}
    sources |= {f"policies/{name}.rego": source for name, source in modules.items()}
    return Policies(sources, data or {})


def release(given, **policy):
    return Release(
        given.digest, Settings.model_validate({"version": 1, "policy": policy}), given, {}, {}
    )
