"""Describes the verified identity behind a request."""

from dataclasses import dataclass, field
from functools import cached_property

from pratique.core.digests import value_digest
from pratique.core.strictjson import Object

ADDRESS_CLAIMS = ("email", "preferred_username", "upn", "unique_name")
"""Issuers put a person's e-mail address into these claims."""


@dataclass(frozen=True)
class Caller:
    issuer: str
    subject: str
    tenant: str | None = None
    client: str | None = None
    actor: Object | None = None
    """This is the token's `act` claim (RFC 8693 section 4.1), which nests earlier actors."""
    scopes: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    roles: tuple[str, ...] = ()
    claims: Object = field(default_factory=dict)
    expires_at: float | None = None
    token: str | None = field(default=None, repr=False)
    """This is the host's token. It is sent nowhere, unless it is also the `subject_token`."""
    is_token_ours: bool = False
    """Whether the proxy's authorization server issued `token`, so that no provider knows it."""
    provider_token: str | None = field(default=None, repr=False)
    """If the token is ours, this is the provider's token on whose strength it was issued."""
    id_token: str | None = field(default=None, repr=False)
    """If the token is ours, this is the person's ID token from the provider, until it expires."""

    @property
    def subject_token(self) -> str | None:
        """Return the token that stands for this caller in a token exchange at the provider."""
        return self.provider_token if self.is_token_ours else self.token

    @cached_property
    def key(self) -> str:
        """Return the digest to which everything that is stored for this caller is bound."""
        return value_digest([self.issuer, self.tenant, self.subject])

    @cached_property
    def actors(self) -> list[str]:
        return actors_in(self.actor)

    @cached_property
    def other_names(self) -> frozenset[str]:
        """Return the actors and the e-mail addresses in the token, as they are compared."""
        claimed = (self.subject, *map(self.claims.get, ADDRESS_CLAIMS))
        addresses = (each for each in claimed if isinstance(each, str) and "@" in each)
        return frozenset(map(compared, (*self.actors, *addresses)))

    def summary(self) -> Object:
        """Return the caller as a record names it."""
        return {
            "issuer": self.issuer,
            "subject": self.subject,
            "tenant": self.tenant,
            "client": self.client,
            "actor": self.actor,
        }


def actors_in(actor: Object | None) -> list[str]:
    """Return the subject of each actor in the chain, the latest first."""
    chain = []
    while isinstance(actor, dict):
        chain.append(str(actor.get("sub", "")))
        actor = actor.get("act")
    return chain


def compared(name: str) -> str:
    """Return a name as it is compared. Case matters in a subject, but not in an address."""
    return name.lower() if "@" in name else name


BUILT_IN_ISSUER = "pratique"
"""This is the issuer of the callers who have a token from `pratique token issue`."""

CLIENT_ISSUER = "pratique:client"
"""This is the issuer of the callers who are listed in `auth.clients`."""

LOCAL_CALLER = Caller(issuer="pratique:local", subject="local")
"""This is the only caller in local mode."""
