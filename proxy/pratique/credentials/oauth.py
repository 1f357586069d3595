"""`oauth` credentials: a caller signs in to the upstream's service once, and the proxy keeps their tokens fresh."""

import time
from contextlib import suppress
from dataclasses import asdict, dataclass, replace

from pratique.core import strictjson
from pratique.core.cache import Cache
from pratique.core.caller import LOCAL_CALLER, Caller
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.credentials.logins import Login, Logins
from pratique.credentials.service import NoClient, Registrations, Service, discover
from pratique.credentials.token import Token, refused, unavailable
from pratique.keys.keyring import Keyring
from pratique.net import codeflow, oauth
from pratique.net.codeflow import Flow
from pratique.net.egress import Egress
from pratique.net.http import HttpClient, Unreachable
from pratique.net.metadata import Undiscovered, endpoint
from pratique.net.oauth import Client, Declined
from pratique.store.store import Store
from pratique.workspace.access import OAuthCredential
from pratique.workspace.references import MissingSecret, References
from pratique.workspace.settings import Upstream
from pratique.workspace.site import client_for

LINK_PATH = "/login/"
LINK_LIFETIME = 3600
UNSTATED_LIFETIME = 10 * 365 * 86400
"""Such a token is used until the upstream refuses it."""
RENEWAL_MARGIN = 30


@dataclass(frozen=True)
class Pending:
    """A sign-in that has begun. It is plain JSON, so that it can wait in a sealed cookie."""

    upstream: str
    url: str
    flow: Object
    typed: str
    revocation_url: str | None
    client: Object | None


class OAuth:
    def __init__(self, references: References, egress: Egress, store: Store, keyring: Keyring, public_url: str) -> None:
        self.logins = Logins(store, keyring)
        self._references = references
        self._egress = egress
        self._keyring = keyring
        self._public_url = public_url
        self._registrations = Registrations(store, keyring, egress)
        self._refused: Cache[tuple[str, str], bool] = Cache(4096)

    async def token(self, name: str, upstream: Upstream, caller: Caller) -> Token:
        """Refuses with `login-required`, `credential-refused` or `credential-unavailable`."""
        url, was_refused = upstream.url or "", self._refused.get((name, caller.key))
        self._refused.discard((name, caller.key))
        login = await self.logins.get(name, url, caller.key)
        if (stale := login) and (was_refused or stale.renew_at <= time.time()):
            renew = lambda: self._refresh(name, upstream, stale)  # noqa: E731
            login = await self.logins.renewed(name, url, caller.key, stale, renew) if stale.refresh_token else None
        if login is None:
            raise self._login_required(name, caller)
        return Token(login.access_token, login.expires_at)

    async def close(self) -> None:
        """It holds nothing open."""

    def was_refused(self, name: str, caller: Caller) -> None:
        self._refused.put((name, caller.key), True)

    async def service(self, name: str, upstream: Upstream) -> Service:
        try:
            http = client_for(upstream, self._references, self._egress.typed)
            return await discover(self._references.expand(upstream.url or ""), _settings(upstream), http, self._egress)
        except (Undiscovered, Unreachable, MissingSecret) as cause:
            raise unavailable(name, f"where to sign in can't be found: {cause}") from None

    async def begin(self, name: str, upstream: Upstream, redirect_uri: str) -> tuple[str, Pending]:
        """The URL that the person is sent to."""
        service, settings = await self.service(name, upstream), _settings(upstream)
        try:
            own = None if settings.client_id else await self._registrations.client(service, redirect_uri)
            client = own or settings.client(self._references)
            url, flow = codeflow.begin(
                service.metadata, service.typed, client.id, redirect_uri, service.scopes, service.resource
            )
        except NoClient:
            raise no_client(name, redirect_uri) from None
        except (Declined, Undiscovered, Unreachable, MissingSecret) as cause:
            raise unavailable(name, str(cause)) from None
        revocation_url = None
        with suppress(Undiscovered):
            revocation_url = endpoint(service.metadata, "revocation_endpoint", service.typed)
        return url, Pending(
            name, upstream.url or "", asdict(flow), service.typed, revocation_url, asdict(own) if own else None
        )

    async def finish(self, pending: Pending, upstream: Upstream, caller: Caller, query: dict[str, str]) -> None:
        name, flow = pending.upstream, Flow(**pending.flow)
        if upstream.url != pending.url:
            raise refused(name, "its URL was changed during the sign-in; begin again")
        blank = Login(
            "", None, 0, 0, flow.resource or "", pending.typed, flow.token_url, pending.revocation_url, pending.client
        )
        try:
            answer = await codeflow.finish(
                flow, query, self._client(upstream, blank), self._http(flow.token_url, blank)
            )
            login = _with_tokens(blank, answer)
        except (Declined, MissingSecret) as cause:
            raise refused(name, str(cause)) from None
        await self.logins.put(name, pending.url, caller, login)

    async def revoke(self, upstream: Upstream, login: Login) -> None:
        """Tell the service, if it listens (RFC 7009). The tokens have been removed here either way."""
        if url := login.revocation_url:
            with suppress(Declined, MissingSecret):
                form = {"token": login.refresh_token or login.access_token}
                await oauth.post(self._http(url, login), url, form, self._client(upstream, login), login.token_url)

    def opened_link(self, sealed: str) -> Object | None:
        """Its `upstream`, and the `issuer` and `owner` for whom it was made."""
        document = self._keyring.unseal("login link", sealed, "")
        link: Object | None = strictjson.loads(document) if document else None
        return link if link and link["expires_at"] > time.time() else None

    def _login_required(self, name: str, caller: Caller) -> Refusal:
        lead = f"{name} needs its person to sign in."
        if caller.key == LOCAL_CALLER.key:
            return Refusal(RefusalType.LOGIN_REQUIRED, f"{lead} They can run: pratique login {name}")
        link = {
            "upstream": name,
            "issuer": caller.issuer,
            "owner": caller.key,
            "expires_at": int(time.time()) + LINK_LIFETIME,
        }
        url = self._public_url + LINK_PATH + self._keyring.seal("login link", strictjson.dumps(link), "")
        message = f"{lead} Ask them to open this link, and then try again: {url}"
        return Refusal(RefusalType.LOGIN_REQUIRED, message, details={"login_url": url})

    async def _refresh(self, name: str, upstream: Upstream, login: Login) -> Login | None:
        form = {"grant_type": "refresh_token", "refresh_token": login.refresh_token, "resource": login.resource}
        try:
            http, client = self._http(login.token_url, login), self._client(upstream, login)
            return _with_tokens(login, await oauth.post(http, login.token_url, form, client))
        except MissingSecret as missing:
            raise unavailable(name, str(missing)) from None
        except Declined as declined:
            if declined.code in ("invalid_grant", "bad_refresh_token"):
                return None
            raise (unavailable if declined.is_outage else refused)(name, str(declined)) from None

    def _client(self, upstream: Upstream, login: Login) -> Client:
        return Client(**login.client) if login.client else _settings(upstream).client(self._references)

    def _http(self, url: str, login: Login) -> HttpClient:
        return self._egress.client_for(url, login.typed)


def no_client(name: str, redirect_uri: str) -> Refusal:
    place = f"upstreams.{name}.credential"
    own_app = (
        f"register an OAuth app there with the redirect URL {redirect_uri}, and set {place}.client_id and client_secret"
    )
    personal = f"make {place} of type static, with a personal token in its Authorization header"
    return refused(name, f"its service does not register clients by itself. Either {own_app}; or {personal}")


def _settings(upstream: Upstream) -> OAuthCredential:
    assert isinstance(upstream.credential, OAuthCredential)
    return upstream.credential


def _with_tokens(login: Login, answer: Object) -> Login:
    """A provider that does not rotate its refresh tokens sends none."""
    token, refresh, stated = answer.get("access_token"), answer.get("refresh_token"), str(answer.get("expires_in"))
    is_bearer = str(answer.get("token_type", "bearer")).lower() == "bearer"
    if not isinstance(token, str) or not oauth.BEARER_TOKEN.fullmatch(token) or not is_bearer:
        raise Declined("the provider issued something other than a bearer access token")
    lifetime = int(stated) if stated.isdecimal() and len(stated) < 10 else UNSTATED_LIFETIME
    expires_at = int(time.time()) + lifetime
    refresh = refresh if isinstance(refresh, str) else login.refresh_token
    renew_at = expires_at - (min(RENEWAL_MARGIN, lifetime // 2) if refresh else 0)
    return replace(login, access_token=token, refresh_token=refresh, expires_at=expires_at, renew_at=renew_at)
