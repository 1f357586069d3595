"""Provides `oauth` credentials: a caller signs in once, and the proxy keeps their tokens fresh."""

import time
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial

from pratique.core import strictjson
from pratique.core.cache import Cache
from pratique.core.caller import LOCAL_CALLER, Caller
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.credentials import static
from pratique.credentials.service import (
    Service,
    discover,
    parameters,
    registered_client,
    way_in,
)
from pratique.credentials.token import Token, refused, unavailable
from pratique.keys.keyring import Keyring
from pratique.net import codeflow, oauth
from pratique.net.codeflow import Flow
from pratique.net.egress import Egress
from pratique.net.http import HttpClient, Unreachable
from pratique.net.metadata import Undiscovered, endpoint
from pratique.net.oauth import Client, ProviderError
from pratique.store.logins import Login, Logins
from pratique.store.store import Store
from pratique.workspace.access import OAuthSettings
from pratique.workspace.context import client_for, provider_route
from pratique.workspace.references import MissingSecret, References
from pratique.workspace.settings import UpstreamSettings

LINK_PATH = "/login/"
LINK_LIFETIME = 3600
UNSTATED_LIFETIME = 10 * 365 * 86400
"""A token whose lifetime is not stated is used until the upstream refuses it."""
RENEWAL_MARGIN = 30

_NEEDS_THE_PERSON = (
    "invalid_grant",
    "bad_refresh_token",
    "interaction_required",
    "login_required",
    "consent_required",
)
_UNKNOWN_CLIENT = ("invalid_client", "unauthorized_client")
"""A new sign-in cures these errors if the proxy registered itself, since it then does so again."""


@dataclass(frozen=True)
class Pending:
    """Holds a sign-in that has begun. It is plain JSON, so that a sealed cookie can keep it."""

    upstream: str
    url: str
    flow: Object
    typed: str
    revocation_url: str | None
    client: Object | None


class OAuth:
    """Signs callers in to upstreams, and hands out and refreshes their tokens."""

    def __init__(
        self,
        references: References,
        egress: Egress,
        store: Store,
        keyring: Keyring,
        public_url: str,
    ) -> None:
        self.logins = Logins(store, keyring)
        self._references = references
        self._egress = egress
        self._keyring = keyring
        self._public_url = public_url
        self._in_use: Cache[tuple[str, str], Login] = Cache(4096)
        """For each upstream and caller, the sign-in whose token was last handed out."""
        self._refused: Cache[tuple[str, str], Login] = Cache(4096)

    async def token(self, name: str, upstream: UpstreamSettings, caller: Caller) -> Token:
        """Return the caller's token, after refreshing it if that is due.

        This refuses with `login-required`, `credential-refused` or `credential-unavailable`.
        """
        url, key = upstream.url or "", (name, caller.key)
        login = await self.logins.get(name, url, caller.key)
        if login and self._is_stale(key, login):
            if not login.refresh_token:
                raise self._login_required(name, caller)
            refresh = partial(self._refresh, name, upstream, login)
            login = await self.logins.renewed(name, url, caller.key, login, refresh)
            self._refused.discard(key)
        if login is None:
            raise self._login_required(name, caller)
        self._in_use.put(key, login)
        return Token(login.access_token, login.expires_at)

    async def is_signed_in(self, name: str, upstream: UpstreamSettings, caller: Caller) -> bool:
        """Return whether the caller has a sign-in whose token is good or can be refreshed."""
        login = await self.logins.get(name, upstream.url or "", caller.key)
        if login is None:
            return False
        return bool(login.refresh_token) or not self._is_stale((name, caller.key), login)

    def _is_stale(self, key: tuple[str, str], login: Login) -> bool:
        return login.renew_at <= time.time() or login == self._refused.get(key)

    def was_refused(self, name: str, caller: Caller) -> None:
        """Note that the upstream refused the caller's current token, so it is not sent again."""
        if login := self._in_use.get((name, caller.key)):
            self._refused.put((name, caller.key), login)

    async def service(self, name: str, upstream: UpstreamSettings) -> Service:
        try:
            http = client_for(upstream, self._references, self._egress.typed)
            url, settings = self._references.expand(upstream.url or ""), _settings(upstream)
            headers = static.expand(name, upstream, settings, self._references).headers
            return await discover(url, settings, headers, http, self._egress_of(upstream))
        except (Undiscovered, Unreachable, MissingSecret) as cause:
            raise unavailable(name, f"where to sign in can't be found: {cause}") from None

    async def begin(
        self, name: str, upstream: UpstreamSettings, redirect_uri: str
    ) -> tuple[str, Pending]:
        """Return the URL to send the person to, and the state to keep until they are back."""
        service, settings = await self.service(name, upstream), _settings(upstream)
        if not settings.client_id and way_in(service, redirect_uri) is None:
            raise no_client(name, redirect_uri)
        try:
            own = (
                None
                if settings.client_id
                else await registered_client(self.logins, service, redirect_uri)
            )
            client = own or settings.client(self._references)
            url, flow = codeflow.begin(
                service.metadata,
                service.typed,
                client.id,
                redirect_uri,
                service.scopes,
                *parameters(settings, service),
            )
        except (ProviderError, Undiscovered, Unreachable, MissingSecret) as cause:
            raise unavailable(name, str(cause)) from None
        revocation_url = None
        with suppress(Undiscovered):
            revocation_url = endpoint(service.metadata, "revocation_endpoint", service.typed)
        return url, Pending(
            name,
            upstream.url or "",
            asdict(flow),
            service.typed,
            revocation_url,
            asdict(own) if own else None,
        )

    async def finish(
        self, pending: Pending, upstream: UpstreamSettings, caller: Caller, query: dict[str, str]
    ) -> None:
        """Store the caller's tokens. `query` is what the browser came back with."""
        name, flow = pending.upstream, Flow(**pending.flow)
        if upstream.url != pending.url:
            raise refused(name, "its URL was changed during the sign-in; begin again")
        blank = Login(
            "",
            None,
            0,
            0,
            flow.resource or "",
            pending.typed,
            flow.token_url,
            pending.revocation_url,
            pending.client,
        )
        try:
            answer = await codeflow.finish(
                flow,
                query,
                self._client(upstream, blank),
                self._http(upstream, flow.token_url, blank),
            )
            login = _with_tokens(blank, answer)
        except (ProviderError, MissingSecret) as cause:
            raise refused(name, str(cause)) from None
        await self.logins.put(name, pending.url, caller, login)

    async def revoke(self, upstream: UpstreamSettings, login: Login) -> None:
        """Ask the provider to revoke a removed sign-in (RFC 7009). A failure is ignored."""
        if url := login.revocation_url:
            with suppress(ProviderError, MissingSecret):
                form = {"token": login.refresh_token or login.access_token}
                await oauth.post(
                    self._http(upstream, url, login),
                    url,
                    form,
                    self._client(upstream, login),
                    login.token_url,
                )

    def opened_link(self, sealed: str) -> Object | None:
        """Return the `upstream`, `issuer` and `owner` in a sign-in link, if it is valid."""
        document = self._keyring.unseal("login link", sealed, "")
        link: Object | None = strictjson.loads(document) if document else None
        return link if link and link["expires_at"] > time.time() else None

    def _login_required(self, name: str, caller: Caller) -> Refusal:
        lead = f"{name} needs its person to sign in."
        if caller.key == LOCAL_CALLER.key:
            return Refusal(
                RefusalType.LOGIN_REQUIRED, f"{lead} They can run: pratique login {name}"
            )
        link = {
            "upstream": name,
            "issuer": caller.issuer,
            "owner": caller.key,
            "expires_at": int(time.time()) + LINK_LIFETIME,
        }
        url = (
            self._public_url
            + LINK_PATH
            + self._keyring.seal("login link", strictjson.dumps(link), "")
        )
        message = f"{lead} Ask them to open this link, and then try again: {url}"
        return Refusal(RefusalType.LOGIN_REQUIRED, message, details={"login_url": url})

    async def _refresh(self, name: str, upstream: UpstreamSettings, login: Login) -> Login | None:
        """Return the sign-in with new tokens, or None if the provider has ended it."""
        form = {
            "grant_type": "refresh_token",
            "refresh_token": login.refresh_token,
            "resource": login.resource,
        }
        try:
            http = self._http(upstream, login.token_url, login)
            client = self._client(upstream, login)
            return _with_tokens(login, await oauth.post(http, login.token_url, form, client))
        except MissingSecret as missing:
            raise unavailable(name, str(missing)) from None
        except ProviderError as declined:
            lost_client = login.client and declined.code in _UNKNOWN_CLIENT
            if lost_client or declined.code in _NEEDS_THE_PERSON:
                return None
            raise (unavailable if declined.is_outage else refused)(name, str(declined)) from None

    def _client(self, upstream: UpstreamSettings, login: Login) -> Client:
        return (
            Client(**login.client) if login.client else _settings(upstream).client(self._references)
        )

    def _http(self, upstream: UpstreamSettings, url: str, login: Login) -> HttpClient:
        return self._egress_of(upstream).client_for(url, login.typed)

    def _egress_of(self, upstream: UpstreamSettings) -> Egress:
        return self._egress.by_way_of(*provider_route(upstream, self._references))


def no_client(name: str, redirect_uri: str) -> Refusal:
    """Return the refusal for a provider at which the operator must register a client."""
    place = f"upstreams.{name}.credential"
    own_app = (
        f"register an OAuth app there with the redirect URL {redirect_uri}, "
        f"and set {place}.client_id and client_secret"
    )
    personal = f"make {place} of type static, with a personal token in its Authorization header"
    return refused(
        name, f"its service does not register clients by itself. Either {own_app}; or {personal}"
    )


def _settings(upstream: UpstreamSettings) -> OAuthSettings:
    assert isinstance(upstream.credential, OAuthSettings)
    return upstream.credential


def _with_tokens(login: Login, answer: Object) -> Login:
    """Return the sign-in with new tokens. The old refresh token stays if no new one came."""
    token, refresh = answer.get("access_token"), answer.get("refresh_token")
    stated = str(answer.get("expires_in"))
    is_bearer = str(answer.get("token_type", "bearer")).lower() == "bearer"
    if not isinstance(token, str) or not oauth.BEARER_TOKEN.fullmatch(token) or not is_bearer:
        raise ProviderError("the provider issued something other than a bearer access token")
    lifetime = int(stated) if stated.isdecimal() and len(stated) < 10 else UNSTATED_LIFETIME
    expires_at = int(time.time()) + lifetime
    refresh = refresh if isinstance(refresh, str) else login.refresh_token
    renew_at = expires_at - (min(RENEWAL_MARGIN, lifetime // 2) if refresh else 0)
    return replace(
        login, access_token=token, refresh_token=refresh, expires_at=expires_at, renew_at=renew_at
    )
