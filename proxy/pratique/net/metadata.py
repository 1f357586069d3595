"""Fetches an authorization server's metadata (RFC 8414 and OpenID Connect Discovery)."""

import re
from urllib.parse import urlsplit

from pratique.core.strictjson import Object
from pratique.net.egress import Egress
from pratique.net.oauth import object_in

TIMEOUT = 5


class Undiscovered(Exception):
    """The server answered, but not with what was needed. The message never quotes it."""


async def fetch_metadata(
    issuer: str, egress: Egress, typed: str, *, any_tenant: bool = False
) -> Object:
    """Return the issuer's metadata, or raise `Undiscovered` or `Unreachable`.

    `typed` is the configured URL that led here. Any other origin must pass the egress guard. With
    `any_tenant`, the metadata may name the issuer as Entra does for all its tenants together.
    """
    cause = "it serves no metadata"
    for url in metadata_urls(issuer):
        document = await fetch_object(url, typed, egress)
        stated = document.get("issuer")
        if stated == issuer or (any_tenant and names_issuer(str(stated), issuer)):
            return document
        if "issuer" in document:
            cause = (
                "its metadata names another issuer; "
                "the two must match exactly, a final slash included"
            )
    raise Undiscovered(cause)


def names_issuer(stated: str, issuer: str) -> bool:
    """Return whether `stated` is the issuer, perhaps with `{tenantid}` for a part of its path."""
    pattern = re.escape(stated).replace(re.escape("/{tenantid}/"), r"/[\w-]+/", 1)
    return stated == issuer or re.fullmatch(pattern, issuer) is not None


def metadata_urls(issuer: str) -> list[str]:
    """Return the URLs to try, in the order that MCP's authorization specification gives."""
    parts = urlsplit(issuer)
    origin = f"{parts.scheme}://{parts.netloc}"
    path = parts.path.rstrip("/")
    urls = [
        f"{origin}/.well-known/{name}{path}"
        for name in ("oauth-authorization-server", "openid-configuration")
    ]
    return [*urls, f"{origin}{path}/.well-known/openid-configuration"] if path else urls


def endpoint(metadata: Object, name: str, found_from: str) -> str:
    """Return a URL from the metadata. It may be plain HTTP only if `found_from` was too."""
    url = metadata.get(name)
    schemes = ("https://", "http://") if found_from.startswith("http://") else ("https://",)
    if (
        not isinstance(url, str)
        or not url.startswith(schemes)
        or not url.isascii()
        or not url.isprintable()
    ):
        raise Undiscovered(f"its metadata has no https {name}")
    return url


async def fetch_object(url: str, typed: str, egress: Egress) -> Object:
    """Return the JSON object at `url`, or an empty one if there is none.

    Providers answer unknown paths with errors, redirects and web pages.
    """
    answer = await egress.fetch(
        "GET", url, beside=typed, headers={"accept": "application/json"}, timeout=TIMEOUT
    )
    if answer.status >= 500 or answer.status == 429:
        raise Undiscovered(f"it answered with HTTP {answer.status}")
    return object_in(answer.body) if answer.status == 200 else {}
