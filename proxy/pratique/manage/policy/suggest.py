"""Drafts a policy from recorded traffic, and replays that traffic under it."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from pratique.core import strictjson
from pratique.core.errors import UsageError
from pratique.core.exchange import Decision
from pratique.core.strictjson import Object
from pratique.core.tasks import give_way
from pratique.evidence import queries
from pratique.evidence.queries import Filter
from pratique.manage import report
from pratique.manage.policy.draft import policy_text, tests_text
from pratique.manage.policy.replay import kept_inputs, replay
from pratique.manage.policy.usage import Usage
from pratique.runtime.services import Services
from pratique.workspace.release import Release

FILE = "policies/suggested.rego"


async def suggest(
    services: Services,
    release: Release,
    wanted: Filter,
    progress: Callable[[int, int], None],
    *,
    deny: bool = False,
) -> Object:
    """Return the draft as `policy`, its `tests`, and the `replay` with the draft saved as FILE."""
    usage, rule = Usage(), "deny" if deny else "confirm"
    async for page in queries.pages(services.store, replace(wanted, kind="receipt")):
        for record, document in await kept_inputs(services, page, Counter()):
            # In `observe` mode a call is sent even though policy would stop it.
            is_welcome = Decision(**record["decision"]).verdict != "deny" and not record.get(
                "observed"
            )
            if record["method"] == "tools/call" and is_welcome:
                usage.add(strictjson.loads(document))
        await give_way()
    if not usage.calls:
        raise UsageError("No call of a tool is recorded with its arguments, so there is no draft.")
    text = policy_text(usage, rule)
    # A shell makes an empty file before it runs a command whose output goes there.
    modules = {path: source for path, source in release.policies.modules.items() if source}
    policies = replace(release.policies, modules={**modules, FILE: text})
    replayed = await replay(services, replace(release, policies=policies), wanted, progress)
    tests = tests_text(usage, rule)
    return report(calls=usage.calls.total(), policy=text, tests=tests, replay=replayed)
