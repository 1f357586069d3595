"""Signs a person in at their issuer with OpenID Connect, and returns them as a caller."""

import time
from dataclasses import replace

from pratique.core.caller import Caller
from pratique.core.refusals import Refusal, RefusalType
from pratique.identity.claims import read_caller
from pratique.identity.keyset import KeySet
from pratique.identity.verifier import parse_jwt
from pratique.net import codeflow
from pratique.net.codeflow import Flow
from pratique.net.egress import Egress
from pratique.net.http import Unreachable
from pratique.net.metadata import Undiscovered, fetch_metadata
from pratique.net.oauth import ProviderError
from pratique.workspace.access import IssuerSettings
from pratique.workspace.context import provider_route
from pratique.workspace.references import MissingSecret, References


class BrowserSignIn:
    def __init__(self, issuer: IssuerSettings, references: References, egress: Egress) -> None:
        if issuer.sign_in is None:
            cause = f"The proxy has no client at {issuer.issuer} to sign people in with"
            raise Refusal(
                RefusalType.UNSUPPORTED, f"{cause}. A maintainer can set sign_in for that issuer."
            )
        self._issuer = issuer
        self._settings = issuer.sign_in
        self._references = references
        self._egress = egress

    async def begin(self, redirect_uri: str) -> tuple[str, Flow]:
        """Return the URL to send the person to, and the flow to keep until they are back."""
        name = self._issuer.issuer
        try:
            metadata = await fetch_metadata(name, self._issuers_egress(), name)
            # Entra puts `oid` in an ID token only if the scope `profile` is requested.
            usual = ["openid", "profile"] if self._issuer.profile == "entra" else ["openid"]
            scopes = list(dict.fromkeys([*usual, *self._settings.scopes]))
            return codeflow.begin(
                metadata,
                name,
                self._references.expand(self._settings.client_id),
                redirect_uri,
                scopes,
            )
        except (Undiscovered, Unreachable, MissingSecret) as cause:
            raise Refusal(
                RefusalType.ISSUER_UNAVAILABLE, f"{name} can't sign you in: {cause}."
            ) from None

    async def finish(self, flow: Flow, query: dict[str, str]) -> Caller:
        """Return the caller in the ID token. `query` is what the browser came back with."""
        issuer = self._issuer
        try:
            http = self._issuers_egress().client_for(flow.token_url, issuer.issuer)
            client = self._settings.client(self._references)
            token = str((await codeflow.finish(flow, query, client, http)).get("id_token"))
        except (ProviderError, MissingSecret) as cause:
            raise _failed(str(cause)) from None
        header, claims = parse_jwt(token)
        keys = KeySet(issuer, self._egress, self._references, lambda: None)
        if header.get("alg") not in issuer.algorithms or not await keys.signed(token, header):
            raise _failed("its ID token is not signed by the issuer")
        if (claims.get("iss"), claims.get("nonce"), claims.get("azp", client.id)) != (
            issuer.issuer,
            flow.nonce,
            client.id,
        ):
            raise _failed("its ID token was made for another sign-in")
        terms = {
            "audiences": (),
            "subject_claim": self._settings.subject_claim or issuer.subject_claim,
        }
        return replace(
            read_caller(token, claims, issuer.model_copy(update=terms), client.id, time.time()),
            token=None,
        )

    def _issuers_egress(self) -> Egress:
        return self._egress.by_way_of(*provider_route(self._issuer, self._references))


def _failed(cause: str) -> Refusal:
    return Refusal(RefusalType.UNAUTHENTICATED, f"The sign-in failed: {cause}.")
