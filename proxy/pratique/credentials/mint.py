"""Signs short-lived ES256 access tokens (RFC 9068), each for one caller and one upstream."""

import secrets
import time

import jwt

from pratique.core import strictjson
from pratique.core.caller import Caller
from pratique.credentials.token import Token
from pratique.keys.keyring import Keyring
from pratique.workspace.access import MintSettings

ALGORITHM = "ES256"
ACTOR = "pratique"


def mint(
    settings: MintSettings, audience: str, caller: Caller, keyring: Keyring, issuer: str
) -> Token:
    now = time.time()
    expires_at = now + settings.lifetime
    expires_at = int(min(expires_at, caller.expires_at or expires_at))
    claims = {
        "iss": issuer,
        "aud": audience,
        "sub": caller.subject,
        # Two issuers may use one subject for different people (RFC 9493 section 4.1).
        "sub_id": {"format": "iss_sub", "iss": caller.issuer, "sub": caller.subject},
        "tenant": caller.tenant,
        "client_id": caller.client or ACTOR,
        "act": {"sub": ACTOR} if caller.actor is None else {"sub": ACTOR, "act": caller.actor},
        "scope": " ".join(settings.scopes) or None,
        "iat": int(now),
        "exp": expires_at,
        "jti": secrets.token_urlsafe(16),
    }
    payload = strictjson.dumps({name: value for name, value in claims.items() if value is not None})
    header = {"typ": "at+jwt", "kid": keyring.token_key_id}
    return Token(jwt.PyJWS().encode(payload, keyring.token_key, ALGORITHM, header), expires_at)
