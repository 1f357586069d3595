"""The grants by which a host gets, renews and revokes a person's tokens."""

import time
from dataclasses import dataclass
from typing import Any

from authlib.oauth2.rfc6749 import AuthorizationCodeGrant, RefreshTokenGrant
from authlib.oauth2.rfc7009 import RevocationEndpoint
from authlib.oauth2.rfc7636 import CodeChallenge

from pratique.authserver.clients import HostClient
from pratique.authserver.lifecycle import Lifecycle, Presented, access_ends_at
from pratique.authserver.protocol import (
    ClientRequest,
    Server,
    invalid_target,
    narrowed,
    token_answer,
)
from pratique.core.strictjson import Object
from pratique.identity.access_tokens import AccessTokenClaims
from pratique.store.grants import HostGrant


@dataclass(frozen=True)
class Held:
    """The code or token that a request presents, if it is authentic."""

    lifecycle: Lifecycle
    presented: Presented | None


class S256Only(CodeChallenge):
    SUPPORTED_CODE_CHALLENGE_METHOD = ["S256"]  # noqa: RUF012

    def get_authorization_code_challenge_method(self, authorization_code: Any) -> str:
        return "S256"


class _Credential:
    """Shows a grant to Authlib, as its code or as its token."""

    def __init__(self, presented: Presented) -> None:
        self.presented = presented
        self.grant = presented.grant
        self.code_challenge = presented.grant.code_challenge

    def check_client(self, client: HostClient) -> bool:
        return client.id == self.grant.client

    def get_redirect_uri(self) -> str:
        return self.grant.redirect_uri


class CodeGrant(AuthorizationCodeGrant[Any, Any, Any]):
    TOKEN_ENDPOINT_AUTH_METHODS = ["none"]  # noqa: RUF012
    server: Server[Held]

    def query_authorization_code(self, code: str, client: HostClient) -> _Credential | None:
        presented = self.server.context.presented
        if presented and presented.generation == 0 and presented.grant.client == client.id:
            return _Credential(presented)
        return None

    async def issue(self) -> Object:
        grant = self.request.authorization_code.grant
        _require_same_resource(self.server, self.request, grant)
        return _answer(self.server, await self.server.context.lifecycle.redeem(grant), grant.scopes)


class RefreshGrant(RefreshTokenGrant[Any, Any, Any]):
    TOKEN_ENDPOINT_AUTH_METHODS = ["none"]  # noqa: RUF012
    server: Server[Held]

    def authenticate_refresh_token(self, refresh_token: str) -> _Credential | None:
        presented = self.server.context.presented
        return _Credential(presented) if presented and presented.generation else None

    def _validate_token_scope(self, token: Any) -> None:
        """Refuse no scope, since hosts repeat those that were left out. `issue` adds none."""

    async def issue(self) -> Object:
        presented = self.request.refresh_token.presented
        _require_same_resource(self.server, self.request, presented.grant)
        grant = await self.server.context.lifecycle.refresh(presented)
        return _answer(self.server, grant, narrowed(grant.scopes, self.request))


class Revocation(RevocationEndpoint[Any, Any, Any]):
    CLIENT_AUTH_METHODS = ["none"]  # noqa: RUF012
    server: Server[Held]

    def query_token(self, token_string: str, token_type_hint: str) -> _Credential | None:
        presented = self.server.context.presented
        return _Credential(presented) if presented else None

    async def revoke(self, request: ClientRequest) -> None:
        """End the token's whole grant. An unknown token is no error (RFC 7009 section 2.2)."""
        if token := self.authenticate_token(request, self.authenticate_endpoint_client(request)):
            await self.server.context.lifecycle.withdraw(token.grant, "its host revoked it")


def _require_same_resource(server: Server[Held], request: Any, grant: HostGrant) -> None:
    if "resource" in request.form and server.resource(request) != grant.resource:
        raise invalid_target("The person allowed another resource.")


def _answer(server: Server[Held], grant: HostGrant, scopes: tuple[str, ...]) -> Object:
    lifecycle = server.context.lifecycle
    granted = tuple(scope for scope in scopes if scope in grant.session.scopes)
    access = AccessTokenClaims(
        server.url, grant.resource, granted, access_ends_at(grant), grant=grant.id
    )
    answer = token_answer(access, lifecycle.keyring, time.time())
    if grant.session.refresh_token:
        answer["refresh_token"] = lifecycle.token_for(grant, grant.generation)
    return answer
