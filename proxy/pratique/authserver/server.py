"""The authorization server that stands in front of an identity provider.

Hosts register and sign in here, so the provider needs to know only one client: the proxy.
"""

from starlette.requests import Request
from starlette.responses import Response

from pratique.authserver.consent import ConsentPage
from pratique.authserver.documents import Documents
from pratique.authserver.endpoints import Endpoints
from pratique.authserver.lifecycle import Lifecycle
from pratique.core.refusals import Refusal, RefusalType
from pratique.credentials.service import CALLBACK
from pratique.identity.challenges import SERVER_METADATA_PATH
from pratique.runtime.runtime import Runtime


class AuthorizationRoutes:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._documents = Documents()

    async def answer(self, request: Request) -> Response:
        live, services = self._runtime.live, self._runtime.services
        auth = live.release.settings.auth
        if auth is None or (issuer := auth.behind_server) is None:
            raise _nothing_here()
        sign_in = live.authenticator.browser_sign_in(issuer.issuer)
        lifecycle = Lifecycle(services, issuer, sign_in)
        consent = ConsentPage(live, lifecycle, sign_in, self._documents)
        endpoints = Endpoints(live, services, lifecycle)
        pages = {
            ("GET", "/oauth/authorize"): consent.authorize,
            ("POST", "/oauth/authorize"): consent.authorize,
            ("GET", CALLBACK): consent.callback,
        }
        calls = {
            ("GET", SERVER_METADATA_PATH): endpoints.metadata,
            ("POST", "/oauth/register"): endpoints.register,
            ("POST", "/oauth/token"): endpoints.token,
            ("POST", "/oauth/revoke"): endpoints.revoke,
        }
        route = request.method, request.scope["path"]
        if route in pages:
            return await pages[route](request)
        if route in calls:
            return await endpoints.answer(calls[route], request)
        raise _nothing_here()


def _nothing_here() -> Refusal:
    return Refusal(RefusalType.NOT_FOUND, "There is nothing here.")
