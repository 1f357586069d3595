"""Reports the state of a workspace, without starting any upstream or changing anything."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial

from pratique.core.approvals import Approval, ApprovalState
from pratique.core.descriptors import Kind, Survey
from pratique.core.strictjson import Object
from pratique.evidence.backlog import Backlog, backlogs
from pratique.evidence.queries import StoredRecord, unknown_outcomes
from pratique.manage import report
from pratique.manage.diagnose.capabilities import pairings
from pratique.manage.diagnose.servers import RunningServer, live_servers
from pratique.manage.releases.published import enforced
from pratique.manage.review.naming import mentions
from pratique.manage.review.reviews import Review, stored_review
from pratique.manage.setup.hosts.unguarded import Unguarded, unguarded_servers
from pratique.mcp.upstream.confinement import isolation
from pratique.runtime.services import Services
from pratique.store.statements import timestamp_of
from pratique.workspace.problems import BrokenWorkspace
from pratique.workspace.release import Release

MOST_UNKNOWN = 10
WARN_AHEAD = 14 * 86400


@dataclass(frozen=True)
class Status:
    """Holds the results of `pratique status`."""

    release: Release | None
    """The release that is enforced, or None while the files are broken."""
    problems: Sequence[str]
    servers: Sequence[RunningServer]
    reviews: Sequence[Review]
    unknown: Sequence[StoredRecord]
    """The newest calls that may or may not have had their effect."""
    pending: Sequence[Approval]
    is_paused: bool
    warnings: Sequence[str] = ()
    isolation: Mapping[str, str | None] = field(default_factory=dict)
    """What keeps each upstream's process from the workspace."""
    unguarded: Sequence[Unguarded] = ()
    sinks: Sequence[Backlog] = ()

    @property
    def needs_attention(self) -> bool:
        expires = self.release and _expiry_warnings(self.release)
        stuck = any(server.problem for server in self.servers)
        stuck |= any(sink.is_behind for sink in self.sinks)
        waits = self.pending or any(review.waiting for review in self.reviews)
        return bool(self.problems or self.unknown or expires or stuck or waits or self.is_paused)


async def status(
    services: Services,
    serving: Release | None = None,
    problems: Sequence[str] = (),
    surveys: Mapping[str, Sequence[Survey]] | None = None,
) -> Status:
    """Collect the status from the store and the files.

    A server gives the release that it serves, its `problems` and its latest `surveys`.
    """
    servers = await live_servers(services)
    unknown = await unknown_outcomes(services.store, MOST_UNKNOWN)
    pending = await services.approvals.listed(ApprovalState.PENDING)
    is_paused = await services.revocations.is_paused()
    try:
        release = serving or await enforced(services)
    except BrokenWorkspace as broken:
        return Status(
            None,
            [str(problem) for problem in broken.problems],
            servers,
            [],
            unknown,
            pending,
            is_paused,
        )
    stored = [
        await stored_review(services, release, name, (surveys or {}).get(name, ()))
        for name in release.settings.upstreams
    ]
    barred = [f"The caller {each} is revoked." for each in await services.revocations.barred()]
    warnings = [*_expiry_warnings(release), *barred]
    isolated = {
        name: isolation(upstream, services.workspace.root)
        for name, upstream in release.settings.upstreams.items()
    }
    unguarded = unguarded_servers(services.workspace, release.settings)
    sinks = await services.store.read(partial(backlogs, services.proofs, release.settings.sinks))
    return Status(
        release,
        problems,
        servers,
        stored,
        unknown,
        pending,
        is_paused,
        warnings,
        isolated,
        unguarded,
        sinks,
    )


def _expiry_warnings(release: Release) -> list[str]:
    if release.expires_at - time.time() > WARN_AHEAD:
        return []
    tense = "expires" if release.expires_at > time.time() else "expired"
    return [
        f"The release {tense} at {timestamp_of(release.expires_at)[:19]}Z, "
        "and then refuses calls. Publish another."
    ]


def status_json(status: Status) -> Object:
    return report(
        ok=not status.needs_attention,
        release=status.release and status.release.digest,
        mode=status.release and status.release.settings.mode,
        problems=status.problems,
        warnings=status.warnings,
        servers=[asdict(server) for server in status.servers],
        upstreams=[
            {**_upstream_json(review, status.release), "process": status.isolation[review.upstream]}
            for review in status.reviews
            if status.release
        ],
        pending_approvals=len(status.pending),
        unguarded=[asdict(each) for each in status.unguarded],
        sinks=[{**asdict(sink), "behind": sink.is_behind} for sink in status.sinks],
        paused=status.is_paused,
        unknown_outcomes=[record.to_json() for record in status.unknown],
    )


def _upstream_json(review: Review, release: Release) -> Object:
    upstream = release.settings.upstreams[review.upstream]
    durations = {
        name: getattr(upstream, name) for name in ("startup", "deadline", "recheck", "idle")
    }
    in_force = review.in_force
    return {
        "name": review.upstream,
        "origin": review.origin.body,
        "origin_approved": review.is_bound,
        "pins": {
            kind.value: sum(key.kind is kind for key in in_force)
            for kind in Kind
            if kind is not Kind.RESOURCE
        },
        "withheld": mentions(
            in_force[key].descriptor for key in review.withheld if key in in_force
        ),
        # A duration of `never` is infinity, which is written to JSON as null.
        "seconds": durations,
        "capabilities": pairings(release, review.upstream),
        "waiting": mentions(entry.descriptor for entry in review.waiting),
    }
