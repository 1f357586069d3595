"""Sends a browser to an OpenID Connect issuer, and learns who the person is when it returns."""

from dataclasses import asdict

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from pratique.authserver.cookies import SealedCookie
from pratique.authserver.pages import query_of
from pratique.core.caller import Caller
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.credentials.service import CALLBACK
from pratique.identity.authenticator import Authenticator
from pratique.keys.keyring import Keyring
from pratique.net.codeflow import Flow
from pratique.store.grants import ProviderSession

FLOW_LIFETIME = 600
"""How many seconds a person has to sign in at a provider."""


class OidcLogin:
    """Runs sign-ins for the listener at `origin`. A cookie binds each one to its browser."""

    def __init__(self, authenticator: Authenticator, keyring: Keyring, origin: str) -> None:
        self.redirect_uri = origin + CALLBACK
        self.cookie = SealedCookie("pratique-flow", keyring, origin)
        self._authenticator = authenticator

    async def begin(self, issuer: str, then: Object, *, offline: bool = False) -> Response:
        """Return a redirect to the issuer. `then` is kept in the cookie for the callback.

        With `offline`, the issuer is also asked for a refresh token.
        """
        sign_in = self._authenticator.browser_sign_in(issuer)
        url, flow = await sign_in.begin(self.redirect_uri, () if offline else None)
        return self.redirect(url, {"issuer": issuer, "flow": asdict(flow), "then": then})

    def redirect(self, url: str, state: Object) -> Response:
        """Return a redirect to a provider, with a cookie that holds `state` until the callback."""
        return self.cookie.write(RedirectResponse(url, 303), state, FLOW_LIFETIME)

    def state(self, request: Request) -> Object:
        if state := self.cookie.read(request):
            return state
        message = "This sign-in has expired, or began in another browser. Begin again."
        raise Refusal(RefusalType.UNAUTHENTICATED, message)

    async def finish(self, request: Request) -> tuple[Caller, ProviderSession]:
        """Return the person who signed in and their tokens, given the request to the callback."""
        state = self.state(request)
        sign_in = self._authenticator.browser_sign_in(state["issuer"])
        return await sign_in.open_session(Flow(**state["flow"]), query_of(request), ())
