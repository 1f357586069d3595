"""Issues each upstream's credential, and caches tokens for as long as they may be used."""

import logging
import math
import time
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from pratique.core.cache import Cache
from pratique.core.caller import BUILT_IN_ISSUER, LOCAL_CALLER, Caller
from pratique.core.exchange import Credential, Target
from pratique.core.refusals import RefusalType, ScopeWanted
from pratique.core.tasks import SingleFlight
from pratique.core.text import one_line
from pratique.credentials import static
from pratique.credentials.held import UpstreamTokens
from pratique.credentials.token import Scopes, Token, refused, unavailable
from pratique.net.http import HttpClient
from pratique.net.oauth import ProviderError
from pratique.workspace.access import (
    ApiKeySettings,
    AuthSettings,
    ClientCredentialsSettings,
    CredentialSettings,
    ExchangeSettings,
    IdJagSettings,
    MintSettings,
    OAuthSettings,
    SignedIn,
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
STEP_UP_LIFETIME = 86400
"""Scopes that an upstream has asked for are requested for this many seconds."""

SURVEYOR = Caller(issuer="pratique:survey", subject="pratique:survey")
"""The caller that a minted token names when the proxy runs discovery on its own behalf."""

PerCaller: TypeAlias = ExchangeSettings | MintSettings
Unattended: TypeAlias = ExchangeSettings | ClientCredentialsSettings | IdJagSettings
"""The credentials for which more scope can be requested without a person."""
Issued: TypeAlias = PerCaller | ClientCredentialsSettings | SignedIn


class TokenKey(NamedTuple):
    settings: Issued
    name: str | None
    url: str | None
    owner: str
    host_token: str | None
    """This is part of the key, because one subject's tokens differ in rights."""
    scopes: Scopes


log = logging.getLogger(__name__)


def audience(upstream: UpstreamSettings) -> str | None:
    """Return the audience of the upstream's tokens.

    References to secrets stay unexpanded, because policy and the evidence see this value. Only a
    token that names the caller has one here, so an audience means that callers are told apart.
    """
    if isinstance(upstream.credential, PerCaller):
        return upstream.credential.audience or upstream.url
    return upstream.url if isinstance(upstream.credential, OAuthSettings | IdJagSettings) else None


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
        self._added_scopes: Cache[TokenKey, Scopes] = Cache(CACHED_TOKENS)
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

        key = self._stepped_up(_token_key(name, settings, upstream, caller, target))
        token = self._tokens.get(key)
        if settings.type == "id_jag" and not await self.oauth.is_signed_in(name, upstream, caller):
            token = None
        if token is None:
            renew = partial(self._renew, name, upstream, _holder(settings, caller), key, auth)
            token = await self._requests.run(key, renew)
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
        self._static.discard(id(upstream))
        if isinstance(settings, Issued):
            key = _token_key(name, settings, upstream, caller, target)
            self._tokens.discard(self._stepped_up(key))
        # After a 403, a key may still be good for other tools.
        if settings and (
            settings.type == "oauth" or (settings.type == "api_key" and status == 401)
        ):
            self.oauth.was_refused(name, caller)
        if not isinstance(settings, ApiKeySettings):
            return None
        return f"Its person may need another API key. {self.oauth.how_to_sign_in(name, caller)[0]}"

    async def step_up(
        self,
        name: str,
        upstream: UpstreamSettings,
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
        if not (missing and isinstance(settings, Unattended | OAuthSettings)):
            self._static.discard(id(upstream))
            advice = "Asking again would not help. Check the account's rights at that service."
            return replace(asked, message=f"{asked} {advice}")
        if not all(map(partial(_may_add, settings), missing)):
            log.warning("%s asks for the scopes: %s", name, one_line(" ".join(missing), 500))
            advice = "A maintainer can add the scopes in the server's log to step_up_scopes."
            return replace(asked, message=f"{asked} {advice}")
        key = _token_key(name, settings, upstream, caller, target)
        if isinstance(settings, OAuthSettings):
            self._tokens.discard(key)
            if await self.oauth.want(name, upstream, caller, missing):
                advice, details = self.oauth.how_to_sign_in(name, caller)
                message = f"{name} needs its person to allow more. {advice}"
                return replace(
                    asked, type=RefusalType.LOGIN_REQUIRED, message=message, details=details
                )
        else:
            added = tuple(dict.fromkeys((*(self._added_scopes.get(key) or ()), *missing)))
            self._added_scopes.put(key, added, time.time() + STEP_UP_LIFETIME)
        message = f"{name} wanted more scope, and did not act. The next call has it, so try again."
        return replace(asked, type=RefusalType.CREDENTIAL_UNAVAILABLE, message=message)

    def _stepped_up(self, key: TokenKey) -> TokenKey:
        added = self._added_scopes.get(key)
        return key._replace(scopes=key.scopes + added) if added else key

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
        settings, scopes, caller_expires_at = (
            key.settings,
            key.scopes,
            caller.expires_at or math.inf,
        )
        if caller_expires_at <= time.time():
            raise refused(name, "the caller's token has expired; sign in again")
        if settings.type == "exchange":
            token = await self._exchange(name, upstream, settings, caller, scopes)
        elif settings.type == "mint":
            token = self._mint(
                name, upstream, settings.model_copy(update={"scopes": scopes}), caller
            )
        elif isinstance(settings, ClientCredentialsSettings | IdJagSettings):
            token = await self._grant(name, upstream, settings, caller, scopes, auth)
        else:
            token = await self.oauth.token(name, upstream, caller)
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

    async def _grant(
        self,
        name: str,
        upstream: UpstreamSettings,
        settings: ClientCredentialsSettings | IdJagSettings,
        caller: Caller,
        scopes: Scopes,
        auth: AuthSettings | None,
    ) -> Token:
        # This loads the JWT library, which is slow to import and which most upstreams don't need.
        from pratique.credentials.grants import AuthorizationServer, IdentityProvider

        egress = self.oauth.egress
        server = AuthorizationServer(name, upstream, settings, self._references, egress)
        if settings.type == "client_credentials":
            return await server.own_token(scopes, settings.audience)
        issuers = (each for each in (auth.issuers if auth else ()) if each.sign_in)
        issuer = next((each for each in issuers if each.issuer == caller.issuer), None)
        if issuer is None:
            raise refused(name, "id_jag needs a caller whose issuer has sign_in")
        provider = IdentityProvider(issuer, self._references, egress)
        login = await self.oauth.current(name, upstream, caller, partial(provider.refreshed, name))
        try:
            assertion = await provider.assertion(login, server, scopes)
        except MissingSecret as missing:
            raise unavailable(name, str(missing)) from None
        except ProviderError as declined:
            if declined.is_outage:
                raise unavailable(name, f"{declined}; try again shortly") from None
            if declined.code == "invalid_grant":  # The next call gets a new ID token.
                self.oauth.was_refused(name, caller)
            advice = "ask the identity provider's administrator for access"
            raise refused(name, f"{declined}; {advice}") from None
        return await server.token_for(assertion)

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


def _may_add(settings: Unattended | OAuthSettings, scope: str) -> bool:
    """Nobody consents to an unattended step-up, so the upstream gets only what is listed."""
    return settings.may_add(scope) if settings.type == "oauth" else scope in settings.step_up_scopes


def _holder(settings: Issued, caller: Caller) -> Caller:
    """Return whose token it is. The proxy's own is shared, and outlasts any caller's."""
    return SURVEYOR if settings.type == "client_credentials" else caller


def _token_key(
    name: str, settings: Issued, upstream: UpstreamSettings, caller: Caller, target: Target | None
) -> TokenKey:
    scopes: Scopes = ()
    if not isinstance(settings, OAuthSettings | ApiKeySettings):
        narrowed = settings.scopes_for.of(target) if target and settings.scopes_for else None
        scopes = settings.scopes if narrowed is None else narrowed
    holder, its = _holder(settings, caller), name if isinstance(settings, SignedIn) else None
    return TokenKey(settings, its, upstream.url, holder.key, holder.token, scopes)
