"""Says which token a call needs: whose it is, whom it is for, and which scopes it has."""

from typing import NamedTuple, TypeAlias

from pratique.core.caller import Caller
from pratique.core.exchange import Target
from pratique.credentials.token import Scopes
from pratique.workspace.access import (
    ApiKeySettings,
    ClientCredentialsSettings,
    ExchangeSettings,
    IdJagSettings,
    MintSettings,
    OAuthSettings,
    SignedIn,
)
from pratique.workspace.settings import UpstreamSettings

SURVEYOR = Caller(issuer="pratique:survey", subject="pratique:survey")
"""The caller that a token names when the proxy acts on its own behalf."""

Issued: TypeAlias = ExchangeSettings | MintSettings | ClientCredentialsSettings | SignedIn
"""The credentials that are tokens, which is all but `static`."""


class TokenKey(NamedTuple):
    """Two calls share a token only if all of this is equal."""

    settings: Issued
    name: str | None
    url: str | None
    owner: str
    host_token: str | None
    """This is part of the key, because one subject's tokens differ in rights."""
    scopes: Scopes


def token_key(
    name: str, settings: Issued, upstream: UpstreamSettings, caller: Caller, target: Target | None
) -> TokenKey:
    scopes: Scopes = ()
    if not isinstance(settings, OAuthSettings | ApiKeySettings):
        narrowed = settings.scopes_for.of(target) if target and settings.scopes_for else None
        scopes = settings.scopes if narrowed is None else narrowed
    owner, its = holder(settings, caller), name if isinstance(settings, SignedIn) else None
    return TokenKey(settings, its, upstream.url, owner.key, owner.token, scopes)


def holder(settings: Issued, caller: Caller) -> Caller:
    """Return whose token it is. The proxy's own is shared, and outlasts any caller's."""
    return SURVEYOR if settings.type == "client_credentials" else caller


def audience(upstream: UpstreamSettings) -> str | None:
    """Return the audience of the upstream's tokens.

    References to secrets stay unexpanded, because policy and the evidence see this value. Only a
    token that names the caller has one here, so an audience means that callers are told apart.
    """
    if isinstance(upstream.credential, ExchangeSettings | MintSettings):
        return upstream.credential.audience or upstream.url
    return upstream.url if isinstance(upstream.credential, OAuthSettings | IdJagSettings) else None
