"""Keeps each caller's sign-ins and keys for upstreams, and keeps their tokens fresh."""

import re
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import TypeAlias

from pratique.core import strictjson
from pratique.core.cache import Cache
from pratique.core.caller import LOCAL_CALLER, Caller
from pratique.core.masking import mask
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
from pratique.credentials.token import Scopes, Token, refused, unavailable
from pratique.keys.keyring import Keyring
from pratique.net import codeflow, oauth
from pratique.net.codeflow import Flow
from pratique.net.egress import Egress
from pratique.net.http import HttpClient, Unreachable
from pratique.net.metadata import Undiscovered, endpoint
from pratique.net.oauth import Client, ProviderError
from pratique.store.grants import ProviderSession
from pratique.store.logins import Login, Logins
from pratique.store.store import Store
from pratique.workspace.access import ApiKeySettings, OAuthSettings
from pratique.workspace.context import client_for, provider_route
from pratique.workspace.references import MissingSecret, References
from pratique.workspace.settings import UpstreamSettings

LINK_PATH = "/login/"
LINK_LIFETIME = 3600
UNSTATED_LIFETIME = 10 * 365 * 86400
"""A token whose lifetime is not stated is used until the upstream refuses it."""
RENEWAL_MARGIN = 30
MAX_SCOPES = 1000
"""The most characters of scopes that a step-up may reach, since a cookie must hold them."""

Refresh: TypeAlias = Callable[[Login], Awaitable[Login | None]]

_API_KEY = re.compile(r"[\x21-\x7e]{8,4096}")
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
    scopes: list[str] = field(default_factory=list)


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
        self.egress = egress
        self._keyring = keyring
        self._public_url = public_url
        self._in_use: Cache[tuple[str, str], Login] = Cache(4096)
        """For each upstream and caller, the sign-in whose token was last handed out."""
        self._refused: Cache[tuple[str, str], Login] = Cache(4096)

    async def token(self, name: str, upstream: UpstreamSettings, caller: Caller) -> Token:
        """Return the caller's token or key, or refuse as `current` does."""
        login = await self.current(name, upstream, caller, partial(self._refresh, upstream))
        return Token(login.access_token, login.expires_at, tuple(login.scopes))

    async def current(
        self, name: str, upstream: UpstreamSettings, caller: Caller, refresh: Refresh
    ) -> Login:
        """Return the caller's sign-in, after refreshing it if that is due.

        This refuses with `login-required`, `credential-refused` or `credential-unavailable`.
        """
        key, login = (name, caller.key), await self._stored(name, upstream, caller)
        if login and self._is_stale(key, login):
            if not login.refresh_token:
                raise self.login_required(name, upstream, caller)
            renew = partial(_renewal, name, refresh, login)
            login = await self.logins.renewed(name, upstream.url or "", caller.key, login, renew)
            self._refused.discard(key)
        if login is None or not _is_for(upstream, login):
            raise self.login_required(name, upstream, caller)
        self._in_use.put(key, login)
        return login

    async def is_signed_in(self, name: str, upstream: UpstreamSettings, caller: Caller) -> bool:
        """Return whether the caller has a usable sign-in, for which no more scope is wanted."""
        login = await self._stored(name, upstream, caller)
        if login is None or login.wanted:
            return False
        return bool(login.refresh_token) or not self._is_stale((name, caller.key), login)

    async def want(
        self, name: str, upstream: UpstreamSettings, caller: Caller, scopes: Scopes
    ) -> bool:
        """Have the next sign-in request these scopes too. Return False if none is needed."""
        while login := await self._stored(name, upstream, caller):
            if set(scopes) <= set(login.scopes):
                return False
            wanted = _union(login.wanted, (each for each in scopes if each not in login.scopes))
            if len(" ".join(login.scopes + wanted)) > MAX_SCOPES:
                raise refused(name, "it asks for too many scopes")
            if wanted == login.wanted:
                break
            await self.logins.amend(name, upstream.url or "", caller.key, login, wanted=wanted)
        return True

    async def keep_key(
        self, name: str, upstream: UpstreamSettings, caller: Caller, key: str
    ) -> None:
        """Store the API key that a person has entered."""
        if not _API_KEY.fullmatch(key := key.strip()):
            message = "A key has 8 to 4,096 printable ASCII characters, and no space."
            raise Refusal(RefusalType.INVALID_REQUEST, f"{message} Nothing was stored.")
        # The times tell this entry from an earlier one of the same key, which was refused.
        never = time.time_ns()
        login = Login(key, None, never, never, kind="api_key")
        await self.logins.put(name, upstream.url or "", caller, login)

    async def keep_identity(
        self, name: str, upstream: UpstreamSettings, caller: Caller, session: ProviderSession
    ) -> None:
        """Store the ID token of a sign-in at the caller's issuer, which has been verified."""
        from pratique.credentials.grants import with_id_token  # This loads the slow JWT library.

        blank = Login("", session.refresh_token, 0, 0, kind="id_jag")
        login = with_id_token(name, blank, {"id_token": session.id_token})
        await self.logins.put(name, upstream.url or "", caller, login)

    async def _stored(self, name: str, upstream: UpstreamSettings, caller: Caller) -> Login | None:
        login = await self.logins.get(name, upstream.url or "", caller.key)
        return login if login and _is_for(upstream, login) else None

    def _is_stale(self, key: tuple[str, str], login: Login) -> bool:
        return login.renew_at <= time.time() or login == self._refused.get(key)

    def was_refused(self, name: str, caller: Caller, status: int = 401) -> None:
        """Note that the upstream refused the caller's current token, so it is not sent again.

        After a 403 it may still be good for other tools, so it is kept unless it can be refreshed.
        """
        login = self._in_use.get((name, caller.key))
        if login and (status == 401 or login.refresh_token):
            self._refused.put((name, caller.key), login)

    async def service(self, name: str, upstream: UpstreamSettings) -> Service:
        try:
            http = client_for(upstream, self._references, self.egress.typed)
            url, settings = self._references.expand(upstream.url or ""), _settings(upstream)
            headers = static.expand(name, upstream, settings, self._references).headers
            return await discover(url, settings, headers, http, self._egress_of(upstream))
        except (Undiscovered, Unreachable, MissingSecret) as cause:
            raise unavailable(name, f"where to sign in can't be found: {cause}") from None

    async def begin(
        self,
        name: str,
        upstream: UpstreamSettings,
        redirect_uri: str,
        caller: Caller = LOCAL_CALLER,
    ) -> tuple[str, Pending]:
        """Return the URL to send the person to, and the state to keep until they are back."""
        service, settings = await self.service(name, upstream), _settings(upstream)
        if earlier := await self._stored(name, upstream, caller):
            # A server need not carry earlier scopes over, so all are requested again.
            more = filter(settings.may_add, earlier.scopes + earlier.wanted)
            service = replace(service, scopes=_union(service.scopes, more))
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
        in_url = static.referenced_secrets(upstream.url or "", self._references)
        shows_secret = not settings.resource and mask(service.resource, in_url) != service.resource
        if shows_secret and caller.key != LOCAL_CALLER.key:
            advice = f"set upstreams.{name}.credential.resource"
            raise refused(name, f"its sign-in link would show the secret in its URL; {advice}")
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
            service.scopes,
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
            scopes=pending.scopes,
        )
        try:
            answer = await codeflow.finish(
                flow,
                query,
                self._client(upstream, flow.token_url, blank),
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
                    self._client(upstream, url, login),
                    login.token_url,
                )

    def opened_link(self, sealed: str) -> Object | None:
        """Return the `upstream`, `issuer` and `owner` in a sign-in link, if it is valid."""
        document = self._keyring.unseal("login link", sealed, "")
        link: Object | None = strictjson.loads(document) if document else None
        return link if link and link["expires_at"] > time.time() else None

    def login_required(self, name: str, upstream: UpstreamSettings, caller: Caller) -> Refusal:
        is_key = isinstance(upstream.credential, ApiKeySettings)
        need = "enter their API key, which they must not give to you" if is_key else "sign in"
        advice, details = self.how_to_sign_in(name, caller)
        message = f"{name} needs its person to {need}. {advice}"
        return Refusal(RefusalType.LOGIN_REQUIRED, message, details=details)

    def how_to_sign_in(self, name: str, caller: Caller) -> tuple[str, Object]:
        """Return a sentence for the model, and the details that go with a refusal."""
        if caller.key == LOCAL_CALLER.key:
            return f"They can run: pratique login {name}", {}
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
        return f"Ask them to open this link, and then try again: {url}", {"login_url": url}

    async def _refresh(self, upstream: UpstreamSettings, login: Login) -> Login:
        form = {
            "grant_type": "refresh_token",
            "refresh_token": login.refresh_token,
            "resource": login.resource,
        }
        url = login.token_url
        http, client = self._http(upstream, url, login), self._client(upstream, url, login)
        return _with_tokens(login, await oauth.post(http, url, form, client))

    def _client(self, upstream: UpstreamSettings, url: str, login: Login) -> Client:
        """Return the client to use at `url`. A configured secret goes only to its own provider."""
        if login.client:
            return Client(**login.client)
        settings = _settings(upstream)
        # One host may have many providers, which differ only in their paths.
        provider = (settings.token_url or settings.issuer or "").rstrip("/")
        is_same = login.typed.rstrip("/") == provider or f"{url}/".startswith(f"{provider}/")
        if (settings.client_secret or settings.private_key) and not is_same:
            raise ProviderError("its provider has been changed; sign in again", "login_required")
        return settings.client(self._references)

    def _http(self, upstream: UpstreamSettings, url: str, login: Login) -> HttpClient:
        return self._egress_of(upstream).client_for(url, login.typed)

    def _egress_of(self, upstream: UpstreamSettings) -> Egress:
        return self.egress.by_way_of(*provider_route(upstream, self._references))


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


async def _renewal(name: str, refresh: Refresh, login: Login) -> Login | None:
    """Return the sign-in with new tokens, or None if the provider has ended it."""
    try:
        return await refresh(login)
    except MissingSecret as missing:
        raise unavailable(name, str(missing)) from None
    except ProviderError as declined:
        lost_client = login.client and declined.code in _UNKNOWN_CLIENT
        if lost_client or declined.code in _NEEDS_THE_PERSON:
            return None
        raise (unavailable if declined.is_outage else refused)(name, str(declined)) from None


def _is_for(upstream: UpstreamSettings, login: Login) -> bool:
    """Return whether a sign-in was made for the type of credential that the upstream has now.

    Once the credential's type has changed, what was stored would go to the wrong party.
    """
    return upstream.credential is not None and upstream.credential.type == login.kind


def _union(first: Iterable[str], second: Iterable[str]) -> list[str]:
    return list(dict.fromkeys([*first, *second]))


def _settings(upstream: UpstreamSettings) -> OAuthSettings:
    assert isinstance(upstream.credential, OAuthSettings)
    return upstream.credential


def _with_tokens(login: Login, answer: Object) -> Login:
    """Return the sign-in with new tokens. The old refresh token stays if no new one came."""
    token, refresh = answer.get("access_token"), answer.get("refresh_token")
    stated = oauth.seconds_in(answer.get("expires_in"))
    is_bearer = str(answer.get("token_type", "bearer")).lower() == "bearer"
    if not isinstance(token, str) or not oauth.BEARER_TOKEN.fullmatch(token) or not is_bearer:
        raise ProviderError("the provider issued something other than a bearer access token")
    lifetime = UNSTATED_LIFETIME if stated is None or stated < 0 else int(stated)
    expires_at = int(time.time()) + lifetime
    refresh = refresh if isinstance(refresh, str) else login.refresh_token
    renew_at = expires_at - (min(RENEWAL_MARGIN, lifetime // 2) if refresh else 0)
    return replace(
        login, access_token=token, refresh_token=refresh, expires_at=expires_at, renew_at=renew_at
    )
