"""Verifies a JWT access token: issuer, kind, algorithm, signature, and then its claims."""

import time
from collections.abc import Iterable

import jwt

from pratique.core import strictjson
from pratique.core.cache import Cache
from pratique.core.caller import Caller
from pratique.core.strictjson import Object
from pratique.identity.challenges import invalid_token
from pratique.identity.claims import read_caller
from pratique.identity.keyset import KeySet
from pratique.net.egress import Egress
from pratique.workspace.access import IssuerSettings
from pratique.workspace.references import References

CACHED_TOKENS = 4096
# An issuer signs other things with the same keys, such as logout tokens and grants
# (RFC 8725 section 3.11).
ACCESS_TOKEN_TYPES = ("at+jwt", "jwt", "jose")


class Verifier:
    def __init__(
        self, issuers: Iterable[IssuerSettings], egress: Egress, references: References
    ) -> None:
        self._verified: Cache[tuple[str, str], Caller] = Cache(CACHED_TOKENS)
        self._issuers = {
            each.issuer: (each, KeySet(each, egress, references, self._verified.clear))
            for each in issuers
        }

    async def verify(self, token: str, resource: str) -> Caller:
        if caller := self._verified.get((token, resource)):
            return caller

        header, claims = parse_jwt(token)
        name = claims.get("iss")
        if not isinstance(name, str) or name not in self._issuers:
            raise invalid_token("its issuer is not one of auth.issuers")
        issuer, keys = self._issuers[name]
        if (
            str(header.get("typ", "jwt")).lower().removeprefix("application/")
            not in ACCESS_TOKEN_TYPES
        ):
            raise invalid_token("it is not an access token")
        if header.get("alg") not in issuer.algorithms:
            raise invalid_token(f"it is not signed with one of {', '.join(issuer.algorithms)}")
        if not await keys.signed(token, header):
            raise invalid_token("it is not signed by a key that its issuer publishes")
        caller = read_caller(token, claims, issuer, resource, time.time())

        self._verified.put((token, resource), caller, min(float(claims["exp"]), keys.expires_at))
        return caller

    def keys_of(self, issuer: str) -> KeySet:
        return self._issuers[issuer][1]

    async def close(self) -> None:
        for _, keys in self._issuers.values():
            await keys.close()


def parse_jwt(token: str) -> tuple[Object, Object]:
    """Return the header and the claims, without verifying either."""
    try:
        parts = jwt.PyJWS().decode_complete(token, options={"verify_signature": False})
        claims = strictjson.loads(parts["payload"])
    except (jwt.PyJWTError, ValueError):
        raise invalid_token("it is not a well-formed JWT") from None
    if not isinstance(claims, dict):
        raise invalid_token("it is not a well-formed JWT")
    return parts["header"], claims
