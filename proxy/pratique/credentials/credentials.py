"""Issues each upstream's credential, and caches tokens for as long as they may be used."""

import math
import time
from typing import TYPE_CHECKING, TypeAlias

from pratique.core.cache import Cache
from pratique.core.caller import BUILT_IN_ISSUER, LOCAL_CALLER, Caller
from pratique.core.exchange import Credential, Target
from pratique.core.tasks import SingleFlight
from pratique.credentials import static
from pratique.credentials.held import UpstreamTokens
from pratique.credentials.token import Token, refused, unavailable
from pratique.net.http import HttpClient
from pratique.workspace.access import (
    CredentialSettings,
    ExchangeSettings,
    MintSettings,
    OAuthSettings,
)
from pratique.workspace.context import provider_route
from pratique.workspace.references import REFERENCE, MissingSecret, References
from pratique.workspace.settings import UpstreamSettings

if TYPE_CHECKING:
    from pratique.credentials.oauth import OAuth
    from pratique.keys.keyring import Keyring

CACHED_TOKENS = 4096
CACHED_UPSTREAMS = 1024
REREAD_INTERVAL = 5
"""A secret that has changed in its file is used within this many seconds."""
LOGOUT_DELAY = 1
"""A token is used for at most this many seconds after `pratique logout`."""
RENEWAL_MARGIN = 30
"""A token is replaced this many seconds before it expires, or halfway through a short life, so that
it is still valid when it arrives.
"""

SURVEYOR = Caller(issuer="pratique:survey", subject="pratique:survey")
"""The caller that a minted token names when the proxy runs discovery on its own behalf."""

PerCaller: TypeAlias = ExchangeSettings | MintSettings
Scopes: TypeAlias = tuple[str, ...]
TokenKey: TypeAlias = tuple[
    PerCaller | OAuthSettings, str | None, str | None, str, str | None, Scopes
]


def audience(upstream: UpstreamSettings) -> str | None:
    """Return the audience of the upstream's tokens.

    References to secrets stay unexpanded, because policy and the evidence see this value.
    """
    if isinstance(upstream.credential, PerCaller):
        return upstream.credential.audience or upstream.url
    return upstream.url if isinstance(upstream.credential, OAuthSettings) else None


class Credentials:
    """Issues the credentials of all upstreams. One instance serves many releases."""

    def __init__(
        self,
        references: References,
        http: HttpClient,
        keyring: "Keyring",
        public_url: str,
        oauth: "OAuth",
    ) -> None:
        self.oauth = oauth
        self._references = references
        self._http = http
        self.keyring = keyring
        self._public_url = public_url
        self.issued = UpstreamTokens()
        self._static: Cache[int, tuple[UpstreamSettings, Credential]] = Cache(CACHED_UPSTREAMS)
        self._tokens: Cache[TokenKey, Token] = Cache(CACHED_TOKENS)
        self._requests: SingleFlight[TokenKey, Token] = SingleFlight()

    async def issue(
        self, name: str, upstream: UpstreamSettings, caller: Caller, target: Target | None = None
    ) -> Credential:
        """Return the credential for a caller, or refuse with `credential-…` or `login-required`.

        With a `target`, the token has only the scopes that are configured for that target.
        """
        settings = upstream.credential
        part = self._static_part(name, upstream)
        if settings is None or settings.type == "static":
            return part

        key = _token_key(name, settings, upstream, caller, target)
        token = self._tokens.get(key)
        if token is None:
            token = await self._requests.run(key, lambda: self._renew(name, upstream, caller, key))
        headers = {**part.headers, "authorization": f"Bearer {token.value}"}
        return Credential(
            headers, part.env, (token.value, *part.secrets), audience(upstream), token.expires_at
        )

    async def for_survey(self, name: str, upstream: UpstreamSettings) -> Credential:
        """Return the credential for discovery that no caller has asked for."""
        if upstream.survey_credential is not None:
            return self._expand(name, upstream, upstream.survey_credential)
        if isinstance(upstream.credential, ExchangeSettings):
            raise refused(
                name,
                "a survey has no caller's token to exchange; "
                f"set upstreams.{name}.survey_credential",
            )
        return await self.issue(
            name,
            upstream,
            LOCAL_CALLER if isinstance(upstream.credential, OAuthSettings) else SURVEYOR,
        )

    def forget(
        self, name: str, upstream: UpstreamSettings, caller: Caller, target: Target | None = None
    ) -> None:
        """Drop a credential that the upstream has refused.

        The next call then gets a new token, and reads the secrets again.
        """
        self._static.discard(id(upstream))
        if isinstance(upstream.credential, PerCaller | OAuthSettings):
            self._tokens.discard(_token_key(name, upstream.credential, upstream, caller, target))
        if isinstance(upstream.credential, OAuthSettings):
            self.oauth.was_refused(name, caller)

    async def close(self) -> None:
        await self._requests.close()

    def _static_part(self, name: str, upstream: UpstreamSettings) -> Credential:
        # `UpstreamSettings` can't be hashed, so its id is the key. The entry keeps the object
        # alive, so that the id can't pass to another one.
        entry = self._static.get(id(upstream))
        if entry is None:
            entry = (upstream, self._expand(name, upstream, upstream.credential))
            self._static.put(id(upstream), entry, time.time() + REREAD_INTERVAL)
        return entry[1]

    def _expand(
        self, name: str, upstream: UpstreamSettings, settings: CredentialSettings | None
    ) -> Credential:
        try:
            return static.expand(name, upstream, settings, self._references)
        except MissingSecret as error:
            raise unavailable(name, str(error)) from None

    async def _renew(
        self, name: str, upstream: UpstreamSettings, caller: Caller, key: TokenKey
    ) -> Token:
        settings, scopes, caller_expires_at = key[0], key[-1], caller.expires_at or math.inf
        if caller_expires_at <= time.time():
            raise refused(name, "the caller's token has expired; sign in again")
        if settings.type == "exchange":
            token = await self._exchange(name, upstream, settings, caller, scopes)
        elif settings.type == "mint":
            token = self._mint(
                name, upstream, settings.model_copy(update={"scopes": scopes}), caller
            )
        else:
            token = await self.oauth.token(name, upstream, caller)
        self.issued.add(token.value, token.expires_at)
        margin = min(RENEWAL_MARGIN, (token.expires_at - time.time()) / 2)
        renew_at = min(token.expires_at - margin, caller_expires_at)
        token = Token(token.value, min(token.expires_at, caller_expires_at))
        self._tokens.put(
            key,
            token,
            min(renew_at, time.time() + LOGOUT_DELAY) if settings.type == "oauth" else renew_at,
        )
        return token

    async def _exchange(
        self,
        name: str,
        upstream: UpstreamSettings,
        settings: ExchangeSettings,
        caller: Caller,
        scopes: Scopes,
    ) -> Token:
        # This loads the JWT library, which is slow to import and which most upstreams don't need.
        from pratique.credentials.exchange import exchange

        if caller.subject_token is None or caller.issuer == BUILT_IN_ISSUER:
            raise refused(
                name,
                "this caller has no token to exchange; configure auth, or use a mint credential",
            )
        try:
            http = self._http.by_way_of(*provider_route(upstream, self._references))
            return await exchange(
                name, settings, caller.subject_token, scopes, self._references, http
            )
        except MissingSecret as missing:
            raise unavailable(name, str(missing)) from None

    def _mint(
        self, name: str, upstream: UpstreamSettings, settings: MintSettings, caller: Caller
    ) -> Token:
        # This loads the JWT library, which is slow to import and which most upstreams don't need.
        from pratique.credentials.mint import mint

        target = audience(upstream)
        if target is None or REFERENCE.search(target):
            raise refused(name, f"set upstreams.{name}.credential.audience, without a reference")
        return mint(settings, target, caller, self.keyring, self._public_url)


def _token_key(
    name: str,
    settings: PerCaller | OAuthSettings,
    upstream: UpstreamSettings,
    caller: Caller,
    target: Target | None,
) -> TokenKey:
    """Return the cache key. It has the host's token, as one subject's tokens differ in rights."""
    narrowed = (
        settings.scopes_for.of(target)
        if target and settings.type != "oauth" and settings.scopes_for
        else None
    )
    return (
        settings,
        name if settings.type == "oauth" else None,
        upstream.url,
        caller.key,
        caller.token,
        settings.scopes if narrowed is None else narrowed,
    )
