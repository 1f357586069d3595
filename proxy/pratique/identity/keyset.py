"""The keys that one issuer publishes now."""

import logging
import time
from collections.abc import Callable

import jwt

from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.core.tasks import Shared
from pratique.identity.discovery import fetch_keys
from pratique.net.egress import Egress
from pratique.net.http import Unreachable
from pratique.net.metadata import Undiscovered
from pratique.workspace.access import Issuer

LIFETIME = 300
"""How long fetched keys are trusted, and so the longest that a withdrawn key still works."""
REFETCH_INTERVAL = 10
"""Anybody can send a token that no known key signed, so such tokens cause one fetch in this time."""
RETRY_INTERVAL = 1

log = logging.getLogger(__name__)


class KeySet:
    def __init__(self, issuer: Issuer, egress: Egress, on_change: Callable[[], None]) -> None:
        self._issuer = issuer
        self._egress = egress
        self._on_change = on_change
        self._fetches: Shared[None, None] = Shared()
        self._keys: list[Object] = []
        self._failure: str | None = None
        """Why the last fetch failed, if it did."""
        self._retry_at = 0.0
        self._refetch_at = 0.0
        self.expires_at = 0.0

    async def signed(self, token: str, header: Object) -> bool:
        """Whether one of the keys signed the token. The header's algorithm must already be an allowed one."""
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
            message = f"The keys of {self._issuer.issuer} can't be fetched: {self._failure}. Try again shortly."
            raise Refusal(RefusalType.ISSUER_UNAVAILABLE, message, retry_after=RETRY_INTERVAL)
        return self._verifies(token, header)

    async def close(self) -> None:
        await self._fetches.close()

    def _verifies(self, token: str, header: Object) -> bool:
        return any(_is_signed_by(key, token, header["alg"]) for key in self._keys if _fits(key, header))

    async def _refetch(self) -> None:
        await self._fetch()
        self._refetch_at = time.time() + REFETCH_INTERVAL

    async def _fetch(self) -> None:
        try:
            keys = await fetch_keys(self._issuer, self._egress)
        except (Unreachable, Undiscovered) as error:
            log.warning("the keys of %s can't be fetched: %s", self._issuer.issuer, error)
            self._failure = str(error)
            self._retry_at = time.time() + RETRY_INTERVAL
            return
        if keys != self._keys:
            self._on_change()
        self._keys = keys
        self._failure = None
        self.expires_at = time.time() + LIFETIME


def _fits(key: Object, header: Object) -> bool:
    return (
        ("kid" not in header or key.get("kid") == header["kid"])
        and key.get("alg", header["alg"]) == header["alg"]
        and key.get("use", "sig") == "sig"
        and "d" not in key  # Anybody can sign with a key whose private half is published.
    )


def _is_signed_by(key: Object, token: str, algorithm: str) -> bool:
    options: jwt.types.SigOptions = {"verify_signature": True, "enforce_minimum_key_length": True}
    try:
        jwt.PyJWS().decode_complete(token, jwt.PyJWK(key, algorithm), [algorithm], options)
    except jwt.PyJWTError:
        return False
    return True
