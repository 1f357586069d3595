"""Asks an issuer about an opaque token (RFC 7662)."""

import time

from pratique.core.cache import Cache
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.core.tasks import SingleFlight
from pratique.identity.challenges import invalid_token
from pratique.net import oauth
from pratique.net.http import HttpClient
from pratique.workspace.access import IssuerSettings
from pratique.workspace.context import provider_route
from pratique.workspace.references import MissingSecret, References

LIFETIME = 30
"""How many seconds an answer is trusted, and so the longest that a revoked token still works."""
AT_ONCE = 64
"""The most requests to the issuer at one time, so that strangers can't flood it with tokens."""


class Introspector:
    def __init__(self, issuer: IssuerSettings, references: References, http: HttpClient) -> None:
        assert issuer.introspection
        self._issuer = issuer
        self._settings = issuer.introspection
        self._references = references
        self._http = http
        self._answers: Cache[str, Object] = Cache(4096)
        self._asking: SingleFlight[str, Object] = SingleFlight()
        self._running = 0

    async def claims(self, token: str) -> Object:
        answer = self._answers.get(token) or await self._asking.run(token, lambda: self._ask(token))
        name = self._issuer.issuer
        if answer["active"] is not True or answer.get("iss", name) != name:
            raise invalid_token("its issuer does not know it, or it is no longer active")
        if str(answer.get("token_type", "bearer")).lower() not in ("bearer", "access_token"):
            raise invalid_token("it is not an access token")
        return answer

    async def close(self) -> None:
        await self._asking.close()

    async def _ask(self, token: str) -> Object:
        name = self._issuer.issuer
        self._running += 1
        try:
            if self._running > AT_ONCE:
                raise oauth.ProviderError("too many are being checked")
            form = {"token": token, "token_type_hint": "access_token"}
            client = self._settings.client(self._references)
            http = self._http.by_way_of(*provider_route(self._issuer, self._references))
            answer = await oauth.post(http, self._settings.url, form, client, name)
            if "active" not in answer:
                raise oauth.ProviderError("its answer is not one of RFC 7662")
        except (oauth.ProviderError, MissingSecret) as failure:
            message = f"{name} can't be asked about the token: {failure}. Try again shortly."
            raise Refusal(RefusalType.ISSUER_UNAVAILABLE, message, retry_after=1) from None
        finally:
            self._running -= 1
        self._answers.put(token, answer, time.time() + LIFETIME)
        return answer
