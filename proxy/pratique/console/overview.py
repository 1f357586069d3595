"""The endpoints that say how this server and its fleet are doing."""

from typing import Literal

from pratique.console.passes import Role
from pratique.console.request import ApiRequest, Fields
from pratique.core.strictjson import Object
from pratique.evidence.traffic import traffic
from pratique.manage.diagnose.status import status, status_json
from pratique.manage.releases.published import release_status
from pratique.runtime.differences import differences
from pratique.store.statements import timestamp_of


class TimeSpan(Fields):
    span: Literal["hour", "day", "week"] = "hour"


async def overview(request: ApiRequest) -> Object:
    """Returns what `status --json` does, for the release that serves. It adds `traffic` over
    `span`, and by upstream the `health`, a host's `last_failure` and the latest `discovery`.
    """
    span, runtime, gates = request.read(TimeSpan).span, request.runtime, request.runtime.gates()
    await runtime.discoveries.start_due(gates, gates.by_name)
    latest = {name: runtime.discoveries.latest(gates.release, name) for name in gates.by_name}
    health = {name: runtime.gateway.recorder.health[name] for name in gates.by_name}
    answer = {
        "health": {name: each.state for name, each in health.items()},
        "last_failure": {name: each.last_failure for name, each in health.items()},
        "discovery": {name: discovery_json(request, name) for name in gates.by_name},
        "unpublished": request.unpublished(),
        "span": span,
        "traffic": await traffic(request.services.store, span),
    }
    surveys = {name: each.surveys for name, each in latest.items() if each}
    found = await status(request.services, gates.release, request.problems(), surveys)
    return {**status_json(found), **answer}


def discovery_json(request: ApiRequest, name: str) -> Object:
    """Describe the latest discovery. Only a maintainer reads what the process printed."""
    discoveries = request.runtime.discoveries
    latest = discoveries.latest(request.release, name)
    failure = latest.outage.message if latest and latest.outage else None
    if failure and request.access.role < Role.MAINTAINER:
        failure = failure.partition("\n")[0]
    return {
        "running": discoveries.is_running(name),
        "time": latest and timestamp_of(latest.ended_at),
        "failure": failure,
    }


async def releases(request: ApiRequest) -> Object:
    """Returns what `release status --json` does, the `changes` that a canary brings, and this
    server's `problems`.
    """
    problems, follower = request.problems(), request.runtime.follower
    trusted = follower.settings.releases.trusted_keys if follower else ()
    stable, *candidate = (gates.release for gates in request.runtime.deployment.every)
    return {
        **await release_status(request.services, trusted),
        "changes": [line for each in candidate for line in differences(stable, each)],
        "problems": problems,
        "follows_releases": bool(follower),
    }
