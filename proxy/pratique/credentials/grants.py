"""Gets a token from an upstream's authorization server, with no browser.

The grant is either the proxy's own client credentials, or an identity assertion (ID-JAG) in which
a caller's identity provider vouches for them.
"""

import time
from dataclasses import dataclass, replace
from typing import TypeAlias
from urllib.parse import urlsplit

from pratique.core.strictjson import Object
from pratique.credentials.exchange import GRANT, JWT_BEARER, bearer_in, expiry_of, refusal_for
from pratique.credentials.token import Scopes, Token, refused, unavailable
from pratique.net import oauth
from pratique.net.egress import Egress
from pratique.net.http import HttpClient, Unreachable
from pratique.net.metadata import Undiscovered, endpoint, fetch_metadata
from pratique.net.oauth import ProviderError
from pratique.store.logins import Login
from pratique.workspace.access import ClientCredentialsSettings, IdJagSettings, IssuerSettings
from pratique.workspace.context import provider_route
from pratique.workspace.references import MissingSecret, References
from pratique.workspace.settings import UpstreamSettings

ID_TOKEN = "urn:ietf:params:oauth:token-type:id_token"
ID_JAG = "urn:ietf:params:oauth:token-type:id-jag"

_Settings: TypeAlias = ClientCredentialsSettings | IdJagSettings
_FAILURES = (Undiscovered, Unreachable, MissingSecret)
_ADVICE = {
    "invalid_client": "check client_id and client_secret",
    "unauthorized_client": "allow this client the grant",
    "unsupported_grant_type": "turn on the grant there",
    "invalid_scope": "check scopes",
    "invalid_target": "check resource",
}


@dataclass(frozen=True)
class AuthorizationServer:
    """The server that issues one upstream's tokens."""

    name: str
    upstream: UpstreamSettings
    settings: _Settings
    references: References
    egress: Egress

    def resource(self) -> str | None:
        if self.settings.resource:
            return None if self.settings.resource == "off" else self.settings.resource
        parts = urlsplit(self.references.expand(self.upstream.url or ""))
        return f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/')}"

    async def own_token(self, scopes: Scopes, audience: str | None) -> Token:
        form = {"grant_type": "client_credentials", "scope": " ".join(scopes), "audience": audience}
        return await self._token(form)

    async def token_for(self, assertion: str) -> Token:
        """Redeem an ID-JAG. It names the scopes, which the provider may have narrowed."""
        return await self._token({"grant_type": JWT_BEARER, "assertion": assertion})

    async def _token(self, form: Object) -> Token:
        settings, asked_at = self.settings, time.time()
        try:
            url, http = await self._endpoint()
            client = settings.client(self.references)
            form = {**form, "resource": self.resource()}
            answer = await oauth.post(http, url, form, client, settings.issuer)
        except ProviderError as declined:
            raise refusal_for(self.name, declined, _ADVICE) from None
        except _FAILURES as cause:
            raise unavailable(self.name, f"its authorization server is unusable: {cause}") from None
        token = bearer_in(self.name, answer)
        return Token(token, expiry_of(self.name, token, answer, asked_at))

    async def _endpoint(self) -> tuple[str, HttpClient]:
        egress = self.egress.by_way_of(*provider_route(self.upstream, self.references))
        if self.settings.token_url:
            url = typed = self.references.expand(self.settings.token_url)
        else:
            typed = self.settings.issuer or ""
            url = endpoint(await fetch_metadata(typed, egress, typed), "token_endpoint", typed)
        return url, egress.client_for(url, typed)


@dataclass(frozen=True)
class IdentityProvider:
    """A caller's issuer, which knows the proxy as its `sign_in` client."""

    name: str
    """The upstream for which it is asked."""
    issuer: IssuerSettings
    references: References
    egress: Egress

    async def assertion(self, id_token: str, server: AuthorizationServer, scopes: Scopes) -> str:
        """Exchange a person's ID token for an ID-JAG, or raise `ProviderError` or a refusal."""
        form = {
            "grant_type": GRANT,
            "requested_token_type": ID_JAG,
            "subject_token": id_token,
            "subject_token_type": ID_TOKEN,
            "audience": server.settings.issuer,
            "resource": server.resource(),
            "scope": " ".join(scopes),
        }
        answer = await self._post(form)
        grant = answer.get("access_token")
        # Any other token would let the upstream's server act as this person at the provider.
        is_grant = answer.get("issued_token_type") == ID_JAG and isinstance(grant, str)
        if not is_grant or id_token in str(grant):
            raise refused(server.name, "the identity provider issued no ID-JAG; check its settings")
        return str(grant)

    async def refreshed(self, login: Login) -> Login | None:
        """Return the sign-in with a new ID token, or None if the provider gives none."""
        form = {"grant_type": "refresh_token", "refresh_token": login.refresh_token}
        answer = await self._post(form)
        return with_id_token(self.name, login, answer) if "id_token" in answer else None

    async def _post(self, form: Object) -> Object:
        assert self.issuer.sign_in, "a person has signed in through it"
        egress = self.egress.by_way_of(*provider_route(self.issuer, self.references))
        typed = self.issuer.issuer
        try:
            url = endpoint(await fetch_metadata(typed, egress, typed), "token_endpoint", typed)
        except (Undiscovered, Unreachable) as cause:
            raise unavailable(self.name, f"the identity provider is unusable: {cause}") from None
        client = self.issuer.sign_in.client(self.references)
        return await oauth.post(egress.client_for(url, typed), url, form, client)


def with_id_token(name: str, login: Login, answer: Object) -> Login:
    """Return the sign-in with the answer's ID token. It is only ever sent back to its issuer."""
    token, refresh, now = str(answer["id_token"]), answer.get("refresh_token"), time.time()
    expires_at = int(expiry_of(name, token, {}, now))
    return replace(
        login,
        access_token=token,
        refresh_token=refresh if isinstance(refresh, str) else login.refresh_token,
        expires_at=expires_at,
        renew_at=expires_at - min(30, int(expires_at - now) // 2),
    )
