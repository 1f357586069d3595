"""Checks that a caller's token has the scopes that a call needs."""

from collections.abc import Collection

from pratique.core.caller import Caller
from pratique.core.refusals import Refusal, RefusalType
from pratique.workspace.access import AuthSettings
from pratique.workspace.settings import Settings


def known_scopes(settings: Settings) -> list[str]:
    """Return every scope that the settings ask of a caller, or accept in place of one."""
    auth = settings.auth or AuthSettings()
    required = (each.require_scopes for each in settings.upstreams.values())
    needed = (scope for each in required if each for scope in each.all)
    return list(dict.fromkeys([*auth.scopes, *needed, *auth.implied_scopes]))


def require_scopes(needed: Collection[str], caller: Caller, auth: AuthSettings | None) -> None:
    """Refuse a caller who lacks a scope.

    The refusal becomes a challenge, so that the host can ask for a token with more scopes.
    """
    auth = auth or AuthSettings()
    is_entra = any(each.issuer == caller.issuer and each.profile for each in auth.issuers)
    held = set(caller.scopes)

    def holds(scope: str) -> bool:
        # Entra is asked for `IDENTIFIER/NAME`, and writes only NAME in the token.
        is_shortened = is_entra or scope.startswith("api://")
        return scope in held or (is_shortened and scope.rpartition("/")[2] in held)

    # A chain of implications is no longer than the table.
    for _ in auth.implied_scopes:
        for wider, narrower in auth.implied_scopes.items():
            if holds(wider):
                held.update(narrower)
    if not all(map(holds, needed)):
        scopes = " ".join(needed)
        message = f"This needs a token with the scope {scopes}. Sign in again and grant it."
        raise Refusal(RefusalType.INSUFFICIENT_SCOPE, message, details={"scope": scopes})
