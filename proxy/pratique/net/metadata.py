"""An authorization server's metadata (RFC 8414 and OpenID Connect Discovery)."""

from urllib.parse import urlsplit

from pratique.core.strictjson import Object
from pratique.net.egress import Egress
from pratique.net.oauth import object_in

TIMEOUT = 5


class Undiscovered(Exception):
    """The server answered, but not with what was needed. The message never quotes it."""


async def fetch_metadata(issuer: str, egress: Egress, typed: str) -> Object:
    """`typed` is the URL that the operator gave. Raises `Undiscovered` or `Unreachable`."""
    cause = "it serves no metadata"
    for url in metadata_urls(issuer):
        document = await fetch_object(url, typed, egress)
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


def endpoint(metadata: Object, name: str, found_from: str) -> str:
    """It may be no less secure than the URL that led to it."""
    url = metadata.get(name)
    schemes = ("https://", "http://") if found_from.startswith("http://") else ("https://",)
    if not isinstance(url, str) or not url.startswith(schemes) or not url.isascii() or not url.isprintable():
        raise Undiscovered(f"its metadata has no https {name}")
    return url


async def fetch_object(url: str, typed: str, egress: Egress) -> Object:
    """Empty when no JSON object is there: providers answer unknown paths with errors, redirects and web pages."""
    answer = await egress.fetch("GET", url, beside=typed, headers={"accept": "application/json"}, timeout=TIMEOUT)
    if answer.status >= 500 or answer.status == 429:
        raise Undiscovered(f"it answered with HTTP {answer.status}")
    return object_in(answer.body) if answer.status == 200 else {}
