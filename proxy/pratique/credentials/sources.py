"""Gets a new token from wherever an upstream's type of credential has it.

The modules that this imports inside its functions load the JWT library, which is slow to import
and which most upstreams don't need.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from pratique.core.caller import BUILT_IN_ISSUER, Caller
from pratique.credentials.token import Scopes, Token, refused, unavailable
from pratique.credentials.wanted import TokenKey, audience
from pratique.net.http import HttpClient
from pratique.net.oauth import ProviderError
from pratique.workspace.access import (
    AuthSettings,
    ClientCredentialsSettings,
    ExchangeSettings,
    IdJagSettings,
    MintSettings,
)
from pratique.workspace.context import provider_route
from pratique.workspace.references import REFERENCE, MissingSecret, References
from pratique.workspace.settings import UpstreamSettings

if TYPE_CHECKING:
    from pratique.credentials.oauth import OAuth
    from pratique.keys.keyring import Keyring


@dataclass(frozen=True)
class TokenSources:
    references: References
    http: HttpClient
    keyring: "Keyring"
    public_url: str
    oauth: "OAuth"

    async def token(
        self,
        name: str,
        upstream: UpstreamSettings,
        caller: Caller,
        key: TokenKey,
        auth: AuthSettings | None,
    ) -> Token:
        settings, scopes = key.settings, key.scopes
        try:
            match settings:
                case ExchangeSettings():
                    return await self._exchange(name, upstream, settings, caller, scopes)
                case MintSettings():
                    return self._mint(name, upstream, settings, caller, scopes)
                case ClientCredentialsSettings():
                    return await self._own(name, upstream, settings, scopes)
                case IdJagSettings():
                    return await self._vouched_for(name, upstream, settings, caller, scopes, auth)
                case _:
                    return await self.oauth.token(name, upstream, caller)
        except MissingSecret as missing:
            raise unavailable(name, str(missing)) from None

    async def _exchange(
        self,
        name: str,
        upstream: UpstreamSettings,
        settings: ExchangeSettings,
        caller: Caller,
        scopes: Scopes,
    ) -> Token:
        from pratique.credentials.exchange import exchange

        if caller.subject_token is None or caller.issuer == BUILT_IN_ISSUER:
            raise refused(
                name,
                "this caller has no token to exchange; configure auth, or use a mint credential",
            )
        http = self.http.by_way_of(*provider_route(upstream, self.references))
        return await exchange(name, settings, caller.subject_token, scopes, self.references, http)

    def _mint(
        self,
        name: str,
        upstream: UpstreamSettings,
        settings: MintSettings,
        caller: Caller,
        scopes: Scopes,
    ) -> Token:
        from pratique.credentials.mint import mint

        target = audience(upstream)
        if target is None or REFERENCE.search(target):
            raise refused(name, f"set upstreams.{name}.credential.audience, without a reference")
        narrowed = settings.model_copy(update={"scopes": scopes})
        return mint(narrowed, target, caller, self.keyring, self.public_url)

    async def _own(
        self,
        name: str,
        upstream: UpstreamSettings,
        settings: ClientCredentialsSettings,
        scopes: Scopes,
    ) -> Token:
        from pratique.credentials.grants import AuthorizationServer

        server = AuthorizationServer(name, upstream, settings, self.references, self.oauth.egress)
        return await server.own_token(scopes, settings.audience)

    async def _vouched_for(
        self,
        name: str,
        upstream: UpstreamSettings,
        settings: IdJagSettings,
        caller: Caller,
        scopes: Scopes,
        auth: AuthSettings | None,
    ) -> Token:
        from pratique.credentials.grants import AuthorizationServer, IdentityProvider

        issuers = (each for each in (auth.issuers if auth else ()) if each.sign_in)
        issuer = next((each for each in issuers if each.issuer == caller.issuer), None)
        if issuer is None:
            raise refused(name, "id_jag needs a caller whose issuer has sign_in")
        server = AuthorizationServer(name, upstream, settings, self.references, self.oauth.egress)
        provider = IdentityProvider(name, issuer, self.references, self.oauth.egress)
        id_token = caller.id_token or (
            (await self.oauth.current(name, upstream, caller, provider.refreshed)).access_token
        )
        try:
            assertion = await provider.assertion(id_token, server, scopes)
        except ProviderError as declined:
            if declined.is_outage:
                raise unavailable(name, f"{declined}; try again shortly") from None
            if declined.code == "invalid_grant":  # The next call gets a new ID token.
                self.oauth.was_refused(name, caller)
            advice = "ask the identity provider's administrator for access"
            raise refused(name, f"{declined}; {advice}") from None
        return await server.token_for(assertion)
