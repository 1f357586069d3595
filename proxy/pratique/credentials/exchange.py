"""Exchanges the host's token at a provider for one that is meant for the upstream (RFC 8693)."""

import time
from collections.abc import Mapping
from dataclasses import replace
from urllib.parse import urljoin

import jwt

from pratique.core.refusals import Refusal
from pratique.core.strictjson import Object
from pratique.credentials.token import Token, refused, unavailable
from pratique.net import oauth
from pratique.net.http import HttpClient
from pratique.net.oauth import ProviderError
from pratique.workspace.access import ExchangeSettings
from pratique.workspace.references import References

GRANT = "urn:ietf:params:oauth:grant-type:token-exchange"
JWT_BEARER = "urn:ietf:params:oauth:grant-type:jwt-bearer"
ACCESS_TOKEN = "urn:ietf:params:oauth:token-type:access_token"
JWT = "urn:ietf:params:oauth:token-type:jwt"
UNSTATED_LIFETIME = 60

ADVICE = {
    "invalid_request": "check that the provider accepts this caller's token for exchange",
    "invalid_grant": "sign in again",
    "invalid_client": "check client_id and client_secret",
    "unauthorized_client": "allow this client to exchange tokens",
    "unsupported_grant_type": "turn on token exchange at the provider",
    "invalid_scope": "check scopes",
    "invalid_target": "check audience and resource",
    "access_denied": "ask the provider's administrator for access",
    "consent_required": "have the provider's administrator consent to this client",
    "interaction_required": "the provider wants a stronger sign-in for this upstream",
}


async def exchange(
    name: str,
    settings: ExchangeSettings,
    host_token: str,
    scopes: tuple[str, ...],
    references: References,
    http: HttpClient,
) -> Token:
    """Return the upstream's token, or raise a refusal or `MissingSecret`."""
    form, asked_at = _form(settings, host_token, scopes), time.time()
    try:
        if settings.actor_token == "client_credentials":
            own = await _post(settings, {"grant_type": "client_credentials"}, references, http)
            form |= {"actor_token": str(own.get("access_token")), "actor_token_type": ACCESS_TOKEN}
        elif settings.actor_token:
            actor = references.expand(settings.actor_token)
            form |= {
                "actor_token": actor,
                "actor_token_type": JWT if _claims(actor) else ACCESS_TOKEN,
            }
        answer = await _post(settings, form, references, http)
    except ProviderError as declined:
        raise refusal_for(name, declined, ADVICE) from None
    return _accept(name, settings, answer, host_token, asked_at)


def refusal_for(name: str, declined: ProviderError, advice: Mapping[str, str]) -> Refusal:
    if declined.is_outage:
        return unavailable(name, f"{declined}; try again shortly")
    remedy = advice.get(declined.code or "", "check token_url and its log")
    return refused(name, f"{declined}; {remedy}")


async def check_client(
    settings: ExchangeSettings, references: References, http: HttpClient
) -> None:
    """Raise `ProviderError` unless the provider accepts the proxy as its client.

    This offers a made-up token. A provider checks the client first, so a complaint about the token
    means that the client was accepted.
    """
    try:
        await _post(settings, _form(settings, "pratique-check", settings.scopes), references, http)
    except ProviderError as declined:
        if declined.code not in ("invalid_request", "invalid_grant", "access_denied"):
            raise


def _form(settings: ExchangeSettings, host_token: str, scopes: tuple[str, ...]) -> Object:
    if settings.profile == "entra":
        # Entra takes no audience. The prefix of each scope names the API instead.
        named = [
            scope if "/" in scope else f"{settings.audience}/{scope}"
            for scope in scopes or (".default",)
        ]
        return {
            "grant_type": JWT_BEARER,
            "assertion": host_token,
            "requested_token_use": "on_behalf_of",
            "scope": " ".join(named),
        }
    return {
        "grant_type": GRANT,
        "subject_token": host_token,
        "subject_token_type": ACCESS_TOKEN,
        "requested_token_type": None if settings.profile == "okta" else ACCESS_TOKEN,
        "audience": settings.audience,
        "resource": settings.resource,
        "scope": " ".join(scopes),
    }


async def _post(
    settings: ExchangeSettings, form: Object, references: References, http: HttpClient
) -> Object:
    url, client = references.expand(settings.token_url), settings.client(references)
    if settings.client_auth is None and settings.profile in ("entra", "auth0"):
        client = replace(client, posts_secret=True)
    # Auth0 wants its own root as the audience of a client's assertion.
    return await oauth.post(
        http, url, form, client, urljoin(url, "/") if settings.profile == "auth0" else None
    )


def bearer_in(name: str, answer: Object) -> str:
    """Return the access token in a provider's answer, or refuse if it is no bearer token."""
    if "access_token" not in answer:
        raise unavailable(name, "the provider's answer holds no token; check token_url")
    token = answer["access_token"]
    if (
        not isinstance(token, str)
        or not oauth.BEARER_TOKEN.fullmatch(token)
        or str(answer.get("token_type")).lower() != "bearer"
        or answer.get("issued_token_type", ACCESS_TOKEN) not in (ACCESS_TOKEN, JWT)
    ):
        raise refused(
            name,
            "the provider issued something other than a bearer access token; check its settings",
        )
    return token


def _accept(
    name: str, settings: ExchangeSettings, answer: Object, host_token: str, asked_at: float
) -> Token:
    """Return the issued token, or refuse it if it is not safe to send to the upstream."""
    token = bearer_in(name, answer)
    if host_token in token:
        raise refused(
            name, "the provider gave back the host's own token; have it issue one for the upstream"
        )
    claims = _claims(token)
    if claims is not None and not _is_only_for(settings, claims.get("aud")):
        advice = (
            "set application_id to the upstream's id at Entra"
            if settings.profile == "entra"
            else f"have it name {settings.audience} alone"
        )
        raise refused(name, f"the provider issued a token for another audience; {advice}")
    return Token(token, expiry_of(name, token, answer, asked_at))


def expiry_of(name: str, token: str, answer: Object, asked_at: float) -> float:
    """Return when a token expires, by the earlier of what it and the provider's answer say."""
    stated = [(asked_at, answer.get("expires_in")), (0.0, (_claims(token) or {}).get("exp"))]
    ends = [start + _seconds(name, seconds) for start, seconds in stated if seconds is not None]
    expires_at = min(ends, default=asked_at + UNSTATED_LIFETIME)
    if expires_at <= time.time():
        raise refused(name, "the provider issued a token that has expired; check both clocks")
    return expires_at


def _claims(token: str) -> Object | None:
    """Return a JWT's claims, or None for an opaque token. The upstream verifies the signature."""
    try:
        return oauth.object_in(jwt.PyJWS().decode(token, options={"verify_signature": False}))
    except jwt.DecodeError:
        return None
    except jwt.PyJWTError:
        return {}


def _is_only_for(settings: ExchangeSettings, audience: object) -> bool:
    """Return whether the token names no audience but the upstream.

    The upstream could use it at any further audience, and that might be this proxy.
    """
    audiences = audience if isinstance(audience, list) else [audience]
    asked = (settings.audience, settings.resource or settings.audience)
    if settings.profile == "entra":
        asked = (
            settings.audience,
            settings.application_id or settings.audience.removeprefix("api://"),
        )
    if settings.profile == "auth0":
        audiences = [each for each in audiences if each != urljoin(settings.token_url, "/userinfo")]
    return bool(audiences) and all(each in asked for each in audiences)


def _seconds(name: str, value: object) -> float:
    if (seconds := oauth.seconds_in(value)) is None:
        raise refused(
            name, "the provider gave the token an expiry that is not a number; check its settings"
        )
    return seconds
