"""How a workspace stands. This starts nothing and changes nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

from pratique.effects.approvals import State
from pratique.evidence.queries import Record, unknown_outcomes
from pratique.manage.releases.standing import enforced, expiry_warning
from pratique.manage.review import Review, reviews
from pratique.manage.servers import Server, live_servers
from pratique.runtime.services import Services
from pratique.workspace.problems import BrokenWorkspace
from pratique.workspace.release import Release

MOST_UNKNOWN = 10


@dataclass(frozen=True)
class Status:
    release: Release | None
    """None while the files are broken."""
    problems: Sequence[str]
    servers: Sequence[Server]
    reviews: Sequence[Review]
    unknown: Sequence[Record]
    """The newest calls that may or may not have had their effect."""
    pending: int
    """How many calls wait for approval."""
    barred: Sequence[str] = ()

    @property
    def warnings(self) -> list[str]:
        expiry = self.release and expiry_warning(self.release)
        return [*([expiry] if expiry else []), *(f"The caller {each} is revoked." for each in self.barred)]

    @property
    def needs_attention(self) -> bool:
        stuck = any(server.problem for server in self.servers)
        return (
            bool(self.problems or self.unknown or self.pending or (self.release and expiry_warning(self.release)))
            or stuck
            or any(review.waiting for review in self.reviews)
        )


async def status(services: Services) -> Status:
    servers = await live_servers(services)
    unknown = await unknown_outcomes(services.store, MOST_UNKNOWN)
    pending = len(await services.approvals.listed(State.PENDING))
    try:
        release = await enforced(services)
    except BrokenWorkspace as broken:
        return Status(None, [str(problem) for problem in broken.problems], servers, [], unknown, pending)
    stored = await reviews(services, release, release.settings.upstreams, survey=False)
    return Status(release, [], servers, stored, unknown, pending, await services.revocations.barred())
