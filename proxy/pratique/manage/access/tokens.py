"""Issues and revokes the built-in issuer's tokens. Each change commits with its evidence record."""

from functools import partial

from pratique.core.errors import UsageError
from pratique.core.strictjson import Object
from pratique.identity import tokens
from pratique.manage.lookup import find_upstream
from pratique.runtime.services import Services
from pratique.store.statements import timestamp_of
from pratique.store.tokens import IssuedToken
from pratique.workspace.load import load_settings

LONGEST = 366 * 86400


async def issue(
    services: Services, claims: Object, lifetime: float, by: str
) -> tuple[str, IssuedToken]:
    """Return a new bearer token, and what is stored about it."""
    settings = load_settings(services.workspace)
    if not (settings.auth and settings.auth.tokens):
        raise UsageError(
            "The proxy does not accept its own tokens. In pratique.yaml, add:\nauth:\n"
            "  tokens: true"
        )
    if not 0 < lifetime <= LONGEST or not claims["sub"]:
        raise UsageError("A token needs a subject, and a lifetime of at most 366d.")
    for name in claims["upstreams"]:
        if name not in settings.toolsets:
            find_upstream(settings, name)
    token, issued = tokens.new_token(claims, lifetime)
    fields = {"act": "issue-token", "by": by, "token": described(issued)}
    await services.ledger.act(fields, partial(services.tokens.place, issued))
    return token, issued


async def revoke(services: Services, word: str, by: str) -> list[IssuedToken]:
    """Revoke the token whose id is `word`, or every token whose subject is `word`."""
    found = [
        each for each in await services.tokens.listed() if word in (each.id, each.claims["sub"])
    ]
    if not found:
        raise UsageError("No token has that id or subject. To see them, run: pratique token list")
    for issued in found:
        fields = {"act": "revoke-token", "by": by, "token": described(issued)}
        await services.ledger.act(fields, partial(services.tokens.revoke, issued))
    return found


def described(issued: IssuedToken) -> Object:
    """Return the token's id, claims and expiry as JSON. The secret is not included."""
    return {"id": issued.id, **issued.claims, "expires_at": timestamp_of(issued.expires_at)}
