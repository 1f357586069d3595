"""Turns a request's `Authorization` header into its caller."""

import re
import time
from typing import TYPE_CHECKING

from pratique.core.caller import LOCAL_CALLER, Caller
from pratique.core.refusals import Refusal, RefusalType
from pratique.identity import access_tokens
from pratique.identity.challenges import ASK_FOR_TOKEN, invalid_token
from pratique.identity.claims import read_caller
from pratique.identity.introspection import Introspector
from pratique.identity.tokens import PREFIX, TokenVerifier
from pratique.net.egress import Egress
from pratique.store.grants import Grants
from pratique.store.tokens import Tokens
from pratique.workspace.access import AuthSettings, IssuerSettings
from pratique.workspace.references import References

if TYPE_CHECKING:
    from pratique.identity.access_verifier import AccessVerifier
    from pratique.identity.signin import BrowserSignIn
    from pratique.identity.verifier import Verifier

MAX_TOKEN = 16384

_OF_UPSTREAM = re.compile(r"[^/]/(?:mcp|a2a)/([^/]+)$")


class Authenticator:
    def __init__(
        self,
        auth: AuthSettings | None,
        egress: Egress,
        references: References,
        tokens: Tokens,
        grants: Grants | None = None,
    ) -> None:
        """Without `grants`, no token of the proxy's authorization server is accepted."""
        self.access: AccessVerifier | None = None
        self._auth = auth
        self._egress = egress
        self._references = references
        self._tokens = TokenVerifier(tokens)
        self._verifier: Verifier | None = None
        self._opaque: tuple[IssuerSettings, Introspector] | None = None
        if auth is not None:
            # Local mode starts sooner without the JWT and cryptography libraries.
            from pratique.identity import access_verifier, verifier

            self._verifier = verifier.Verifier(auth.issuers, egress, references)
            if grants and auth.behind_server:
                self.access = access_verifier.AccessVerifier(
                    auth, grants, self._verifier, self._verify
                )
        for issuer in auth.issuers if auth else ():
            if issuer.introspection:
                self._opaque = issuer, Introspector(issuer, references, egress.typed)

    async def authenticate(self, authorization: str | None, resource: str) -> Caller:
        """Return the caller, or refuse with `unauthenticated` or `issuer-unavailable`.

        `resource` is the route's public URL, which the token must be meant for.
        """
        if self._auth is None:
            return LOCAL_CALLER
        scheme, _, token = (authorization or "").partition(" ")
        if scheme.lower() != "bearer":
            advice = "Sign in and send it again." if self._auth.issuers else ASK_FOR_TOKEN
            raise Refusal(
                RefusalType.UNAUTHENTICATED, f"This request needs a bearer token. {advice}"
            )
        return await self._verify(token, resource)

    async def _verify(self, token: str, resource: str) -> Caller:
        assert self._auth and self._verifier
        if len(token) > MAX_TOKEN:
            raise invalid_token(f"it is longer than {MAX_TOKEN} characters")
        token = token.strip(" ")
        if token.startswith(PREFIX):
            if not self._auth.tokens:
                raise invalid_token("auth.tokens is off")
            route = _OF_UPSTREAM.search(resource)
            return await self._tokens.verify(token, route[1] if route else None)
        if token.startswith(access_tokens.PREFIX):
            if self.access is None:
                raise invalid_token("tokens of the authorization server are not accepted here")
            return await self.access.verify(token, resource)
        if not self._auth.issuers:
            raise invalid_token("it was not issued by this proxy", ASK_FOR_TOKEN)
        if self._opaque and token and not (token.startswith("eyJ") and token.count(".") == 2):
            issuer, introspector = self._opaque
            return read_caller(
                token, await introspector.claims(token), issuer, resource, time.time()
            )
        return await self._verifier.verify(token, resource)

    def browser_sign_in(self, name: str) -> "BrowserSignIn":
        # Local mode starts sooner without the JWT library, which this loads.
        from pratique.identity.signin import BrowserSignIn

        issuer = next(
            (each for each in (self._auth.issuers if self._auth else ()) if each.issuer == name),
            None,
        )
        if issuer is None or self._verifier is None:
            raise Refusal(RefusalType.NOT_FOUND, "That is not one of auth.issuers.")
        return BrowserSignIn(issuer, self._references, self._egress, self._verifier.keys_of(name))

    async def close(self) -> None:
        if self._verifier is not None:
            await self._verifier.close()
        if self._opaque is not None:
            await self._opaque[1].close()
