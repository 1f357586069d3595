"""Signs a person in at their issuer with OpenID Connect, and renews that sign-in."""

import time
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from pratique.core.caller import Caller
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.identity.claims import read_person
from pratique.identity.keyset import KeySet
from pratique.identity.verifier import parse_jwt
from pratique.net import codeflow, oauth
from pratique.net.codeflow import Flow
from pratique.net.egress import Egress
from pratique.net.http import HttpClient, Unreachable
from pratique.net.metadata import Undiscovered, fetch_metadata
from pratique.net.oauth import ProviderError
from pratique.store.grants import ProviderSession
from pratique.workspace.access import IssuerSettings
from pratique.workspace.context import provider_route
from pratique.workspace.references import MissingSecret, References

OFFLINE = "offline_access"
CLAIMS_LIFETIME = 86400
"""If refreshes bring no ID token, a person's groups are trusted for this many seconds."""

_ENDS_A_SESSION = (
    "invalid_grant",
    "access_denied",
    "consent_required",
    "interaction_required",
    "login_required",
)


class BrowserSignIn:
    def __init__(
        self, issuer: IssuerSettings, references: References, egress: Egress, keys: KeySet
    ) -> None:
        if issuer.sign_in is None:
            cause = f"The proxy has no client at {issuer.issuer} to sign people in with"
            raise Refusal(
                RefusalType.UNSUPPORTED, f"{cause}. A maintainer can set sign_in for that issuer."
            )
        self._issuer = issuer
        self._settings = issuer.sign_in
        self._references = references
        self._egress = egress
        self._keys = keys

    async def begin(
        self, redirect_uri: str, session_scopes: Sequence[str] | None = None
    ) -> tuple[str, Flow]:
        """Return the URL to send the person to, and the flow to keep until they are back.

        With `session_scopes`, it also asks for those and for a refresh token, for `open_session`.
        """
        name, is_entra = self._issuer.issuer, self._issuer.profile == "entra"
        # Entra puts `oid` in an ID token only if the scope `profile` is requested.
        scopes = ["openid", *["profile"] * is_entra, *self._settings.scopes]
        try:
            metadata = await fetch_metadata(name, self._issuers_egress(), name)
            prompt = None
            if session_scopes is not None:
                offered = metadata.get("scopes_supported")
                has_offline = isinstance(offered, list) and OFFLINE in offered
                scopes += [*session_scopes, *[OFFLINE] * has_offline]
                # OpenID Connect Core section 11 needs this prompt. At Entra it would undo an
                # administrator's consent.
                prompt = "consent" if OFFLINE in scopes and not is_entra else None
            client_id = self._references.expand(self._settings.client_id)
            scopes = list(dict.fromkeys(scopes))
            return codeflow.begin(metadata, name, client_id, redirect_uri, scopes, prompt=prompt)
        except (Undiscovered, Unreachable, MissingSecret) as cause:
            raise self._unavailable(cause) from None

    async def open_session(
        self, flow: Flow, query: dict[str, str], scopes: tuple[str, ...]
    ) -> tuple[Caller, ProviderSession]:
        """Return the caller, and a session with those of `scopes` that the provider granted.

        `query` is what the browser came back with.
        """
        if flow.issuer != self._issuer.issuer:
            raise _failed("it began at another provider")
        try:
            client = self._settings.client(self._references)
            answer = await codeflow.finish(flow, query, client, self._http(flow.token_url))
        except (ProviderError, MissingSecret) as cause:
            raise _failed(str(cause)) from None
        person = await self._person_in(answer, client.id)
        if person.claims.get("nonce") != flow.nonce:
            raise _failed("its ID token was made for another sign-in")
        session = ProviderSession(
            person.issuer, person.claims, time.time(), scopes, flow.token_url, None, None, None
        )
        return person, replace(self._with_tokens(session, answer), id_token=answer["id_token"])

    async def refresh(
        self, session: ProviderSession, keep: Callable[[ProviderSession], None]
    ) -> ProviderSession:
        """Return the renewed session, or refuse with `unauthenticated` or `issuer-unavailable`.

        `keep` gets the new tokens before the ID token is verified, which can fail for a while. The
        old refresh token may be used up by then.
        """
        form = {"grant_type": "refresh_token", "refresh_token": session.refresh_token}
        try:
            client = self._settings.client(self._references)
            answer = await oauth.post(
                self._http(session.token_url), session.token_url, form, client
            )
            if "access_token" not in answer:
                raise ProviderError("its answer holds no token")
        except (ProviderError, MissingSecret) as cause:
            if isinstance(cause, ProviderError) and cause.code in _ENDS_A_SESSION:
                raise _failed(str(cause)) from None
            raise self._unavailable(cause) from None
        keep(session := self._with_tokens(session, answer))
        if "id_token" not in answer:
            if time.time() > session.claims_at + CLAIMS_LIFETIME:
                raise _failed("the provider has sent no ID token for a day")
            return session
        claims = (await self._person_in(answer, client.id)).claims
        names = ("sub", self._settings.subject_claim or self._issuer.subject_claim)
        if any(claims.get(name) != session.claims.get(name) for name in names):
            raise _failed("its ID token names somebody else")
        return replace(session, claims=claims, claims_at=time.time(), id_token=answer["id_token"])

    async def _person_in(self, answer: Object, client_id: str) -> Caller:
        issuer, token = self._issuer, str(answer.get("id_token"))
        header, claims = parse_jwt(token)
        if header.get("alg") not in issuer.algorithms or not await self._keys.signed(token, header):
            raise _failed("its ID token is not signed by the issuer")
        if (claims.get("iss"), claims.get("azp", client_id)) != (issuer.issuer, client_id):
            raise _failed("its ID token was made for another sign-in")
        return read_person(claims, issuer, client_id)

    def _with_tokens(self, session: ProviderSession, answer: Object) -> ProviderSession:
        """Take the tokens from an answer. One that names no scopes changes none (RFC 6749 5.1)."""
        granted = str(answer["scope"]).split() if "scope" in answer else session.scopes
        is_entra = self._issuer.profile == "entra"
        lifetime = oauth.seconds_in(answer.get("expires_in")) or 0
        return replace(
            session,
            scopes=tuple(
                scope
                for scope in session.scopes
                if scope in granted or (is_entra and scope.rpartition("/")[2] in granted)
            ),
            access_token=_token_in(answer, "access_token"),
            expires_at=time.time() + lifetime if lifetime > 0 else None,
            refresh_token=_token_in(answer, "refresh_token") or session.refresh_token,
        )

    def _http(self, url: str) -> HttpClient:
        return self._issuers_egress().client_for(url, self._issuer.issuer)

    def _issuers_egress(self) -> Egress:
        return self._egress.by_way_of(*provider_route(self._issuer, self._references))

    def _unavailable(self, cause: Exception) -> Refusal:
        message = f"{self._issuer.issuer} can't sign you in: {cause}."
        return Refusal(RefusalType.ISSUER_UNAVAILABLE, message)


def _token_in(answer: Object, name: str) -> str | None:
    token = answer.get(name)
    return token if isinstance(token, str) and oauth.BEARER_TOKEN.fullmatch(token) else None


def _failed(cause: str) -> Refusal:
    return Refusal(RefusalType.UNAUTHENTICATED, f"The sign-in failed: {cause}.")
