"""The authorization endpoint: asks the person, sends them to the provider, and gives out a code.

The provider sees one client for all hosts, and would not ask again for another host. So the person
is asked here every time, and only their answer sets the cookie that the callback needs.
"""

import hmac
import time
from dataclasses import asdict
from typing import Any
from urllib.parse import urlsplit

from authlib.oauth2 import OAuth2Error
from authlib.oauth2.rfc6749 import AuthorizationCodeGrant, InvalidClientError, InvalidRequestError
from starlette.requests import Request
from starlette.responses import Response

from pratique.authserver import clients
from pratique.authserver.clients import HostClient
from pratique.authserver.cookies import SealedCookie
from pratique.authserver.documents import Documents
from pratique.authserver.lifecycle import CODE_LIFETIME, Lifecycle, new_secret
from pratique.authserver.oidc import FLOW_LIFETIME, OidcLogin
from pratique.authserver.pages import Site, form_of, query_of
from pratique.authserver.people import S256Only
from pratique.authserver.protocol import ClientRequest, Server, parameters_in
from pratique.core import strictjson
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.identity.scopes import known_scopes
from pratique.identity.signin import BrowserSignIn
from pratique.net.codeflow import Flow, is_answer_to
from pratique.runtime.building import LoadedRelease
from pratique.store.grants import HostGrant

MAX_REQUEST = 2200
"""What is kept of a request, in bytes, must fit into a cookie."""

_KEPT = ("response_type", "state", "code_challenge", "code_challenge_method")
_SITE = Site("pratique.authserver")


class _Authorization(AuthorizationCodeGrant[Any, Any, Any]):
    server: Server[None]
    code: str
    resource: str

    def validate_requested_scope(self) -> None:
        """Check the resource instead. Unknown scopes are left out (RFC 6749 section 3.3)."""
        self.resource = self.server.resource(self.request)

    def generate_authorization_code(self) -> str:
        return self.code

    def save_authorization_code(self, code: str, request: Any) -> None:
        """Do nothing, since the code is derived from a grant that is stored already."""


class ConsentPage:
    """Answers one request, by the release that is loaded when it arrives."""

    def __init__(
        self,
        live: LoadedRelease,
        lifecycle: Lifecycle,
        sign_in: BrowserSignIn,
        documents: Documents,
    ) -> None:
        self._live = live
        self._url = live.perimeter.public_url
        self._lifecycle = lifecycle
        self._sign_in = sign_in
        self._documents = documents
        self._keyring = lifecycle.keyring
        self._oidc = OidcLogin(live.authenticator, self._keyring, self._url)
        self._cookie = SealedCookie("pratique-consent", self._keyring, self._url)

    async def authorize(self, request: Request) -> Response:
        """Show the question for a GET, and take its answer for a POST to the same URL."""
        try:
            parameters = parameters_in(request.scope["query_string"])
            client = await self._client(parameters.get("client_id", ""))
            asked = self._checked(client, {**parameters, "client_id": client.id})
            kept = self._kept(asked)
        except OAuth2Error as error:
            return self._refuse(error)
        browser = (self._cookie.read(request) or {}).get("id") or new_secret()
        shown = strictjson.dumps(kept).decode()
        csrf = self._keyring.blind(f"consent {browser} {shown}")
        if request.method == "GET":
            page = _question(client, kept, csrf)
            return self._cookie.write(page, {"id": browser}, FLOW_LIFETIME)
        form = await form_of(request)
        if not hmac.compare_digest(form.get("csrf", "").encode(), csrf.encode()):
            message = "This form has expired, or is from another browser. Begin again."
            raise Refusal(RefusalType.FORBIDDEN_ORIGIN, message)
        if form.get("answer") != "allow":
            return _answer(asked, None)
        url, flow = await self._sign_in.begin(self._oidc.redirect_uri, kept["scope"].split())
        state = {"issuer": flow.issuer, "flow": asdict(flow), "authorize": kept}
        return self._oidc.redirect(url, state)

    async def callback(self, request: Request) -> Response:
        """Take the provider's answer, and send the browser back to the host."""
        state, query = self._oidc.state(request), query_of(request)
        kept, flow = state["authorize"], Flow(**state["flow"])
        if not is_answer_to(flow, query):
            message = "This answer belongs to another sign-in. Begin again."
            raise Refusal(RefusalType.UNAUTHENTICATED, message)
        asked = self._checked(HostClient(kept["client_id"], "", (kept["redirect_uri"],)), kept)
        if query.get("error") == "access_denied":
            return self._oidc.cookie.clear(_answer(asked, None))
        scopes = tuple(kept["scope"].split())
        person, session = await self._sign_in.open_session(flow, query, scopes)
        grant = HostGrant(
            id=new_secret(),
            secret=new_secret(),
            owner=person.key,
            client=kept["client_id"],
            redirect_uri=kept["redirect_uri"],
            code_challenge=kept["code_challenge"],
            resource=asked.resource,
            scopes=scopes,
            session=session,
            began_at=time.time(),
            expires_at=time.time() + CODE_LIFETIME,
        )
        await self._lifecycle.begin(grant)
        asked.code = self._lifecycle.token_for(grant, 0)
        return self._oidc.cookie.clear(_answer(asked, grant))

    async def _client(self, client_id: str) -> HostClient:
        if clients.DOCUMENT_URL.fullmatch(client_id):
            return await self._documents.client(client_id, self._live.egress)
        if client := clients.registered(client_id, self._keyring):
            return client
        raise InvalidClientError(
            "It is not registered here, or its registration has expired. "
            "Remove this server from the application, and add it again."
        )

    def _checked(self, client: HostClient, parameters: dict[str, str]) -> _Authorization:
        server = Server(self._url, {client.id: client}, None)
        server.register_grant(_Authorization, [S256Only()])
        asked = server.get_consent_grant(ClientRequest(self._url, parameters))
        assert isinstance(asked, _Authorization)
        return asked

    def _kept(self, asked: _Authorization) -> Object:
        """Return what the person is asked to allow, as the parameters of a request."""
        settings, given = self._live.release.settings, asked.request.form
        known = known_scopes(settings)
        wanted = [each for each in dict.fromkeys(given.get("scope", "").split()) if each in known]
        kept = {
            **{name: given[name] for name in _KEPT if name in given},
            "client_id": asked.client.id,
            "redirect_uri": asked.redirect_uri,
            "resource": asked.resource,
            "scope": " ".join(wanted or (settings.auth.scopes if settings.auth else ())),
        }
        if len(strictjson.dumps(kept)) > MAX_REQUEST:
            raise InvalidRequestError("Its state, scopes and URLs are too long.")
        return kept

    def _refuse(self, error: OAuth2Error) -> Response:
        """Show an error. Anybody can register a URI, so the way back is a link and no redirect."""
        back = None
        if error.redirect_uri:
            redirect = Server(self._url, {}, None).handle_error_response(None, error)
            back = redirect.headers["location"]
        return _SITE.page("refused.html", 400, title="Not signed in", error=error, back=back)


def _question(client: HostClient, kept: Object, csrf: str) -> Response:
    return _SITE.page(
        "consent.html",
        title=f"Allow {client.name or 'this application'}?",
        publisher=urlsplit(client.id).netloc,
        asked=kept,
        is_local=not kept["redirect_uri"].lower().startswith("https://"),
        csrf=csrf,
    )


def _answer(asked: _Authorization, grant: HostGrant | None) -> Response:
    """Return the redirect to the host, with a code or else with `access_denied`."""
    return asked.server.create_authorization_response(asked.request, grant, asked)
