"""Asks an issuer about an opaque token (RFC 7662)."""

import time

from pratique.core.cache import Cache
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.core.tasks import Shared
from pratique.identity.challenges import invalid_token
from pratique.net import oauth
from pratique.net.http import HttpClient
from pratique.workspace.access import Introspection
from pratique.workspace.references import MissingSecret, References

LIFETIME = 30
"""How long an answer is trusted, and so the longest that a revoked token still works."""
AT_ONCE = 64
"""Anybody can send a token, and must not be able to flood the issuer through the proxy."""


class Introspector:
    def __init__(self, issuer: str, settings: Introspection, references: References, http: HttpClient) -> None:
        self._issuer = issuer
        self._settings = settings
        self._references = references
        self._http = http
        self._answers: Cache[str, Object] = Cache(4096)
        self._asking: Shared[str, Object] = Shared()
        self._running = 0

    async def claims(self, token: str) -> Object:
        answer = self._answers.get(token) or await self._asking.run(token, lambda: self._ask(token))
        if answer["active"] is not True or answer.get("iss", self._issuer) != self._issuer:
            raise invalid_token("its issuer does not know it, or it is no longer active")
        if str(answer.get("token_type", "bearer")).lower() not in ("bearer", "access_token"):
            raise invalid_token("it is not an access token")
        return answer

    async def close(self) -> None:
        await self._asking.close()

    async def _ask(self, token: str) -> Object:
        self._running += 1
        try:
            if self._running > AT_ONCE:
                raise oauth.Declined("too many are being checked")
            form = {"token": token, "token_type_hint": "access_token"}
            client = self._settings.client(self._references)
            answer = await oauth.post(self._http, self._settings.url, form, client, self._issuer)
            if "active" not in answer:
                raise oauth.Declined("its answer is not one of RFC 7662")
        except (oauth.Declined, MissingSecret) as failure:
            message = f"{self._issuer} can't be asked about the token: {failure}. Try again shortly."
            raise Refusal(RefusalType.ISSUER_UNAVAILABLE, message, retry_after=1) from None
        finally:
            self._running -= 1
        self._answers.put(token, answer, time.time() + LIFETIME)
        return answer
