"""Token exchange (RFC 8693): the host's token goes to the provider, and one for the upstream comes back."""

import base64
import re
import time
from urllib.parse import quote_plus, urlencode

import jwt

from pratique.core import strictjson
from pratique.core.strictjson import Object
from pratique.credentials.token import Token, refused, unavailable
from pratique.net.http import Fetched, HttpClient, Unreachable
from pratique.workspace.references import References
from pratique.workspace.settings import ExchangeCredential

GRANT = "urn:ietf:params:oauth:grant-type:token-exchange"
ACCESS_TOKEN = "urn:ietf:params:oauth:token-type:access_token"
JWT = "urn:ietf:params:oauth:token-type:jwt"
UNSTATED_LIFETIME = 60

# Only these codes are repeated. The rest of an error is free text, which may hold the token or address the model.
ADVICE = {
    "invalid_request": "check that the provider accepts this caller's token for exchange",
    "invalid_grant": "sign in again",
    "invalid_client": "check client_id and client_secret",
    "unauthorized_client": "allow this client to exchange tokens",
    "unsupported_grant_type": "turn on token exchange at the provider",
    "invalid_scope": "check scopes",
    "invalid_target": "check audience and resource",
    "access_denied": "ask the provider's administrator for access",
}

_BEARER_TOKEN = re.compile(r"[\x21-\x7e]{1,16384}")


async def exchange(
    name: str, settings: ExchangeCredential, host_token: str, references: References, http: HttpClient
) -> Token:
    """Raises a refusal, or `MissingSecret`."""
    form = {
        "grant_type": GRANT,
        "subject_token": host_token,
        "subject_token_type": ACCESS_TOKEN,
        "requested_token_type": ACCESS_TOKEN,
        "audience": settings.audience,
        "resource": settings.resource,
        "scope": " ".join(settings.scopes),
    }
    body = urlencode({field: value for field, value in form.items() if value}).encode()
    headers = {
        "authorization": _basic(references.expand(settings.client_id), references.expand(settings.client_secret)),
        "content-type": "application/x-www-form-urlencoded",
        "accept": "application/json",
    }
    asked_at = time.time()
    try:
        fetched = await http.fetch("POST", references.expand(settings.token_url), headers=headers, body=body)
    except Unreachable as error:
        raise unavailable(name, f"the provider was asked, but {error}") from None
    return _accept(name, settings, _answer(name, fetched), host_token, asked_at)


def _basic(client_id: str, secret: str) -> str:
    """Both parts are form-encoded first (RFC 6749 section 2.3.1)."""
    return "Basic " + base64.b64encode(f"{quote_plus(client_id)}:{quote_plus(secret)}".encode()).decode()


def _answer(name: str, fetched: Fetched) -> Object:
    answer = _object(fetched.body)
    if fetched.status >= 500 or fetched.status in (408, 429):
        raise unavailable(name, f"the provider answered with HTTP {fetched.status}; try again shortly")
    code = str(answer.get("error"))
    if code in ADVICE:
        raise refused(name, f"the provider refused the exchange with {code}; {ADVICE[code]}")
    if fetched.status != 200:
        raise refused(name, f"the provider answered with HTTP {fetched.status}; check token_url and the provider's log")
    if "access_token" not in answer:
        raise unavailable(name, "the provider's answer holds no token; check token_url")
    return answer


def _accept(name: str, settings: ExchangeCredential, answer: Object, host_token: str, asked_at: float) -> Token:
    token = answer["access_token"]
    if (
        not isinstance(token, str)
        or not _BEARER_TOKEN.fullmatch(token)
        or str(answer.get("token_type")).lower() != "bearer"
        or answer.get("issued_token_type", ACCESS_TOKEN) not in (ACCESS_TOKEN, JWT)
    ):
        raise refused(name, "the provider issued something other than a bearer access token; check its settings")
    if host_token in token:
        raise refused(name, "the provider gave back the host's own token; have it issue one for the upstream")
    claims = _claims(token)
    if claims is not None and not _is_only_for(settings, claims.get("aud")):
        raise refused(name, f"the provider issued a token for another audience; have it name {settings.audience} alone")

    stated = [(asked_at, answer.get("expires_in")), (0.0, (claims or {}).get("exp"))]
    ends = [start + _seconds(name, seconds) for start, seconds in stated if seconds is not None]
    expires_at = min(ends, default=asked_at + UNSTATED_LIFETIME)
    if expires_at <= time.time():
        raise refused(name, "the provider issued a token that has expired; check both clocks")
    return Token(token, expires_at)


def _claims(token: str) -> Object | None:
    """None for an opaque token. The signature is for the upstream to verify."""
    try:
        return _object(jwt.PyJWS().decode(token, options={"verify_signature": False}))
    except jwt.DecodeError:
        return None
    except jwt.PyJWTError:
        return {}


def _is_only_for(settings: ExchangeCredential, audience: object) -> bool:
    """With any further audience, the upstream could use the token there, and that might be this proxy."""
    audiences = audience if isinstance(audience, list) else [audience]
    asked = (settings.audience, settings.resource or settings.audience)
    return bool(audiences) and all(each in asked for each in audiences)


def _seconds(name: str, value: object) -> float:
    """Some providers send the number as a string."""
    if not re.fullmatch(r"-?[0-9]{1,12}(\.[0-9]+)?", str(value)):
        raise refused(name, "the provider gave the token an expiry that is not a number; check its settings")
    return float(str(value))


def _object(data: bytes) -> Object:
    """Empty unless it is a JSON object, so that whatever is required of it is missing."""
    try:
        value = strictjson.loads(data)
    except strictjson.MalformedJson:
        return {}
    return value if isinstance(value, dict) else {}
