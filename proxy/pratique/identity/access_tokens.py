"""The access tokens of the authorization server.

A token is encrypted, and holds only the grounds on which it was issued. Those are verified again
when it is used, so it stops working when they do.
"""

import msgspec

from pratique.store.proofs import Keys

PREFIX = "prqa_"
LIFETIME = 600
"""The seconds that a token lasts, and so the longest that a disabled person keeps access."""


class AccessTokenClaims(msgspec.Struct, frozen=True, omit_defaults=True):
    server: str
    resource: str
    scopes: tuple[str, ...]
    expires_at: int
    grant: str | None = None
    """The id of a person's grant. If there is none, the token is a workload's."""
    client: str | None = None
    """The workload's id in `auth.clients`."""
    assertion: str | None = None
    """The JWT that the workload has from its platform."""
    acts_for: str | None = None
    """The token of the caller for whom the workload acts."""

    def as_token(self, keys: Keys) -> str:
        return PREFIX + keys.seal("access", msgspec.json.encode(self), "")


def read_access(token: str, keys: Keys) -> AccessTokenClaims | None:
    """Return what an authentic token holds. It may have expired."""
    document = keys.unseal("access", token.removeprefix(PREFIX), "")
    return msgspec.json.decode(document, type=AccessTokenClaims) if document else None
