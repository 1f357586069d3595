"""Connects Authlib's authorization server to Starlette.

Authlib checks each request and writes each answer. It is synchronous, so whatever it needs is
fetched first, and whatever it allows is stored afterwards.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any, Generic, TypeVar
from urllib.parse import parse_qsl

from authlib.oauth2 import OAuth2Error
from authlib.oauth2.rfc6749 import (
    AuthorizationServer,
    ClientMixin,
    InvalidRequestError,
    OAuth2Request,
)
from authlib.oauth2.rfc6749.requests import BasicOAuth2Payload
from authlib.oauth2.rfc9207 import IssuerParameter
from starlette.responses import JSONResponse, Response

from pratique.core.strictjson import Object
from pratique.identity.access_tokens import AccessTokenClaims
from pratique.keys.keyring import Keyring

Context = TypeVar("Context")

_ROUTE = re.compile(r"((?i:https?)://[^/]+)(/mcp|/(?:mcp|a2a)/[A-Za-z0-9_.-]{1,200})/?")


class ClientRequest(OAuth2Request[Any, Any]):
    """A request, whose parameters come from its query or from its form but never from both."""

    def __init__(self, url: str, parameters: Mapping[str, str], authorization: str = "") -> None:
        super().__init__("POST", url, headers={"Authorization": authorization})
        self.payload = BasicOAuth2Payload(parameters)

    @property
    def form(self) -> Mapping[str, str]:
        return self.payload.data


class Server(AuthorizationServer[Any, Any, Response], Generic[Context]):
    """Serves one request. `context` is whatever its grant needs to do its work."""

    defer_anonymous_errors = False

    def __init__(self, url: str, clients: Mapping[str, ClientMixin], context: Context) -> None:
        super().__init__()
        self.url = url
        self.context = context
        self._clients = clients
        self.register_extension(_Issuer(url))

    def query_client(self, client_id: str) -> ClientMixin | None:
        return self._clients.get(client_id)

    def create_oauth2_request(self, request: ClientRequest) -> ClientRequest:
        return request

    def send_signal(self, name: str, *args: Any, **kwargs: Any) -> None:
        """Ignore the signal, since nothing listens."""

    def handle_response(
        self, status: int | None, body: Object | str | None, headers: list[tuple[str, str]]
    ) -> Response:
        kind = JSONResponse if isinstance(body, dict) else Response
        return kind(body, status or 200, dict(headers))

    def resource(self, request: OAuth2Request[Any, Any]) -> str:
        """Return the route that a request names (RFC 8707), as the proxy spells it.

        Any name counts as a route, so that a stranger can't find the upstreams.
        """
        route = _ROUTE.fullmatch(request.payload.data.get("resource", ""))
        if not route or _origin(route[1]) != _origin(self.url):
            raise invalid_target("resource must be the URL of one of this proxy's routes.")
        return self.url + route[2]


class _Issuer(IssuerParameter):
    def __init__(self, url: str) -> None:
        self._url = url

    def get_issuer(self) -> str:
        return self._url


def parameters_in(encoded: bytes) -> dict[str, str]:
    """Read a query or a form. An empty parameter counts as absent (RFC 6749 section 3.1)."""
    pairs = parse_qsl(encoded.decode("latin-1"))
    if len(parameters := dict(pairs)) < len(pairs):
        raise InvalidRequestError("A parameter is repeated.")
    return parameters


def invalid_target(description: str) -> OAuth2Error:
    return OAuth2Error(description, error="invalid_target")


def narrowed(scopes: Iterable[str], request: OAuth2Request[Any, Any]) -> tuple[str, ...]:
    """Return those of the scopes that a request asks for, or all if it names none."""
    asked = (request.payload.scope or "").split()
    return tuple(scope for scope in scopes if scope in asked or not asked)


def token_answer(access: AccessTokenClaims, keyring: Keyring, now: float) -> Object:
    return {
        "access_token": access.as_token(keyring),
        "token_type": "Bearer",
        "expires_in": max(1, int(access.expires_at - now)),
        **({"scope": " ".join(access.scopes)} if access.scopes else {}),
    }


def _origin(url: str) -> str:
    url = url.lower()
    return url.removesuffix(":443" if url.startswith("https:") else ":80")
