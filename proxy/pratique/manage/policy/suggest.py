"""Drafts a policy from recorded traffic, and replays that traffic under it."""

import asyncio
from collections import Counter
from dataclasses import replace

from pratique.core import strictjson
from pratique.core.errors import UsageError
from pratique.core.strictjson import Object
from pratique.evidence.queries import Filter
from pratique.manage import report
from pratique.manage.policy.draft import policy_text, tests_text
from pratique.manage.policy.replay import Progress, decided_operations, replay
from pratique.manage.policy.usage import Usage
from pratique.runtime.services import Services
from pratique.workspace.release import Release

FILE = "policies/suggested.rego"


async def suggest(
    services: Services,
    release: Release,
    wanted: Filter,
    progress: Progress = lambda reached, last: None,
    *,
    deny: bool = False,
    after: int = 0,
) -> Object:
    """Return the draft as `policy`, its `tests`, and the `replay` with the draft saved as FILE."""
    usage, rule = Usage(), "deny" if deny else "confirm"
    # What pratique or the upstream itself turned down has another outcome.
    succeeded = replace(wanted, kind="receipt", outcome="ok")
    async for _, kept in decided_operations(services, succeeded, after, Counter()):
        for record, document in kept:
            # An `observed` call was sent even though policy would have stopped it.
            if record["method"] == "tools/call" and not record.get("observed"):
                usage.add(strictjson.loads(document))
                await asyncio.sleep(0)  # In a server, calls go on meanwhile.
    if not usage.calls:
        raise UsageError(
            "No successful call of a tool is recorded with its arguments, so there is no draft."
        )
    text = policy_text(usage, rule)
    # A shell makes an empty file before it runs a command whose output goes there.
    modules = {path: source for path, source in release.policies.modules.items() if source}
    policies = replace(release.policies, modules={**modules, FILE: text})
    replayed = await replay(services, replace(release, policies=policies), wanted, progress, after)
    tests = tests_text(usage, rule)
    return report(calls=usage.calls.total(), policy=text, tests=tests, replay=replayed)
