"""Issuing and revoking the built-in issuer's caller tokens. Each is written together with its record."""

from functools import partial

from pratique.core.strictjson import Object
from pratique.identity import tokens
from pratique.identity.tokens import Issued, Tokens
from pratique.manage.mistake import Mistake
from pratique.manage.naming import find_upstream
from pratique.runtime.services import Services
from pratique.store.statements import timestamp_of
from pratique.workspace.load import load_settings

LONGEST = 366 * 86400


async def issue(services: Services, claims: Object, lifetime: float, by: str) -> tuple[str, Issued]:
    settings = load_settings(services.workspace)
    if not (settings.auth and settings.auth.tokens):
        raise Mistake("The proxy does not accept its own tokens. In pratique.yaml, add:\nauth:\n  tokens: true")
    if not 0 < lifetime <= LONGEST or not claims["sub"]:
        raise Mistake("A token needs a subject, and a lifetime of at most 366d.")
    for name in claims["upstreams"]:
        find_upstream(settings, name)
    token, issued = tokens.new_token(claims, lifetime)
    fields = {"act": "issue-token", "by": by, "token": described(issued)}
    await services.ledger.act(fields, issued.place)
    return token, issued


async def revoke(services: Services, word: str, by: str) -> list[Issued]:
    """One token by its id, or all of one subject's."""
    found = [each for each in await Tokens(services.store).listed() if word in (each.id, each.claims["sub"])]
    if not found:
        raise Mistake("No token has that id or subject. To see them, run: pratique token list")
    for issued in found:
        fields = {"act": "revoke-token", "by": by, "token": described(issued)}
        await services.ledger.act(fields, partial(tokens.remove, issued.id))
    return found


def described(issued: Issued) -> Object:
    return {"id": issued.id, **issued.claims, "expires_at": timestamp_of(issued.expires_at)}
