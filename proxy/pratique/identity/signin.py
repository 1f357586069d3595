"""Signs a person in at their issuer, in a browser (OpenID Connect). It yields the caller that their tokens name."""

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
from pratique.net.oauth import Declined
from pratique.workspace.access import Issuer
from pratique.workspace.references import MissingSecret, References


class BrowserSignIn:
    def __init__(self, issuer: Issuer, references: References, egress: Egress) -> None:
        if issuer.sign_in is None:
            cause = f"The proxy has no client at {issuer.issuer} to sign people in with"
            raise Refusal(RefusalType.UNSUPPORTED, f"{cause}. A maintainer can set sign_in for that issuer.")
        self._issuer = issuer
        self._settings = issuer.sign_in
        self._references = references
        self._egress = egress

    async def begin(self, redirect_uri: str) -> tuple[str, Flow]:
        name = self._issuer.issuer
        try:
            metadata = await fetch_metadata(name, self._egress, name)
            scopes = list(dict.fromkeys(["openid", *self._settings.scopes]))
            return codeflow.begin(
                metadata, name, self._references.expand(self._settings.client_id), redirect_uri, scopes
            )
        except (Undiscovered, Unreachable, MissingSecret) as cause:
            raise Refusal(RefusalType.ISSUER_UNAVAILABLE, f"{name} can't sign you in: {cause}.") from None

    async def finish(self, flow: Flow, query: dict[str, str]) -> Caller:
        issuer, http = self._issuer, self._egress.client_for(flow.token_url, self._issuer.issuer)
        try:
            client = self._settings.client(self._references)
            token = str((await codeflow.finish(flow, query, client, http)).get("id_token"))
        except (Declined, MissingSecret) as cause:
            raise _failed(str(cause)) from None
        header, claims = parse_jwt(token)
        keys = KeySet(issuer, self._egress, lambda: None)
        if header.get("alg") not in issuer.algorithms or not await keys.signed(token, header):
            raise _failed("its ID token is not signed by the issuer")
        if (claims.get("iss"), claims.get("nonce"), claims.get("azp", client.id)) != (
            issuer.issuer,
            flow.nonce,
            client.id,
        ):
            raise _failed("its ID token was made for another sign-in")
        terms = {"audiences": (), "subject_claim": self._settings.subject_claim or issuer.subject_claim}
        return replace(read_caller(token, claims, issuer.model_copy(update=terms), client.id, time.time()), token=None)


def _failed(cause: str) -> Refusal:
    return Refusal(RefusalType.UNAUTHENTICATED, f"The sign-in failed: {cause}.")
