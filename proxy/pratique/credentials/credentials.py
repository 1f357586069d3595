"""Issues each upstream's credential, and remembers tokens for as long as they may be used."""

import math
import time
from typing import TYPE_CHECKING, TypeAlias

from pratique.core.cache import Cache
from pratique.core.caller import BUILT_IN_ISSUER, LOCAL_CALLER, Caller
from pratique.core.exchange import Credential, Target
from pratique.core.strictjson import Object
from pratique.core.tasks import Shared
from pratique.credentials import static
from pratique.credentials.held import Issued
from pratique.credentials.token import Token, refused, unavailable
from pratique.net.http import HttpClient
from pratique.workspace.access import ExchangeCredential, MintCredential, OAuthCredential, StaticCredential
from pratique.workspace.references import REFERENCE, MissingSecret, References
from pratique.workspace.settings import Upstream

if TYPE_CHECKING:
    from pratique.credentials.oauth import OAuth
    from pratique.keys.keyring import Keyring

CACHED_TOKENS = 4096
CACHED_UPSTREAMS = 1024
REREAD_INTERVAL = 5
"""How soon a secret that changed in its file is used."""
LOGOUT_DELAY = 1
"""The longest that a token is used after `pratique logout`."""
RENEWAL_MARGIN = 30
"""A token is replaced this long before it expires, or halfway through a short life, so that it arrives valid."""

SURVEYOR = Caller(issuer="pratique:survey", subject="pratique:survey")
"""Whom a minted token names when the proxy surveys on its own behalf."""

PerCaller: TypeAlias = ExchangeCredential | MintCredential
Scopes: TypeAlias = tuple[str, ...]
TokenKey: TypeAlias = tuple[PerCaller | OAuthCredential, str | None, str | None, str, str | None, Scopes]


def audience(upstream: Upstream) -> str | None:
    """Whom the upstream's tokens are for. References stay unexpanded, because policy and evidence see this."""
    if isinstance(upstream.credential, PerCaller):
        return upstream.credential.audience or upstream.url
    return upstream.url if isinstance(upstream.credential, OAuthCredential) else None


class Credentials:
    """Lives across releases. The JWT library is imported only once an upstream needs a token."""

    def __init__(
        self, references: References, http: HttpClient, keyring: "Keyring", public_url: str, oauth: "OAuth"
    ) -> None:
        self._oauth = oauth
        self._references = references
        self._http = http
        self._keyring = keyring
        self._public_url = public_url
        self.issued = Issued()
        self._static: Cache[int, tuple[Upstream, Credential]] = Cache(CACHED_UPSTREAMS)
        self._tokens: Cache[TokenKey, Token] = Cache(CACHED_TOKENS)
        self._requests: Shared[TokenKey, Token] = Shared()

    async def issue(self, name: str, upstream: Upstream, caller: Caller, target: Target | None = None) -> Credential:
        """With a `target`, it is for that call alone. Refuses with `credential-…` or `login-required`."""
        settings = upstream.credential
        if settings is None or settings.type == "static":
            return self._static_part(name, upstream, settings)

        part = self._static_part(name, upstream, None)
        key = _token_key(name, settings, upstream, caller, target)
        token = self._tokens.get(key)
        if token is None:
            token = await self._requests.run(key, lambda: self._renew(name, upstream, caller, key))
        headers = {"authorization": f"Bearer {token.value}"}
        return Credential(headers, part.env, (token.value, *part.secrets), audience(upstream), token.expires_at)

    async def for_survey(self, name: str, upstream: Upstream) -> Credential:
        """For a survey outside any caller's request."""
        if upstream.survey_credential is not None:
            return self._expand(name, upstream, upstream.survey_credential)
        if isinstance(upstream.credential, ExchangeCredential):
            raise refused(name, f"a survey has no caller's token to exchange; set upstreams.{name}.survey_credential")
        return await self.issue(
            name, upstream, LOCAL_CALLER if isinstance(upstream.credential, OAuthCredential) else SURVEYOR
        )

    async def is_signed_in(self, name: str, upstream: Upstream, caller: Caller) -> bool:
        return await self._oauth.logins.get(name, upstream.url or "", caller.key) is not None

    def forget(self, name: str, upstream: Upstream, caller: Caller, target: Target | None = None) -> None:
        """The upstream refused what `issue` gave, so the next call gets a new token and reads the secrets again."""
        self._static.discard(id(upstream))
        if isinstance(upstream.credential, PerCaller | OAuthCredential):
            self._tokens.discard(_token_key(name, upstream.credential, upstream, caller, target))
        if isinstance(upstream.credential, OAuthCredential):
            self._oauth.was_refused(name, caller)

    def jwks(self) -> Object:
        """The key set that verifies minted tokens."""
        return self._keyring.jwks("token")

    async def close(self) -> None:
        await self._requests.close()

    def _static_part(self, name: str, upstream: Upstream, settings: StaticCredential | None) -> Credential:
        # An `Upstream` can't be hashed. The entry keeps it alive, so its id can't pass to another one.
        entry = self._static.get(id(upstream))
        if entry is None:
            entry = (upstream, self._expand(name, upstream, settings))
            self._static.put(id(upstream), entry, time.time() + REREAD_INTERVAL)
        return entry[1]

    def _expand(self, name: str, upstream: Upstream, settings: StaticCredential | None) -> Credential:
        try:
            return static.expand(name, upstream, settings, self._references)
        except MissingSecret as error:
            raise unavailable(name, str(error)) from None

    async def _renew(self, name: str, upstream: Upstream, caller: Caller, key: TokenKey) -> Token:
        settings, scopes, caller_expires_at = key[0], key[-1], caller.expires_at or math.inf
        if caller_expires_at <= time.time():
            raise refused(name, "the caller's token has expired; sign in again")
        if settings.type == "exchange":
            token = await self._exchange(name, settings, caller, scopes)
        elif settings.type == "mint":
            token = self._mint(name, upstream, settings.model_copy(update={"scopes": scopes}), caller)
        else:
            token = await self._oauth.token(name, upstream, caller)
        self.issued.add(token.value, token.expires_at)
        margin = min(RENEWAL_MARGIN, (token.expires_at - time.time()) / 2)
        renew_at = min(token.expires_at - margin, caller_expires_at)
        token = Token(token.value, min(token.expires_at, caller_expires_at))
        self._tokens.put(
            key, token, min(renew_at, time.time() + LOGOUT_DELAY) if settings.type == "oauth" else renew_at
        )
        return token

    async def _exchange(self, name: str, settings: ExchangeCredential, caller: Caller, scopes: Scopes) -> Token:
        from pratique.credentials.exchange import exchange

        if caller.token is None or caller.issuer == BUILT_IN_ISSUER:
            raise refused(name, "this caller has no token to exchange; configure auth, or use a mint credential")
        try:
            return await exchange(name, settings, caller.token, scopes, self._references, self._http)
        except MissingSecret as error:
            raise unavailable(name, str(error)) from None

    def _mint(self, name: str, upstream: Upstream, settings: MintCredential, caller: Caller) -> Token:
        from pratique.credentials.mint import mint

        target = audience(upstream)
        if target is None or REFERENCE.search(target):
            raise refused(name, f"set upstreams.{name}.credential.audience, without a reference")
        return mint(settings, target, caller, self._keyring, self._public_url)


def _token_key(
    name: str, settings: PerCaller | OAuthCredential, upstream: Upstream, caller: Caller, target: Target | None
) -> TokenKey:
    """The host's token counts too: one subject's tokens differ in rights."""
    narrowed = settings.scopes_for.of(target) if target and settings.type != "oauth" and settings.scopes_for else None
    return (
        settings,
        name if settings.type == "oauth" else None,
        upstream.url,
        caller.key,
        caller.token,
        settings.scopes if narrowed is None else narrowed,
    )
