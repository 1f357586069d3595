"""Sends a request to an OAuth provider's endpoint, and authenticates the proxy as its client."""

import base64
import re
import secrets
import time
from dataclasses import dataclass, field
from urllib.parse import quote_plus, urlencode

from pratique.core import strictjson
from pratique.core.strictjson import Object
from pratique.net.http import Fetched, HttpClient, Unreachable

ASSERTION = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
BEARER_TOKEN = re.compile(r"[\x21-\x7e]{1,16384}")

_PARAMETER = re.compile(r'\b(\w+) *= *(?:"((?:[^"\\]|\\.)*)"|([^\s,"]+))')
_SCOPE = re.compile(r"[\x21\x23-\x5b\x5d-\x7e]+")

# Only these codes are repeated. The rest of an error is free text, which may hold a token or
# instructions for the model.
_CODES = {
    "invalid_request",
    "invalid_grant",
    "invalid_client",
    "unauthorized_client",
    "unsupported_grant_type",
    "invalid_scope",
    "invalid_target",
    "access_denied",
    "invalid_redirect_uri",
    "invalid_client_metadata",
    "consent_required",
    "interaction_required",
    "login_required",
    "bad_refresh_token",
}


@dataclass(eq=False)
class ProviderError(Exception):
    """A provider refused or failed. `cause` repeats none of its words but a standard `code`."""

    cause: str
    code: str | None = None
    is_outage: bool = False

    def __str__(self) -> str:
        return self.cause


@dataclass(frozen=True)
class Client:
    """Holds the proxy's id at a provider, and the secret or key that goes with it."""

    id: str
    secret: str | None = field(default=None, repr=False)
    posts_secret: bool = False
    private_key: str | None = field(default=None, repr=False)
    key_id: str | None = None
    certificate: str | None = None

    def proof(self, audience: str) -> tuple[dict[str, str], dict[str, str]]:
        """Return the headers and the form fields that authenticate this client."""
        if self.private_key:
            assertion = _assertion(self, self.private_key, audience)
            return {}, {
                "client_id": self.id,
                "client_assertion_type": ASSERTION,
                "client_assertion": assertion,
            }
        if self.secret and not self.posts_secret:
            # Both parts are form-encoded first (RFC 6749 section 2.3.1).
            pair = f"{quote_plus(self.id)}:{quote_plus(self.secret)}"
            return {"authorization": "Basic " + base64.b64encode(pair.encode()).decode()}, {}
        return {}, {"client_id": self.id, **({"client_secret": self.secret} if self.secret else {})}


async def post(
    http: HttpClient, url: str, form: Object, client: Client, audience: str | None = None
) -> Object:
    """Post a form without its empty fields, and return the JSON answer.

    `audience` is that of the client's signed assertion, and defaults to `url`.
    """
    headers, proof = client.proof(audience or url)
    headers |= {"content-type": "application/x-www-form-urlencoded", "accept": "application/json"}
    body = urlencode({name: value for name, value in {**form, **proof}.items() if value}).encode()
    try:
        return answer_in(await http.fetch("POST", url, headers=headers, body=body))
    except Unreachable as error:
        raise ProviderError(f"the provider was asked, but {error}", is_outage=True) from None


def answer_in(fetched: Fetched) -> Object:
    """Return the JSON of a successful response, or raise `ProviderError`."""
    answer = object_in(fetched.body)
    if fetched.status >= 500 or fetched.status in (408, 429):
        raise ProviderError(f"the provider answered with HTTP {fetched.status}", is_outage=True)
    if "error" in answer and str(answer["error"]) in _CODES:
        raise declined_with(answer["error"])
    if fetched.status not in (200, 201):
        raise ProviderError(f"the provider answered with HTTP {fetched.status}")
    return answer


def scopes_wanted(challenge: str) -> tuple[str, ...]:
    """Return the scopes that an `insufficient_scope` challenge names (RFC 6750 section 3.1)."""
    found = _PARAMETER.findall(challenge[:8192])
    given = {name.lower(): quoted or bare for name, quoted, bare in found}
    scopes = given.get("scope", "").split() if given.get("error") == "insufficient_scope" else []
    return tuple(dict.fromkeys(scopes)) if all(map(_SCOPE.fullmatch, scopes)) else ()


def declined_with(code: str) -> ProviderError:
    return (
        ProviderError(f"the provider refused with {code}", code)
        if code in _CODES
        else ProviderError("the provider refused")
    )


def object_in(data: bytes) -> Object:
    """Return the JSON object in `data`. Anything else gives an empty object."""
    try:
        value = strictjson.loads(data)
    except strictjson.MalformedJson:
        return {}
    return value if isinstance(value, dict) else {}


def _assertion(client: Client, pem: str, audience: str) -> str:
    """Return a JWT that authenticates the client (RFC 7523).

    Entra knows a key by its certificate's thumbprint, and wants PS256 with that.
    """
    # These are slow to import, and only a client with a private key needs them.
    import jwt
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec, rsa

    try:
        key = serialization.load_pem_private_key(pem.encode(), None)
        certificate = (
            x509.load_pem_x509_certificate(client.certificate.encode())
            if client.certificate
            else None
        )
    except (ValueError, TypeError):
        raise ProviderError("private_key and certificate must be PEM, with no password") from None
    if not isinstance(key, rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey):
        raise ProviderError("private_key must be an RSA or an elliptic-curve key")
    algorithm = (
        f"ES{min(key.key_size, 512)}" if isinstance(key, ec.EllipticCurvePrivateKey) else "RS256"
    )
    header = {"kid": client.key_id} if client.key_id else {}
    if certificate:
        header["x5t#S256"] = jwt.utils.base64url_encode(
            certificate.fingerprint(hashes.SHA256())
        ).decode()
        algorithm = algorithm.replace("RS", "PS")
    now = int(time.time())
    claims = {"iss": client.id, "sub": client.id, "aud": audience, "jti": secrets.token_urlsafe(16)}
    return jwt.encode({**claims, "iat": now, "nbf": now, "exp": now + 120}, key, algorithm, header)


def seconds_in(value: object) -> float | None:
    """Return a number of seconds, which some providers send as a string or with a fraction."""
    return float(str(value)) if re.fullmatch(r"-?[0-9]{1,12}(\.[0-9]+)?", str(value)) else None
