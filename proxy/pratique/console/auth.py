"""Decides who may reach the console, and signs people in and out.

No token that a host holds is accepted here, so an agent can never approve its own call.
"""

import hmac
import re
from dataclasses import dataclass

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from pratique.approvals.authority import Person
from pratique.authserver.cookies import SealedCookie
from pratique.authserver.oidc import OidcLogin
from pratique.authserver.pages import Site, query_of
from pratique.console import passes
from pratique.console.access import Access, access_of
from pratique.console.passes import Role
from pratique.core.caller import Caller
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.identity.authenticator import Authenticator
from pratique.identity.perimeter import is_loopback_origin, require_console_origin
from pratique.net.asgi import Exchange
from pratique.runtime.runtime import Runtime
from pratique.runtime.services import Services
from pratique.workspace.settings import Settings

CSRF_HEADER = "x-csrf-token"
SITE = Site("pratique.console", "pratique.authserver")

_AUTH = "pratique.console_auth"
_ONE_APPROVAL = re.compile("/approvals/[0-9a-f]{16}")
"""The only pages to which a link may ask that a sign-in returns."""


async def guard(app: ASGIApp, runtime: Runtime, scope: Scope, receive: Receive, send: Send) -> None:
    """Refuse a request from the wrong host, origin or account before `app` routes it."""
    exchange = Exchange(scope, receive, send)
    live = runtime.live
    settings = live.release.settings
    try:
        exchange.require_single_headers()
        origin = require_console_origin(settings, exchange.headers, scope["scheme"])
        if settings.auth is None:
            exchange.require_own_account()
    except Refusal as refusal:
        await exchange.refuse(refusal)
    else:
        auth = ConsoleAuth(runtime.services, settings, live.authenticator, origin)
        await app({**scope, _AUTH: auth}, receive, send)


@dataclass(frozen=True)
class Visitor:
    """A person who is signed in to the console, or who holds a token for its API."""

    access: Access
    csrf: str | None
    """The session's CSRF token. An API token needs none, since no browser sends one by itself."""

    def has_csrf(self, sent: str) -> bool:
        return not self.csrf or hmac.compare_digest(sent.encode(), self.csrf.encode())

    def require_csrf(self, sent: str) -> None:
        if not self.has_csrf(sent):
            message = "This form is not from this session. Load the page again."
            raise Refusal(RefusalType.FORBIDDEN_ORIGIN, message)


class ConsoleAuth:
    """Handles the session of one request, by the settings that are in force when it arrives."""

    def __init__(
        self, services: Services, settings: Settings, authenticator: Authenticator, origin: str
    ) -> None:
        self.team = settings.console
        self.origin = origin
        self.notice = SealedCookie("pratique-notice", services.keyring, origin)
        self._retention = settings.retention
        self._services = services
        self._oidc = OidcLogin(authenticator, services.keyring, origin)
        self._cookie = SealedCookie("pratique-console", services.keyring, origin)
        # A browser sends a cookie to every port of the host, so other servers may receive it. That
        # is safe only under HTTPS at a name of its own, where they would need the certificate.
        self._is_cookie_shared = is_loopback_origin(origin) or not origin.startswith("https://")

    def may_read(self, visitor: Visitor, request: Request) -> bool:
        """Return whether a GET is allowed. A cookie that other servers receive is not enough."""
        return not self._is_cookie_shared or visitor.has_csrf(request.headers.get(CSRF_HEADER, ""))

    async def visitor(self, request: Request) -> Visitor:
        """Return who sent the request. Call `may_read` or `require_csrf` before serving them."""
        if "authorization" in request.headers:
            token, csrf = (
                request.headers["authorization"].strip(" \t").removeprefix("Bearer "),
                None,
            )
            holder = await passes.holder_of(self._services, "token", token)
        else:
            session = self._session(request)
            holder = await passes.holder_of(self._services, "session", session)
            csrf = self._csrf(session)
        if holder is None:
            message = "Sign in first. For a link, run: pratique console"
            raise Refusal(RefusalType.UNAUTHENTICATED, message)
        if "role" in holder:
            return Visitor(Access(Person(holder["name"]), Role[holder["role"]]), csrf)
        # The current settings decide, so that removing a group holds at once.
        return Visitor(access_of(Caller(**holder["caller"]), self.team), csrf)

    async def enter(self, request: Request) -> Response:
        """Begin a session for a one-time link, or else send the browser to the team's issuer."""
        query = query_of(request)
        code, page = query.get("code"), query.get("page", "")
        if self.team and code is None:
            then = {"page": page} if _ONE_APPROVAL.fullmatch(page) else {}
            return await self._oidc.begin(self.team.issuer, then)
        if holder := await passes.holder_of(self._services, "link", code or "", spend=True):
            return await self._begin_session(holder)
        message = "This link has been used, or has expired. For another, run: pratique console"
        raise Refusal(RefusalType.DENIED, message)

    async def callback(self, request: Request) -> Response:
        """Begin a session for a person who returns from the issuer, if they have a role."""
        caller, _ = await self._oidc.finish(request)
        access_of(caller, self.team)
        self._services.people.note(caller, self._retention.names)
        names = ("issuer", "subject", "tenant", "groups", "roles")
        holder = {"name": caller.subject, "caller": {name: getattr(caller, name) for name in names}}
        holder["page"] = self._oidc.state(request)["then"].get("page", "/")
        return self._oidc.cookie.clear(await self._begin_session(holder))

    async def personal_token(self, request: Request, visitor: Visitor) -> str:
        if visitor.csrf is None:
            raise Refusal(RefusalType.DENIED, "Only a browser's session can make a token.")
        name = visitor.access.person.name
        return await passes.personal_token(self._services, name, self._session(request))

    async def sign_out(self, request: Request) -> Response:
        await passes.holder_of(self._services, "session", self._session(request), spend=True)
        return self._cookie.clear(RedirectResponse("/", 303))

    async def _begin_session(self, holder: Object) -> Response:
        session = await passes.issue(self._services, "session", holder)
        page = holder.get("page", "/")
        response: Response = RedirectResponse(page, 303)
        if self._is_cookie_shared:
            response = SITE.page("open.html", token=self._csrf(session), page=page)
        return self._cookie.write(response, {"id": session}, passes.LIFETIME)

    def _csrf(self, session: str) -> str:
        return self._services.keyring.blind(f"csrf {session}")

    def _session(self, request: Request) -> str:
        return str((self._cookie.read(request) or {}).get("id"))


def auth_of(request: Request) -> ConsoleAuth:
    """Return what `guard` attached to a request that it let through."""
    auth: ConsoleAuth = request.scope[_AUTH]
    return auth
