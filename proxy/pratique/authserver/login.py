"""The pages behind the link by which a remote caller signs in to an upstream.

The person first proves that the link was made for them, at their issuer or with a token from the
built-in one. Only then are they sent on to the upstream's own provider.
"""

from collections.abc import Awaitable, Callable
from dataclasses import asdict
from functools import cache

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp

from pratique.authserver.oidc import OidcLogin
from pratique.authserver.pages import STATIC, Site, form_of, query_of, route
from pratique.core.caller import BUILT_IN_ISSUER, Caller
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.credentials.oauth import LINK_PATH, Pending
from pratique.credentials.service import CALLBACK
from pratique.identity.challenges import SERVER_METADATA_PATH
from pratique.manage.access.acts import record_act
from pratique.runtime.runtime import Runtime
from pratique.workspace.access import OAuthSettings
from pratique.workspace.settings import UpstreamSettings

PAGE_PATHS = (LINK_PATH, f"{STATIC}/", "/oauth/", SERVER_METADATA_PATH)
"""The listener for hosts hands every path that starts with one of these to `login_app`."""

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
        self._oidc = OidcLogin(
            live.authenticator, self._services.keyring, live.perimeter.public_url
        )

    async def open_link(self, request: Request) -> Response:
        link = self._live.oauth.opened_link(request.path_params["link"])
        if link is None:
            message = "This link has expired. Ask your agent to try again, for a new one."
            raise Refusal(RefusalType.NOT_FOUND, message)
        if link["issuer"] != BUILT_IN_ISSUER:
            return await self._oidc.begin(link["issuer"], link)
        if request.method == "GET":
            return _SITE.page("token.html", title=f"Sign in to {link['upstream']}")
        token = (await form_of(request)).get("token", "").strip()
        resource = f"{self._live.perimeter.public_url}/mcp/{link['upstream']}"
        caller = await self._live.authenticator.authenticate(f"Bearer {token}", resource)
        return await self._send_to_upstream(link, caller)

    def is_for_a_host(self, request: Request) -> bool:
        """Return whether a callback ends a sign-in that the authorization server began."""
        return "authorize" in self._oidc.state(request)

    async def callback(self, request: Request) -> Response:
        """Take the answer of the caller's issuer, or later that of the upstream's provider."""
        state = self._oidc.state(request)
        if "pending" not in state:
            return await self._send_to_upstream(state["then"], await self._oidc.finish(request))
        pending, caller = Pending(**state["pending"]), Caller(**state["caller"])
        name = pending.upstream
        await self._live.oauth.finish(pending, self._upstream(name), caller, query_of(request))
        await record_act(self._services, "login", caller.subject, name, [])
        text = "You can close this page, and go back to your agent."
        return self._oidc.cookie.clear(_SITE.notice(f"Signed in to {name}", text))

    async def _send_to_upstream(self, link: Object, caller: Caller) -> Response:
        # Otherwise somebody could send their link to another person, and get that person's account.
        if caller.key != link["owner"]:
            raise Refusal(RefusalType.DENIED, "This link was made for somebody else.")
        name = link["upstream"]
        url, pending = await self._live.oauth.begin(
            name, self._upstream(name), self._oidc.redirect_uri
        )
        owner = {"issuer": caller.issuer, "subject": caller.subject, "tenant": caller.tenant}
        return self._oidc.redirect(url, {"pending": asdict(pending), "caller": owner})

    def _upstream(self, name: str) -> UpstreamSettings:
        upstream = self._live.release.settings.upstreams.get(name)
        if upstream is None or not isinstance(upstream.credential, OAuthSettings):
            raise Refusal(RefusalType.NOT_FOUND, f"{name} no longer needs a sign-in.")
        return upstream
