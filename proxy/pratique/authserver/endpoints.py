"""The authorization server's endpoints that a host calls without a browser, and its metadata."""

import logging
from collections.abc import Awaitable, Callable
from typing import Any

from authlib.oauth2 import OAuth2Error
from authlib.oauth2.rfc6749 import ClientMixin, UnsupportedTokenTypeError
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from pratique.authserver import clients, workloads
from pratique.authserver.clients import HostClient
from pratique.authserver.lifecycle import Lifecycle, Presented
from pratique.authserver.pages import exchange_of
from pratique.authserver.people import CodeGrant, Held, RefreshGrant, Revocation, S256Only
from pratique.authserver.protocol import ClientRequest, Server, parameters_in
from pratique.authserver.workloads import WORKLOAD_GRANTS, Checks, PrivateKeyJwt, WorkloadClient
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.identity.access_tokens import read_access
from pratique.identity.scopes import known_scopes
from pratique.net.oauth import object_in
from pratique.runtime.building import LoadedRelease
from pratique.runtime.services import Services
from pratique.workspace.references import MissingSecret

MAX_FORM = 64 << 10

_UNREADABLE = "The client's secret or key can't be read. The log has the cause."

log = logging.getLogger(__name__)


class Endpoints:
    """Answers one request, by the release that is loaded when it arrives."""

    def __init__(self, live: LoadedRelease, services: Services, lifecycle: Lifecycle) -> None:
        self._live = live
        self._url = live.perimeter.public_url
        self._services = services
        self._lifecycle = lifecycle

    async def answer(
        self, endpoint: Callable[[Request], Awaitable[Response]], request: Request
    ) -> Response:
        """Run an endpoint, and give its failure the form of an OAuth error."""
        try:
            response = await endpoint(request)
        except OAuth2Error as error:
            response = Server(self._url, {}, None).handle_error_response(None, error)
        except Refusal as refusal:
            response = _failure(refusal)
        except MissingSecret as missing:
            log.error("a client can't be authenticated: %s", missing)
            response = _failure(Refusal(RefusalType.ISSUER_UNAVAILABLE, _UNREADABLE))
        response.headers.update(self._live.perimeter.cors(request.headers.get("origin")))
        return response

    async def metadata(self, request: Request) -> Response:
        """Describe the server (RFC 8414)."""
        base = f"{self._url}/oauth"
        scopes = known_scopes(self._live.release.settings)
        document: Object = {
            "issuer": self._url,
            "authorization_endpoint": f"{base}/authorize",
            "token_endpoint": f"{base}/token",
            "registration_endpoint": f"{base}/register",
            "revocation_endpoint": f"{base}/revoke",
            **({"scopes_supported": scopes} if scopes else {}),
            "response_types_supported": ["code"],
            "response_modes_supported": ["query"],
            "grant_types_supported": [
                *clients.GRANT_TYPES,
                *(each.GRANT_TYPE for each in WORKLOAD_GRANTS),
            ],
            "code_challenge_methods_supported": ["S256"],
            "token_endpoint_auth_methods_supported": ["none", *workloads.AUTH_METHODS],
            "token_endpoint_auth_signing_alg_values_supported": workloads.SIGNING_ALGORITHMS,
            "revocation_endpoint_auth_methods_supported": ["none"],
            "client_id_metadata_document_supported": True,
            "authorization_response_iss_parameter_supported": True,
        }
        return JSONResponse(document)

    async def register(self, request: Request) -> Response:
        metadata = object_in(await exchange_of(request).raw_body(clients.MAX_METADATA))
        return JSONResponse(clients.register(metadata, self._services.keyring), 201)

    async def token(self, request: Request) -> Response:
        message = await self._message(request)
        server: Server[Any]
        if (grant_type := message.payload.grant_type) in clients.GRANT_TYPES:
            name = "code" if grant_type == CodeGrant.GRANT_TYPE else "refresh_token"
            presented = await self._lifecycle.find(message.form.get(name, ""))
            server = self._for_host(message, presented)
        else:
            server = self._for_workloads()
        grant: Any = server.get_token_grant(message)
        grant.validate_token_request()
        return JSONResponse(await grant.issue())

    async def revoke(self, request: Request) -> Response:
        message = await self._message(request)
        token = message.form.get("token", "")
        presented = await self._lifecycle.find(token)
        if access := read_access(token, self._services.keyring):
            if access.grant is None:
                raise UnsupportedTokenTypeError("A workload's token lasts until it expires.")
            grant = await self._services.grants.get(access.grant)
            presented = Presented(grant, grant.generation) if grant else None
        await Revocation(self._for_host(message, presented)).revoke(message)
        return JSONResponse({})

    async def _message(self, request: Request) -> ClientRequest:
        parameters = parameters_in(await exchange_of(request).raw_body(MAX_FORM))
        return ClientRequest(self._url, parameters, request.headers.get("authorization", ""))

    def _for_host(self, message: ClientRequest, presented: Presented | None) -> Server[Held]:
        """Return a server that knows the request's host.

        A grant vouches for its own host, so it outlasts a registration, and needs no document.
        """
        client_id = message.payload.client_id or ""
        client = HostClient(clients.short_id(client_id))
        is_known = (
            (presented and presented.grant.client == client.id)
            or clients.DOCUMENT_URL.fullmatch(client_id)
            or clients.registered(client_id, self._services.keyring)
        )
        known = {client_id: client} if is_known else {}
        server = Server(self._url, known, Held(self._lifecycle, presented))
        server.register_grant(CodeGrant, [S256Only()])
        server.register_grant(RefreshGrant)
        return server

    def _for_workloads(self) -> Server[Checks]:
        auth, verifier = self._live.release.settings.auth, self._live.authenticator.access
        assert auth and verifier
        known: dict[str, ClientMixin] = {
            each.id: WorkloadClient(each, self._services.references) for each in auth.clients
        }
        server = Server(self._url, known, Checks(self._services, verifier))
        audiences = [self._url, f"{self._url}/oauth/token"]
        server.register_client_auth_method("private_key_jwt", PrivateKeyJwt(audiences))
        for grant in WORKLOAD_GRANTS:
            server.register_grant(grant)
        return server


def _failure(refusal: Refusal) -> Response:
    """Return a refusal as an OAuth error. Only `invalid_grant` makes a host forget its tokens."""
    status, description = refusal.type.status, refusal.message
    code = "temporarily_unavailable" if status >= 500 else "invalid_request"
    if refusal.type is RefusalType.UNAUTHENTICATED:
        status, code = 400, "invalid_grant"
    return JSONResponse({"error": code, "error_description": description}, status)
