"""Issues and verifies the built-in issuer's tokens. The store holds only their digests."""

import hmac
import secrets
import time

from pratique.core.cache import Cache
from pratique.core.caller import BUILT_IN_ISSUER, Caller
from pratique.core.digests import bytes_digest
from pratique.core.strictjson import Object
from pratique.identity.challenges import ASK_FOR_TOKEN, invalid_token
from pratique.store.tokens import IssuedToken, Tokens

PREFIX = "prq_"
REREAD_INTERVAL = 1
"""A revoked token works for at most this many seconds."""


def new_token(claims: Object, lifetime: float) -> tuple[str, IssuedToken]:
    name = secrets.token_hex(6)
    token = f"{PREFIX}{name}_{secrets.token_hex(24)}"
    return token, IssuedToken(name, claims, time.time() + lifetime, bytes_digest(token.encode()))


class TokenVerifier:
    def __init__(self, stored: Tokens) -> None:
        self._stored = stored
        self._known: Cache[str, IssuedToken] = Cache(4096)

    async def verify(self, token: str, upstream: str | None) -> Caller:
        """Return the token's caller. `upstream` is None for a route that reaches all upstreams."""
        name = token.removeprefix(PREFIX)[:12]
        issued = self._known.get(name)
        if issued is None and name.isalnum() and (found := await self._stored.listed(name)):
            issued = found[0]
            self._known.put(name, issued, min(issued.expires_at, time.time() + REREAD_INTERVAL))
        if issued is None or not hmac.compare_digest(issued.digest, bytes_digest(token.encode())):
            raise invalid_token("it is unknown, expired or revoked", ASK_FOR_TOKEN)
        claims = issued.claims
        if claims["upstreams"] and upstream not in claims["upstreams"]:
            raise invalid_token("it was issued for other upstreams", ASK_FOR_TOKEN)
        return Caller(
            issuer=BUILT_IN_ISSUER,
            subject=claims["sub"],
            tenant=claims["tenant"],
            scopes=tuple(claims["scopes"]),
            groups=tuple(claims["groups"]),
            roles=tuple(claims["roles"]),
            claims={**claims, "jti": name},
            expires_at=issued.expires_at,
            token=token,
        )
