"""Fetches and caches the keys that an issuer publishes, and checks signatures against them."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress

import jwt

from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.core.tasks import SingleFlight
from pratique.net.egress import Egress
from pratique.net.http import Unreachable
from pratique.net.metadata import Undiscovered, endpoint, fetch_metadata, fetch_object
from pratique.workspace.access import IssuerSettings
from pratique.workspace.context import provider_route
from pratique.workspace.references import MissingSecret, References

LIFETIME = 300
"""How many seconds keys are trusted, and so the longest that a withdrawn key still works."""
REFETCH_INTERVAL = 10
"""Anybody can send a token with an unknown key, so that causes one fetch in this many seconds."""
RETRY_INTERVAL = 1
MAX_KEYS = 100

_STRICT: jwt.types.SigOptions = {"verify_signature": True, "enforce_minimum_key_length": True}

log = logging.getLogger(__name__)


class KeySet:
    def __init__(
        self,
        issuer: IssuerSettings,
        egress: Egress,
        references: References,
        on_change: Callable[[], None],
    ) -> None:
        self._issuer = issuer
        self._egress = egress
        self._references = references
        self._on_change = on_change
        self._fetches: SingleFlight[None, None] = SingleFlight()
        self._keys: list[Object] = []
        self._failure: str | None = None
        """Why the last fetch failed, if it did."""
        self._retry_at = 0.0
        self._refetch_at = 0.0
        self.expires_at = 0.0

    async def signed(self, token: str, header: Object) -> bool:
        """Return whether one of the keys signed the token. Check the header's algorithm first."""
        now = time.time()
        if now < self.expires_at and self._verifies(token, header):
            return True
        if now >= self.expires_at:
            if now >= self._retry_at:
                await self._fetches.run(None, self._fetch)
        elif now >= self._refetch_at:
            await self._fetches.run(None, self._refetch)
        elif self._failure is None:
            return False
        if self._failure is not None:
            message = (
                f"The keys of {self._issuer.issuer} can't be fetched: {self._failure}. "
                "Try again shortly."
            )
            raise Refusal(RefusalType.ISSUER_UNAVAILABLE, message, retry_after=RETRY_INTERVAL)
        return self._verifies(token, header)

    async def close(self) -> None:
        await self._fetches.close()

    def _verifies(self, token: str, header: Object) -> bool:
        algorithm = header["alg"]
        for key in self._keys:
            if _fits(key, header):
                with suppress(jwt.PyJWTError):
                    jwt.PyJWS().decode(token, jwt.PyJWK(key, algorithm), [algorithm], _STRICT)
                    return True
        return False

    async def _refetch(self) -> None:
        await self._fetch()
        self._refetch_at = time.time() + REFETCH_INTERVAL

    async def _fetch(self) -> None:
        try:
            egress = self._egress.by_way_of(*provider_route(self._issuer, self._references))
            keys = await fetch_keys(self._issuer, egress)
        except (Unreachable, Undiscovered, MissingSecret) as error:
            log.warning("the keys of %s can't be fetched: %s", self._issuer.issuer, error)
            self._failure = str(error)
            self._retry_at = time.time() + RETRY_INTERVAL
            return
        if keys != self._keys:
            self._on_change()
        self._keys = keys
        self._failure = None
        self.expires_at = time.time() + LIFETIME


async def fetch_keys(issuer: IssuerSettings, egress: Egress) -> list[Object]:
    """Return the issuer's JWKs, or raise `Undiscovered` or `Unreachable`."""
    url = issuer.jwks_url
    try:
        url = url or endpoint(
            await fetch_metadata(issuer.issuer, egress, issuer.issuer), "jwks_uri", issuer.issuer
        )
    except Undiscovered as cause:
        raise Undiscovered(f"{cause}; if that stays so, set jwks_url") from None
    keys = (await fetch_object(url, issuer.jwks_url or issuer.issuer, egress)).get("keys")
    if not isinstance(keys, list):
        raise Undiscovered("it did not answer with a key set")
    if len(keys) > MAX_KEYS:
        raise Undiscovered(f"it publishes more than {MAX_KEYS} keys")
    return [key for key in keys if isinstance(key, dict)]


def _fits(key: Object, header: Object) -> bool:
    return (
        ("kid" not in header or key.get("kid") == header["kid"])
        and key.get("alg", header["alg"]) == header["alg"]
        and key.get("use", "sig") in ("sig", "jwt-svid")  # A SPIFFE bundle has the second.
        and "d" not in key  # Anybody can sign with a key whose private half is published.
    )
