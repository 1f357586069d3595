"""Finds an issuer's keys."""

from pratique.core.strictjson import Object
from pratique.net.egress import Egress
from pratique.net.metadata import Undiscovered, endpoint, fetch_metadata, fetch_object
from pratique.workspace.access import Issuer

MAX_KEYS = 100


async def fetch_keys(issuer: Issuer, egress: Egress) -> list[Object]:
    """The issuer's JWKs. Raises `Undiscovered` or `Unreachable`."""
    url = issuer.jwks_url
    try:
        url = url or endpoint(await fetch_metadata(issuer.issuer, egress, issuer.issuer), "jwks_uri", issuer.issuer)
    except Undiscovered as cause:
        raise Undiscovered(f"{cause}; if that stays so, set jwks_url") from None
    keys = (await fetch_object(url, issuer.jwks_url or issuer.issuer, egress)).get("keys")
    if not isinstance(keys, list):
        raise Undiscovered("it did not answer with a key set")
    if len(keys) > MAX_KEYS:
        raise Undiscovered(f"it publishes more than {MAX_KEYS} keys")
    return [key for key in keys if isinstance(key, dict)]
