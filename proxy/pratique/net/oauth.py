"""The proxy as an OAuth client: how it proves itself, and one request to a provider's endpoint."""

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

# Only these codes are repeated. The rest of an error is free text, which may hold a token or address the model.
_CODES = frozenset(
    {"invalid_request", "invalid_grant", "invalid_client", "unauthorized_client", "unsupported_grant_type"}
    | {"invalid_scope", "invalid_target", "access_denied", "invalid_redirect_uri", "invalid_client_metadata"}
    | {"consent_required", "interaction_required", "login_required", "bad_refresh_token"}
)


@dataclass(eq=False)
class Declined(Exception):
    """`cause` quotes nothing of the provider's but a standard `code`."""

    cause: str
    code: str | None = None
    is_outage: bool = False

    def __str__(self) -> str:
        return self.cause


@dataclass(frozen=True)
class Client:
    id: str
    secret: str | None = field(default=None, repr=False)
    posts_secret: bool = False
    private_key: str | None = field(default=None, repr=False)
    key_id: str | None = None
    certificate: str | None = None

    def proof(self, audience: str) -> tuple[dict[str, str], dict[str, str]]:
        """Headers, and fields of the form."""
        if self.private_key:
            assertion = _assertion(self, self.private_key, audience)
            return {}, {"client_id": self.id, "client_assertion_type": ASSERTION, "client_assertion": assertion}
        if self.secret and not self.posts_secret:
            # Both parts are form-encoded first (RFC 6749 section 2.3.1).
            pair = f"{quote_plus(self.id)}:{quote_plus(self.secret)}"
            return {"authorization": "Basic " + base64.b64encode(pair.encode()).decode()}, {}
        return {}, {"client_id": self.id, **({"client_secret": self.secret} if self.secret else {})}


async def post(http: HttpClient, url: str, form: Object, client: Client, audience: str | None = None) -> Object:
    """Empty fields are left out. `audience` is for the client's assertion, and by default `url`."""
    headers, proof = client.proof(audience or url)
    headers |= {"content-type": "application/x-www-form-urlencoded", "accept": "application/json"}
    body = urlencode({name: value for name, value in {**form, **proof}.items() if value}).encode()
    try:
        return answer_in(await http.fetch("POST", url, headers=headers, body=body))
    except Unreachable as error:
        raise Declined(f"the provider was asked, but {error}", is_outage=True) from None


def answer_in(fetched: Fetched) -> Object:
    answer = object_in(fetched.body)
    if fetched.status >= 500 or fetched.status in (408, 429):
        raise Declined(f"the provider answered with HTTP {fetched.status}", is_outage=True)
    if "error" in answer and str(answer["error"]) in _CODES:
        raise declined_with(answer["error"])
    if fetched.status not in (200, 201):
        raise Declined(f"the provider answered with HTTP {fetched.status}")
    return answer


def declined_with(code: str) -> Declined:
    return Declined(f"the provider refused with {code}", code) if code in _CODES else Declined("the provider refused")


def object_in(data: bytes) -> Object:
    """Empty unless it is a JSON object, so that whatever is required of it is missing."""
    try:
        value = strictjson.loads(data)
    except strictjson.MalformedJson:
        return {}
    return value if isinstance(value, dict) else {}


def _assertion(client: Client, pem: str, audience: str) -> str:
    """RFC 7523. Entra knows a key by its certificate's thumbprint, and wants PS256 with that."""
    import jwt
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec, rsa

    try:
        key = serialization.load_pem_private_key(pem.encode(), None)
        certificate = x509.load_pem_x509_certificate(client.certificate.encode()) if client.certificate else None
    except (ValueError, TypeError):
        raise Declined("private_key and certificate must be PEM, with no password") from None
    if not isinstance(key, rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey):
        raise Declined("private_key must be an RSA or an elliptic-curve key")
    algorithm = f"ES{min(key.key_size, 512)}" if isinstance(key, ec.EllipticCurvePrivateKey) else "RS256"
    header = {"kid": client.key_id} if client.key_id else {}
    if certificate:
        header["x5t#S256"] = jwt.utils.base64url_encode(certificate.fingerprint(hashes.SHA256())).decode()
        algorithm = algorithm.replace("RS", "PS")
    now = int(time.time())
    claims = {"iss": client.id, "sub": client.id, "aud": audience, "jti": secrets.token_urlsafe(16)}
    return jwt.encode({**claims, "iat": now, "nbf": now, "exp": now + 120}, key, algorithm, header)
