"""The scope step: a token that lacks what this call needs gets a challenge, so that its host can ask for more."""

from pratique.core.caller import LOCAL_CALLER, Caller
from pratique.core.exchange import Target
from pratique.core.refusals import Refusal, RefusalType
from pratique.workspace.access import ScopesFor


def require_scopes(required: ScopesFor | None, caller: Caller, target: Target) -> None:
    needed = required.of(target) if required and caller is not LOCAL_CALLER else None
    if needed and not all(_has(caller, scope) for scope in needed):
        scope = " ".join(needed)
        message = f"This needs a token with the scope {scope}. Sign in again and grant it."
        raise Refusal(RefusalType.INSUFFICIENT_SCOPE, message, details={"scope": scope})


def _has(caller: Caller, scope: str) -> bool:
    """Entra is asked for `api://APP/NAME`, and writes only NAME in the token."""
    return scope in caller.scopes or (scope.startswith("api://") and scope.rpartition("/")[2] in caller.scopes)
