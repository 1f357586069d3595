"""The grants by which a headless agent gets a token, as itself or on a person's behalf."""

import hmac
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from authlib.oauth2.rfc6749 import (
    BaseGrant,
    ClientMixin,
    InvalidClientError,
    InvalidGrantError,
    InvalidRequestError,
    TokenEndpointMixin,
)
from authlib.oauth2.rfc7523 import JWTBearerClientAssertion
from joserfc import jwk
from joserfc.errors import JoseError
from msgspec.structs import replace

from pratique.authserver.protocol import Server, narrowed, token_answer
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.identity import access_tokens
from pratique.identity.access_tokens import AccessTokenClaims
from pratique.identity.access_verifier import AccessVerifier
from pratique.identity.authenticator import MAX_TOKEN
from pratique.runtime.services import Services
from pratique.workspace.access import WorkloadClientSettings
from pratique.workspace.references import MissingSecret, References

AUTH_METHODS = ["client_secret_basic", "client_secret_post", "private_key_jwt"]
SIGNING_ALGORITHMS = ["RS256", "PS256", "ES256", "ES384"]
MAX_ASSERTION_LIFETIME = 660
ACCESS_TOKEN = "urn:ietf:params:oauth:token-type:access_token"
JWT = "urn:ietf:params:oauth:token-type:jwt"


@dataclass(frozen=True)
class Checks:
    services: Services
    verifier: AccessVerifier


@dataclass(frozen=True)
class WorkloadClient(ClientMixin):
    settings: WorkloadClientSettings
    references: References

    def check_endpoint_auth_method(self, method: str, endpoint: str) -> bool:
        return (method == "private_key_jwt") == bool(self.settings.public_key)

    def check_client_secret(self, client_secret: str) -> bool:
        secret = self.references.expand(self.settings.secret or "")
        return bool(secret) and hmac.compare_digest(secret.encode(), client_secret.encode())

    def get_jwks(self) -> jwk.Key:
        pem = self.references.expand(self.settings.public_key or "")
        for kind in (jwk.ECKey, jwk.RSAKey):
            with suppress(ValueError, JoseError):
                return kind.import_key(pem)
        raise MissingSecret(f"the public_key of {self.settings.id} must be an RSA or EC key as PEM")


class PrivateKeyJwt(JWTBearerClientAssertion[WorkloadClient]):
    """Authenticates a client by a JWT that it signed (RFC 7523 section 2.2)."""

    CLIENT_AUTH_METHOD = "private_key_jwt"
    ALGORITHMS = SIGNING_ALGORITHMS

    def __init__(self, audiences: list[str]) -> None:
        super().__init__(validate_jti=False)
        self._audiences = audiences

    def __call__(self, query_client: Any, request: Any) -> WorkloadClient | None:
        try:
            return super().__call__(query_client, request)
        except (ValueError, TypeError):
            # Authlib fails on some malformed JWTs while it writes its own error.
            raise InvalidClientError("The assertion is malformed.") from None

    def get_audiences(self) -> list[str]:
        return self._audiences

    def verify_claims(self, claims: dict[str, Any]) -> None:
        super().verify_claims(claims)
        if not claims["exp"] <= time.time() + MAX_ASSERTION_LIFETIME:
            raise InvalidClientError("The assertion must expire within ten minutes.")


class _WorkloadGrant(BaseGrant[Any, Any], TokenEndpointMixin[Any, Any]):
    """`validate_token_request` finds the grounds for a token, and `issue` verifies them."""

    TOKEN_ENDPOINT_AUTH_METHODS = AUTH_METHODS
    server: Server[Checks]
    grounds: dict[str, Any]

    async def issue(self) -> Object:
        checks, now = self.server.context, time.time()
        resource, longest = self.server.resource(self.request), now + access_tokens.LIFETIME
        access = AccessTokenClaims(self.server.url, resource, (), int(longest), **self.grounds)
        try:
            caller = await checks.verifier.caller_for(access)
            await checks.services.revocations.require_not_barred(caller)
        except Refusal as refusal:
            if refusal.type not in (RefusalType.UNAUTHENTICATED, RefusalType.REVOKED):
                raise
            raise InvalidGrantError(quote(refusal.message, safe=" ,:/()'")) from None
        access = replace(
            access,
            scopes=narrowed(caller.scopes, self.request),
            expires_at=int(min(longest, caller.expires_at or longest)),
        )
        answer = token_answer(access, checks.services.keyring, now)
        if len(answer["access_token"]) > MAX_TOKEN:
            raise InvalidRequestError("The tokens are too long to be combined.")
        return answer

    def _client(self) -> str:
        return str(self.authenticate_token_endpoint_client().settings.id)

    def _parameter(self, name: str) -> str:
        if name not in self.request.form:
            raise InvalidRequestError(f"Missing '{name}' in request.")
        return self.request.form[name]


class ClientCredentials(_WorkloadGrant):
    GRANT_TYPE = "client_credentials"

    def validate_token_request(self) -> None:
        self.grounds = {"client": self._client()}


class JwtBearer(_WorkloadGrant):
    """Takes the JWT that a platform gave the workload (RFC 7523 section 2.1)."""

    GRANT_TYPE = "urn:ietf:params:oauth:grant-type:jwt-bearer"

    def validate_token_request(self) -> None:
        self.grounds = {"assertion": self._parameter("assertion")}


class Delegation(_WorkloadGrant):
    """Adds the workload to a caller's token as its actor (RFC 8693). It widens nothing."""

    GRANT_TYPE = "urn:ietf:params:oauth:grant-type:token-exchange"

    def validate_token_request(self) -> None:
        self.grounds = {"acts_for": self._token("subject_token")}
        if self.request.form.get("requested_token_type", ACCESS_TOKEN) != ACCESS_TOKEN:
            raise InvalidRequestError("Only access tokens are issued.")
        if "actor_token" in self.request.form:
            self.grounds["assertion"] = self._token("actor_token")
        else:
            self.grounds["client"] = self._client()

    async def issue(self) -> Object:
        try:
            return {**await super().issue(), "issued_token_type": ACCESS_TOKEN}
        except InvalidGrantError as error:
            # RFC 8693 section 2.2.2 has this code for a token that is not accepted.
            raise InvalidRequestError(error.description) from None

    def _token(self, name: str) -> str:
        if self._parameter(f"{name}_type") not in (ACCESS_TOKEN, JWT):
            raise InvalidRequestError(f"'{name}' must be an access token or a JWT.")
        return self._parameter(name)


WORKLOAD_GRANTS = (ClientCredentials, JwtBearer, Delegation)
