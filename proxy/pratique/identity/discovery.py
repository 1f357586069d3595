"""Finds an issuer's keys through its metadata (RFC 8414 and OpenID Connect Discovery)."""

from urllib.parse import urlsplit

from pratique.core import strictjson
from pratique.core.strictjson import Object
from pratique.net.egress import Egress
from pratique.workspace.settings import Issuer

MAX_KEYS = 100
TIMEOUT = 5


class Undiscovered(Exception):
    """The issuer answered, but not with what was needed. The message never quotes it."""


async def fetch_keys(issuer: Issuer, egress: Egress) -> list[Object]:
    """The issuer's JWKs. Raises `Undiscovered` or `Unreachable`."""
    url = issuer.jwks_url or jwks_url(issuer.issuer, await fetch_metadata(issuer.issuer, egress))
    keys = (await _fetch_object(url, issuer.jwks_url or issuer.issuer, egress)).get("keys")
    if not isinstance(keys, list):
        raise Undiscovered("it did not answer with a key set")
    if len(keys) > MAX_KEYS:
        raise Undiscovered(f"it publishes more than {MAX_KEYS} keys")
    return [key for key in keys if isinstance(key, dict)]


async def fetch_metadata(issuer: str, egress: Egress) -> Object:
    cause = "it serves no metadata; if it never does, set jwks_url"
    for url in metadata_urls(issuer):
        document = await _fetch_object(url, issuer, egress)
        if document.get("issuer") == issuer:
            return document
        if "issuer" in document:
            cause = "its metadata names another issuer; the two must match exactly, a final slash included"
    raise Undiscovered(cause)


def metadata_urls(issuer: str) -> list[str]:
    """In the order that MCP's authorization specification gives."""
    parts = urlsplit(issuer)
    origin = f"{parts.scheme}://{parts.netloc}"
    path = parts.path.rstrip("/")
    urls = [f"{origin}/.well-known/{name}{path}" for name in ("oauth-authorization-server", "openid-configuration")]
    return [*urls, f"{origin}{path}/.well-known/openid-configuration"] if path else urls


def jwks_url(issuer: str, metadata: Object) -> str:
    url = metadata.get("jwks_uri")
    schemes = ("https://", "http://") if issuer.startswith("http://") else ("https://",)
    if not isinstance(url, str) or not url.startswith(schemes):
        raise Undiscovered("its metadata has no https jwks_uri; set jwks_url")
    return url


async def _fetch_object(url: str, typed: str, egress: Egress) -> Object:
    """Empty when no JSON object is there: providers answer unknown paths with errors, redirects and web pages."""
    answer = await egress.fetch("GET", url, beside=typed, headers={"accept": "application/json"}, timeout=TIMEOUT)
    if answer.status >= 500 or answer.status == 429:
        raise Undiscovered(f"it answered with HTTP {answer.status}")
    try:
        document = strictjson.loads(answer.body)
    except strictjson.MalformedJson:
        return {}
    return document if answer.status == 200 and isinstance(document, dict) else {}
