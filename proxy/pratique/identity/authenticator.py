"""From a request's `Authorization` header to its caller."""

from typing import TYPE_CHECKING

from pratique.core.caller import LOCAL_CALLER, Caller
from pratique.core.refusals import Refusal, RefusalType
from pratique.identity.challenges import invalid_token
from pratique.net.egress import Egress
from pratique.workspace.settings import Auth

if TYPE_CHECKING:
    from pratique.identity.verifier import Verifier

MAX_TOKEN = 16384


class Authenticator:
    def __init__(self, auth: Auth | None, egress: Egress) -> None:
        self._verifier: Verifier | None = None
        if auth is not None:
            # Local mode starts sooner without the JWT and cryptography libraries.
            from pratique.identity import verifier

            self._verifier = verifier.Verifier(auth.issuers, egress)

    async def authenticate(self, authorization: str | None, resource: str) -> Caller:
        """`resource` is the route's public URL. Refuses with `unauthenticated` or `issuer-unavailable`."""
        if self._verifier is None:
            return LOCAL_CALLER
        scheme, _, token = (authorization or "").partition(" ")
        if scheme.lower() != "bearer":
            raise Refusal(RefusalType.UNAUTHENTICATED, "This request needs a bearer token. Sign in and send it again.")
        if len(token) > MAX_TOKEN:
            raise invalid_token(f"it is longer than {MAX_TOKEN} characters")
        return await self._verifier.verify(token.strip(" "), resource)

    async def close(self) -> None:
        if self._verifier is not None:
            await self._verifier.close()
