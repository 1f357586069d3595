"""Fetches the metadata document of a host whose client id is a URL."""

import time

from authlib.oauth2.rfc6749 import InvalidClientError

from pratique.authserver.clients import MAX_METADATA, HostClient, described_by
from pratique.core.cache import Cache
from pratique.core.refusals import Refusal, RefusalType
from pratique.net.egress import Egress
from pratique.net.http import Unreachable
from pratique.net.oauth import object_in

LIFETIME = 300
TIMEOUT = 5
AT_ONCE = 16
"""Anybody can name a document, so at most this many are fetched at one time."""


class Documents:
    def __init__(self) -> None:
        self._known: Cache[str, HostClient] = Cache(256)
        self._running = 0

    async def client(self, url: str, egress: Egress) -> HostClient:
        """Return the host that the document describes. A failure is not remembered."""
        if client := self._known.get(url):
            return client
        document = object_in(await self._fetch(url, egress))
        if document.get("client_id") != url or not document.get("client_name"):
            raise InvalidClientError("Its document needs its own URL as client_id, and a name.")
        if document.get("token_endpoint_auth_method", "none") != "none" or (
            "client_secret" in document
        ):
            raise InvalidClientError("Its document must describe a client with no secret or key.")
        client = described_by(document, url)
        self._known.put(url, client, time.time() + LIFETIME)
        return client

    async def _fetch(self, url: str, egress: Egress) -> bytes:
        if self._running >= AT_ONCE:
            message = "Too many applications are being looked up. Try again shortly."
            raise Refusal(RefusalType.ISSUER_UNAVAILABLE, message, retry_after=1)
        self._running += 1
        try:
            answer = await egress.client_for(url, None).fetch(
                "GET",
                url,
                headers={"accept": "application/json"},
                timeout=TIMEOUT,
                limit=MAX_METADATA,
            )
        except Unreachable:
            answer = None
        finally:
            self._running -= 1
        # Every failure reads alike, so that a stranger learns nothing about the proxy's network.
        if answer is None or answer.status != 200:
            raise InvalidClientError(
                "Its document can't be fetched. It must be at a public address, "
                "have at most 10 KiB, and not redirect."
            )
        return answer.body
