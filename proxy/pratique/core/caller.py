"""The verified identity behind a request."""

from dataclasses import dataclass, field
from functools import cached_property

from pratique.core.digests import value_digest
from pratique.core.strictjson import Object


@dataclass(frozen=True)
class Caller:
    issuer: str
    subject: str
    tenant: str | None = None
    client: str | None = None
    actor: Object | None = None
    """The token's `act` claim (RFC 8693 section 4.1), in which earlier actors are nested."""
    scopes: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    roles: tuple[str, ...] = ()
    claims: Object = field(default_factory=dict)
    expires_at: float | None = None
    token: str | None = field(default=None, repr=False)
    """The host's token. It goes to the token exchange, and nowhere else."""

    @cached_property
    def key(self) -> str:
        """What everything held for this caller is bound to."""
        return value_digest([self.issuer, self.tenant, self.subject])

    @property
    def actors(self) -> list[str]:
        return actors_in(self.actor)

    def summary(self) -> Object:
        """The caller as evidence names them."""
        return {
            "issuer": self.issuer,
            "subject": self.subject,
            "tenant": self.tenant,
            "client": self.client,
            "actor": self.actor,
        }


def actors_in(actor: Object | None) -> list[str]:
    """The subject of each actor in the chain, the latest first."""
    chain = []
    while isinstance(actor, dict):
        chain.append(str(actor.get("sub", "")))
        actor = actor.get("act")
    return chain


BUILT_IN_ISSUER = "pratique"
"""Of the callers who have a token from `pratique token issue`."""

LOCAL_CALLER = Caller(issuer="pratique:local", subject="local")
"""The one caller of local mode."""
