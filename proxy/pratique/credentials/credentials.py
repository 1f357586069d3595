"""Issues each upstream's credential, and caches tokens for as long as they may be used."""

import math
import time
from functools import partial
from typing import TYPE_CHECKING

from pratique.core.cache import Cache
from pratique.core.caller import LOCAL_CALLER, Caller
from pratique.core.exchange import Credential, Target
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.tasks import SingleFlight
from pratique.credentials import static
from pratique.credentials.held import UpstreamTokens
from pratique.credentials.sources import TokenSources
from pratique.credentials.token import Scopes, Token, refused, unavailable
from pratique.credentials.wanted import SURVEYOR, Issued, TokenKey, audience, holder, token_key
from pratique.net.http import HttpClient
from pratique.workspace.access import (
    ApiKeySettings,
    AuthSettings,
    CredentialSettings,
    ExchangeSettings,
    IdJagSettings,
    OAuthSettings,
    SignedIn,
)
from pratique.workspace.references import MissingSecret, References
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
STEP_UP_LIFETIME = 86400
"""Scopes that an upstream has asked for are requested for this many seconds."""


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
        self.keyring = keyring
        self._sources = TokenSources(references, http, keyring, public_url, oauth)
        self.issued = UpstreamTokens()
        self._static: Cache[int, tuple[UpstreamSettings, Credential]] = Cache(CACHED_UPSTREAMS)
        self._tokens: Cache[TokenKey, Token] = Cache(CACHED_TOKENS)
        self._added_scopes: Cache[tuple[TokenKey, Scopes], Scopes] = Cache(CACHED_TOKENS)
        self._requests: SingleFlight[TokenKey, Token] = SingleFlight()

    async def issue(
        self,
        name: str,
        upstream: UpstreamSettings,
        caller: Caller,
        target: Target | None = None,
        auth: AuthSettings | None = None,
    ) -> Credential:
        """Return the credential for a caller, or refuse with `credential-…` or `login-required`.

        With a `target`, the token has only the scopes that are configured for that target.
        """
        settings = upstream.credential
        part = self._static_part(name, upstream)
        if settings is None or settings.type == "static":
            return part

        plain = token_key(name, settings, upstream, caller, target)
        key = self._stepped_up(plain, caller)
        token = self._tokens.get(key)
        if token and settings.type == "id_jag" and not caller.id_token:
            token = token if await self.oauth.is_signed_in(name, upstream, caller) else None
        if token is None:
            renew = partial(self._renew, name, upstream, holder(settings, caller), key, auth)
            try:
                token = await self._requests.run(key, renew)
            except Refusal as refusal:
                # Scopes that the provider withholds must not stop the calls that don't need them.
                if refusal.type is RefusalType.CREDENTIAL_REFUSED:
                    self._added_scopes.discard(_kept_across_refreshes(plain, caller))
                raise
        proof = {"authorization": f"Bearer {token.value}"}
        return Credential(
            {
                **part.headers,
                **(settings.carrying(token.value) if settings.type == "api_key" else proof),
            },
            part.env,
            (token.value, *part.secrets),
            audience(upstream),
            None if settings.type == "api_key" else token.expires_at,
            token.scopes,
        )

    async def for_survey(self, name: str, upstream: UpstreamSettings) -> Credential:
        """Return the credential for discovery that no caller has asked for."""
        if upstream.survey_credential is not None:
            return self._expand(name, upstream, upstream.survey_credential)
        if isinstance(upstream.credential, ExchangeSettings | IdJagSettings):
            raise refused(
                name,
                "a survey has no caller's token to exchange; "
                f"set upstreams.{name}.survey_credential",
            )
        return await self.issue(
            name,
            upstream,
            LOCAL_CALLER if isinstance(upstream.credential, SignedIn) else SURVEYOR,
        )

    def forget(
        self,
        name: str,
        upstream: UpstreamSettings,
        caller: Caller,
        target: Target | None = None,
        status: int = 401,
    ) -> str | None:
        """Drop a credential that the upstream has refused, and return advice if there is any.

        The next call then gets a new token, and reads the secrets again.
        """
        settings = upstream.credential
        self.reread_secrets(upstream)
        if isinstance(settings, Issued):
            self.drop_token(name, settings, upstream, caller, target)
        if settings and settings.type in ("oauth", "api_key"):
            self.oauth.was_refused(name, caller, status)
        if isinstance(settings, ApiKeySettings):
            need = "another API key"
        elif settings and settings.type == "oauth" and status == 403:
            need = "to sign in again"
        else:
            return None
        return f"Its person may need {need}. {self.oauth.how_to_sign_in(name, caller)[0]}"

    def reread_secrets(self, upstream: UpstreamSettings) -> None:
        self._static.discard(id(upstream))

    def drop_token(
        self,
        name: str,
        settings: Issued,
        upstream: UpstreamSettings,
        caller: Caller,
        target: Target | None,
    ) -> None:
        key = token_key(name, settings, upstream, caller, target)
        self._tokens.discard(self._stepped_up(key, caller))

    def add_scopes(
        self,
        name: str,
        settings: Issued,
        upstream: UpstreamSettings,
        caller: Caller,
        target: Target,
        scopes: Scopes,
    ) -> None:
        """Request these scopes too from now on, unless the provider refuses them."""
        key = _kept_across_refreshes(token_key(name, settings, upstream, caller, target), caller)
        added = tuple(dict.fromkeys((*(self._added_scopes.get(key) or ()), *scopes)))
        self._added_scopes.put(key, added, time.time() + STEP_UP_LIFETIME)

    def _stepped_up(self, key: TokenKey, caller: Caller) -> TokenKey:
        if not self._added_scopes:
            return key
        added = self._added_scopes.get(_kept_across_refreshes(key, caller)) or ()
        return key._replace(scopes=key.scopes + added)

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
        self,
        name: str,
        upstream: UpstreamSettings,
        caller: Caller,
        key: TokenKey,
        auth: AuthSettings | None,
    ) -> Token:
        settings, scopes = key.settings, key.scopes
        caller_expires_at = caller.expires_at or math.inf
        if caller_expires_at <= time.time():
            raise refused(name, "the caller's token has expired; sign in again")
        token = await self._sources.token(name, upstream, caller, key, auth)
        # A person chooses their key, and could otherwise have any word masked for everybody.
        if settings.type != "api_key":
            self.issued.add(token.value, token.expires_at)
        margin = min(RENEWAL_MARGIN, (token.expires_at - time.time()) / 2)
        renew_at = min(token.expires_at - margin, caller_expires_at)
        if isinstance(settings, OAuthSettings | ApiKeySettings):
            renew_at, scopes = min(renew_at, time.time() + LOGOUT_DELAY), token.scopes
        token = Token(token.value, min(token.expires_at, caller_expires_at), scopes)
        self._tokens.put(key, token, renew_at)
        return token


def _kept_across_refreshes(key: TokenKey, caller: Caller) -> tuple[TokenKey, Scopes]:
    """Return what added scopes are remembered by, so that a host's next token finds them."""
    return key._replace(host_token=None), holder(key.settings, caller).scopes
