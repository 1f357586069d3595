"""Decides what to do when an upstream answers that a token needs more scope."""

import logging
from dataclasses import replace

from pratique.core.caller import Caller
from pratique.core.exchange import Credential, Target
from pratique.core.refusals import Refusal, RefusalType, ScopeWanted
from pratique.core.text import one_line
from pratique.credentials.credentials import Credentials
from pratique.workspace.access import (
    AuthSettings,
    ClientCredentialsSettings,
    ExchangeSettings,
    IdJagSettings,
    OAuthSettings,
)
from pratique.workspace.settings import UpstreamSettings

_CanStepUp = ExchangeSettings | ClientCredentialsSettings | IdJagSettings | OAuthSettings

log = logging.getLogger(__name__)


async def step_up(
    credentials: Credentials,
    name: str,
    upstream: UpstreamSettings,
    auth: AuthSettings | None,
    caller: Caller,
    target: Target,
    sent: Credential,
    asked: ScopeWanted,
) -> ScopeWanted:
    """Arrange for the scopes that an upstream has asked for, and return what the call needs.

    That is `credential-unavailable` for another try, `login-required` for a new sign-in, or
    `credential-refused` if neither would help.
    """
    settings = upstream.credential
    missing = tuple(scope for scope in asked.scopes if scope not in sent.scopes)
    if not (missing and isinstance(settings, _CanStepUp)):
        credentials.reread_secrets(upstream)
        advice = "Asking again would not help. Check the account's rights at that service."
        return replace(asked, message=f"{asked} {advice}")
    if not all(_may_add(settings, scope) for scope in missing):
        log.warning("%s asks for the scopes: %s", name, one_line(" ".join(missing), 500))
        advice = "A maintainer can add the scopes in the server's log to step_up_scopes."
        return replace(asked, message=f"{asked} {advice}")
    try:
        if not isinstance(settings, OAuthSettings):
            credentials.add_scopes(name, settings, upstream, caller, target, missing)
            # If the provider withholds the scopes, this call learns it, and no later one.
            await credentials.issue(name, upstream, caller, target, auth)
        elif await credentials.oauth.want(name, upstream, caller, missing):
            advice, details = credentials.oauth.how_to_sign_in(name, caller)
            message = f"{name} needs its person to allow more. {advice}"
            return replace(asked, type=RefusalType.LOGIN_REQUIRED, message=message, details=details)
        else:
            credentials.drop_token(name, settings, upstream, caller, target)
    except Refusal as refusal:
        message = f"{asked} {refusal}"
        return replace(asked, type=refusal.type, message=message, details=refusal.details)
    message = f"{name} wanted more scope, and did not act. The next call has it, so try again."
    return replace(asked, type=RefusalType.CREDENTIAL_UNAVAILABLE, message=message)


def _may_add(settings: _CanStepUp, scope: str) -> bool:
    """Return whether a scope that the upstream asks for may be requested.

    Only `oauth` asks a person. For the others, the upstream gets only what is listed.
    """
    return settings.may_add(scope) if settings.type == "oauth" else scope in settings.step_up_scopes
