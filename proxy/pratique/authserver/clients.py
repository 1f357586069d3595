"""Decides what a host may say about itself, and where its sign-in may be sent. It does no I/O.

A registration is kept in the encrypted client id alone, so a stranger can make the proxy store
nothing.
"""

import re
import time
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from authlib.oauth2 import OAuth2Error
from authlib.oauth2.rfc6749 import ClientMixin

from pratique.core import strictjson
from pratique.core.digests import bytes_digest
from pratique.core.strictjson import Object
from pratique.core.text import one_line
from pratique.keys.keyring import Keyring

REGISTRATION_LIFETIME = 365 * 86400
MAX_METADATA = 10 << 10
MAX_CLIENT_ID = 3000
GRANT_TYPES = ("authorization_code", "refresh_token")

_HTTPS = r"https://(?:[a-z0-9.-]+|\[[0-9a-f:]+\])(?::\d{1,5})?"
# An application's own scheme has a dot (RFC 8252 section 7.1), but Cursor's has none.
_APPLICATION = r"(?:cursor|[a-z][a-z0-9+-]*(?:\.[a-z0-9+-]+)+):(?=/)"
_PATH_AND_QUERY = r"((?:[/?][\w.~:/?@!$&'()*+,;=%-]{0,500})?)"
_LOOPBACK = re.compile(
    r"(http://(?:localhost|127\.0\.0\.1|\[::1\]))(?::\d{1,5})?" + _PATH_AND_QUERY, re.ASCII
)
_OTHER = re.compile(f"(?:{_HTTPS}|{_APPLICATION}){_PATH_AND_QUERY}", re.ASCII | re.IGNORECASE)
DOCUMENT_URL = re.compile(
    rf"(?=.{{,500}}$){_HTTPS}(?=/[^?])(?!.*/(?:\.|%2e){{1,2}}(?:[/?]|$)){_PATH_AND_QUERY}",
    re.ASCII | re.IGNORECASE,
)
"""A client metadata document's URL has HTTPS and a path, and no user, fragment or dot segment."""


@dataclass(frozen=True)
class HostClient(ClientMixin):
    """A host that signs a person in. It has no secret, so PKCE binds its code to it."""

    id: str
    """This is what policy and records see: a document's URL, or a registration's digest."""
    name: str = ""
    redirect_uris: tuple[str, ...] = ()

    def check_redirect_uri(self, redirect_uri: str) -> bool:
        return _compared(redirect_uri) in map(_compared, self.redirect_uris)

    def get_default_redirect_uri(self) -> str | None:
        return self.redirect_uris[0] if len(self.redirect_uris) == 1 else None

    def get_allowed_scope(self, scope: str | None) -> str:
        return scope or ""

    def check_client_secret(self, client_secret: str) -> bool:
        return False

    def check_endpoint_auth_method(self, method: str, endpoint: str) -> bool:
        return method == "none"

    def check_response_type(self, response_type: str) -> bool:
        return response_type == "code"

    def check_grant_type(self, grant_type: str) -> bool:
        return grant_type in GRANT_TYPES


def register(metadata: Object, keyring: Keyring) -> Object:
    """Return the answer to a registration (RFC 7591). Every host becomes a public client."""
    client, now = described_by(metadata, ""), int(time.time())
    kept = [client.name, client.redirect_uris, now + REGISTRATION_LIFETIME]
    client_id = keyring.seal("client", strictjson.dumps(kept), "")
    if len(client_id) > MAX_CLIENT_ID:
        raise OAuth2Error("There are too many redirect URIs.", error="invalid_redirect_uri")
    return {
        "client_id": client_id,
        "client_id_issued_at": now,
        "client_name": client.name,
        "redirect_uris": client.redirect_uris,
        "grant_types": GRANT_TYPES,
        "response_types": ["code"],
        "token_endpoint_auth_method": "none",
    }


def registered(client_id: str, keyring: Keyring) -> HostClient | None:
    if document := keyring.unseal("client", client_id, ""):
        name, redirect_uris, expires_at = strictjson.loads(document)
        if expires_at > time.time():
            return HostClient(short_id(client_id), name, tuple(redirect_uris))
    return None


def short_id(client_id: str) -> str:
    if DOCUMENT_URL.fullmatch(client_id):
        return client_id
    return "registered:" + bytes_digest(client_id.encode())[-32:]


def described_by(metadata: Object, client_id: str) -> HostClient:
    """Return the client in a registration or a document, without the URIs that are not safe."""
    name, uris = metadata.get("client_name") or "", metadata.get("redirect_uris")
    if not isinstance(name, str):
        raise OAuth2Error("client_name must be a string.", error="invalid_client_metadata")
    usable = tuple(filter(_is_safe, uris if isinstance(uris, list) else ()))
    if not usable:
        advice = "Give a redirect URI with https, with http on loopback, or with an app's scheme."
        raise OAuth2Error(advice, error="invalid_redirect_uri")
    return HostClient(client_id, one_line(name, 80), usable)


def _is_safe(uri: Any) -> bool:
    if not isinstance(uri, str) or not (_LOOPBACK.fullmatch(uri) or _OTHER.fullmatch(uri)):
        return False
    try:
        _ = urlsplit(uri).port
    except ValueError:  # The patterns let through an IPv6 address or a port that can't exist.
        return False
    return True


def _compared(uri: str) -> str:
    """Drop a loopback port, which a host chooses each time (RFC 8252 section 7.3)."""
    loopback = _LOOPBACK.fullmatch(uri)
    return loopback[1] + (loopback[2] or "/") if loopback else uri
