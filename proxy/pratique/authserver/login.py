"""The pages behind the link by which a remote caller signs in to an upstream.

The person first proves that the link was made for them, at their issuer or with a token from the
built-in one. Only then are they sent on to the upstream's own provider, or asked for their API key.
For an `id_jag` credential, the sign-in at their issuer is all that is needed.
"""

import hmac
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from types import UnionType
from urllib.parse import urlsplit

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp

from pratique.authserver.cookies import SealedCookie
from pratique.authserver.oidc import FLOW_LIFETIME, OidcLogin
from pratique.authserver.pages import STATIC, Site, form_of, query_of, route
from pratique.core.caller import BUILT_IN_ISSUER, Caller
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.credentials.oauth import LINK_PATH, Pending
from pratique.credentials.service import CALLBACK
from pratique.identity.challenges import SERVER_METADATA_PATH
from pratique.manage.access.acts import record_act
from pratique.runtime.runtime import Runtime
from pratique.store.grants import ProviderSession
from pratique.workspace.access import ApiKeySettings, IdJagSettings, OAuthSettings, SignedIn
from pratique.workspace.settings import UpstreamSettings

PAGE_PATHS = (LINK_PATH, f"{STATIC}/", "/oauth/", SERVER_METADATA_PATH)
"""The listener for hosts hands every path that starts with one of these to `login_app`."""

_KEY_PATH = LINK_PATH + "key"
_SITE = Site("pratique.authserver")


def login_app(runtime: Runtime) -> ASGIApp:
    @cache
    def server() -> Callable[[Request], Awaitable[Response]]:
        # Authlib is slow to import, and most proxies are no authorization server.
        from pratique.authserver.server import AuthorizationRoutes

        return AuthorizationRoutes(runtime).answer

    async def callback(request: Request) -> Response:
        pages = _LoginPages(runtime)
        return await (server() if pages.is_for_a_host(request) else pages.callback)(request)

    link = LINK_PATH + "{link}"
    routes = [
        route("GET", CALLBACK, callback),
        route("GET", SERVER_METADATA_PATH, lambda request: server()(request)),
        route("GET", "/oauth/{name}", lambda request: server()(request)),
        route("POST", "/oauth/{name}", lambda request: server()(request)),
        route("POST", _KEY_PATH, lambda request: _LoginPages(runtime).take_key(request)),
        route("GET", link, lambda request: _LoginPages(runtime).open_link(request)),
        route("POST", link, lambda request: _LoginPages(runtime).open_link(request)),
    ]
    return _SITE.application(routes, _refuse)


def _refuse(request: Request, refusal: Refusal) -> Response:
    status = 403 if refusal.type is RefusalType.UNAUTHENTICATED else refusal.type.status
    return _SITE.notice("Not signed in", refusal.message, status)


class _LoginPages:
    """Answers one request, by the release that is loaded when it arrives."""

    def __init__(self, runtime: Runtime) -> None:
        self._live = live = runtime.live
        self._services = runtime.services
        keyring, url = self._services.keyring, live.perimeter.public_url
        self._oidc = OidcLogin(live.authenticator, keyring, url)
        self._key_form = SealedCookie("pratique-key", keyring, url)

    async def open_link(self, request: Request) -> Response:
        link = self._live.oauth.opened_link(request.path_params["link"])
        if link is None:
            message = "This link has expired. Ask your agent to try again, for a new one."
            raise Refusal(RefusalType.NOT_FOUND, message)
        if link["issuer"] != BUILT_IN_ISSUER:
            is_kept = isinstance(self._upstream(link["upstream"]).credential, IdJagSettings)
            return await self._oidc.begin(link["issuer"], link, offline=is_kept)
        if request.method == "GET":
            return _SITE.page("token.html", title=f"Sign in to {link['upstream']}")
        token = (await form_of(request)).get("token", "").strip()
        return await self._go_on(link, await self._holder_of(token, link["upstream"]), None)

    async def _holder_of(self, token: str, upstream: str) -> Caller:
        """Return the caller of a token that is for the upstream, or for a tool set that has it."""
        live = self._live
        bearer, routes = f"Bearer {token}", f"{live.perimeter.public_url}/mcp/"
        for toolset in live.release.settings.toolsets:
            if upstream in live.release.behind(toolset):
                with suppress(Refusal):
                    return await live.authenticator.authenticate(bearer, routes + toolset)
        return await live.authenticator.authenticate(bearer, routes + upstream)

    def is_for_a_host(self, request: Request) -> bool:
        """Return whether a callback ends a sign-in that the authorization server began."""
        return "authorize" in self._oidc.state(request)

    async def callback(self, request: Request) -> Response:
        """Take the answer of the caller's issuer, or later that of the upstream's provider."""
        state = self._oidc.state(request)
        if "pending" not in state:
            return await self._go_on(state["then"], *await self._oidc.finish(request))
        pending, caller = Pending(**state["pending"]), Caller(**state["caller"])
        upstream = self._upstream(pending.upstream, OAuthSettings)
        await self._live.oauth.finish(pending, upstream, caller, query_of(request))
        return await self._signed_in(pending.upstream, caller)

    async def take_key(self, request: Request) -> Response:
        """Store an API key, if it comes from the form that this browser was last given."""
        state, form = self._key_form.read(request), await form_of(request)
        if not (
            state and hmac.compare_digest(form.get("form", "").encode(), state["form"].encode())
        ):
            message = "This form has expired, or is from another browser. Open the link again."
            raise Refusal(RefusalType.UNAUTHENTICATED, message)
        name, caller = state["upstream"], Caller(**state["caller"])
        upstream = self._upstream(name, ApiKeySettings)
        if upstream.url != state["url"]:
            raise Refusal(
                RefusalType.DENIED, f"The URL of {name} has changed. Open the link again."
            )
        await self._live.oauth.keep_key(name, upstream, caller, form.get("key", ""))
        return self._key_form.clear(await self._signed_in(name, caller))

    async def _go_on(
        self, link: Object, caller: Caller, session: ProviderSession | None
    ) -> Response:
        """Take the step that the credential needs, now that the person is known."""
        # Otherwise somebody could send their link to another person, and get that person's account.
        if caller.key != link["owner"]:
            raise Refusal(RefusalType.DENIED, "This link was made for somebody else.")
        name, oauth = link["upstream"], self._live.oauth
        upstream = self._upstream(name)
        if isinstance(upstream.credential, IdJagSettings) and session:
            await oauth.keep_identity(name, upstream, caller, session)
            return await self._signed_in(name, caller)
        if isinstance(upstream.credential, ApiKeySettings):
            return self._ask_for_key(name, upstream.url or "", upstream.credential, caller)
        upstream = self._upstream(name, OAuthSettings)
        url, pending = await oauth.begin(name, upstream, self._oidc.redirect_uri, caller)
        return self._oidc.redirect(url, {"pending": asdict(pending), "caller": _owner(caller)})

    def _ask_for_key(self, name: str, url: str, terms: ApiKeySettings, caller: Caller) -> Response:
        form = secrets.token_hex(16)
        page = _SITE.page(
            "key.html",
            title=f"Your API key for {name}",
            host=urlsplit(url).netloc.rpartition("@")[2] or name,
            subject=caller.subject,
            help=terms.help,
            action=_KEY_PATH,
            form=form,
        )
        state = {"form": form, "upstream": name, "url": url, "caller": _owner(caller)}
        return self._key_form.write(page, state, FLOW_LIFETIME)

    async def _signed_in(self, name: str, caller: Caller) -> Response:
        await record_act(self._services, "login", caller.subject, name, [])
        text = "You can close this page, and go back to your agent."
        return self._oidc.cookie.clear(_SITE.notice(f"Signed in to {name}", text))

    def _upstream(self, name: str, kind: type | UnionType = SignedIn) -> UpstreamSettings:
        upstream = self._live.release.settings.upstreams.get(name)
        if upstream is None or not isinstance(upstream.credential, kind):
            raise Refusal(RefusalType.NOT_FOUND, f"{name} no longer needs this sign-in.")
        return upstream


def _owner(caller: Caller) -> Object:
    return {"issuer": caller.issuer, "subject": caller.subject, "tenant": caller.tenant}
