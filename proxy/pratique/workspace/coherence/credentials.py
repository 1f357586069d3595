"""Checks an upstream's credentials. Each place begins inside that upstream's settings."""

from pratique.workspace.access import (
    ApiKeySettings,
    ClientCredentialsSettings,
    ExchangeSettings,
    IdJagSettings,
    MintSettings,
    OAuthSettings,
    StaticCredentialSettings,
)
from pratique.workspace.coherence.values import (
    HEADER_NAME,
    Faults,
    client_faults,
    header_faults,
    is_loopback,
    url_faults,
    variable_faults,
)
from pratique.workspace.document import Place
from pratique.workspace.settings import UpstreamSettings


def credential_faults(upstream: UpstreamSettings, *, has_auth: bool) -> Faults:
    for field in ("credential", "survey_credential"):
        if isinstance(credential := getattr(upstream, field), StaticCredentialSettings):
            yield from _static((field,), credential, upstream)
    yield from _token_credential(upstream, has_auth=has_auth)


def _token_credential(upstream: UpstreamSettings, *, has_auth: bool) -> Faults:
    credential = upstream.credential
    if credential is None or isinstance(credential, StaticCredentialSettings):
        return
    if upstream.url is None:
        yield (
            ("credential",),
            f"of type {credential.type} needs an upstream with a url. A command takes type static.",
        )
    if upstream.shared and not isinstance(credential, ClientCredentialsSettings):
        yield (
            ("shared",),
            f"can't be used with a credential of type {credential.type}, "
            "which differs for each caller",
        )
    if isinstance(credential, ExchangeSettings):
        yield from url_faults(("credential", "token_url"), credential.token_url, secure=True)
        yield from _exchange(credential, has_auth=has_auth)
    if isinstance(credential, OAuthSettings):
        yield from _oauth(credential)
    if isinstance(credential, ClientCredentialsSettings | IdJagSettings):
        yield from _grant(credential)
    if isinstance(credential, ApiKeySettings):
        yield from _api_key(credential)
    if isinstance(credential, MintSettings) and not 0 < credential.lifetime <= 86400:
        yield ("credential", "lifetime"), "must be more than 0s and at most 1d"


def _exchange(credential: ExchangeSettings, *, has_auth: bool) -> Faults:
    yield from client_faults(("credential",), credential, needs_proof=True)
    if not has_auth:
        yield (
            ("credential",),
            "of type exchange needs auth, since local mode has no token to exchange",
        )
    if credential.application_id and credential.profile != "entra":
        yield ("credential", "application_id"), "needs profile: entra"
    for field in ("resource", "actor_token") if credential.profile != "standard" else ():
        if getattr(credential, field):
            yield (
                ("credential", field),
                f"is not part of an exchange with the profile {credential.profile}",
            )


def _grant(credential: ClientCredentialsSettings | IdJagSettings) -> Faults:
    yield from client_faults(("credential",), credential, needs_proof=True)
    for field in ("issuer", "token_url"):
        yield from url_faults(("credential", field), getattr(credential, field), secure=True)
    if not (credential.issuer or credential.token_url):
        yield ("credential",), "needs issuer or token_url"
    yield from _resource(credential.resource)


def _api_key(credential: ApiKeySettings) -> Faults:
    yield from header_faults(("credential",), credential.headers)
    for _, cause in header_faults((), {credential.header: ""}):
        yield ("credential", "header"), cause
    if credential.scheme and not HEADER_NAME.fullmatch(credential.scheme):
        yield ("credential", "scheme"), "must be one word"
    for name in credential.headers:
        if name.lower() == credential.header.lower():
            yield ("credential", "headers", name), "is the header that carries the caller's key"


def _oauth(credential: OAuthSettings) -> Faults:
    yield from client_faults(("credential",), credential, needs_proof=False)
    for field in ("issuer", "authorization_url", "token_url"):
        yield from url_faults(("credential", field), getattr(credential, field), secure=True)
    if "${" in (credential.token_url or ""):
        yield ("credential", "token_url"), "can't hold a reference. Write the value itself."
    yield from _sign_in_request(credential)
    yield from header_faults(("credential",), credential.headers)
    for name in credential.headers:
        if name.lower() == "authorization":
            yield ("credential", "headers", name), "is the header that carries the caller's token"
    if (credential.authorization_url is None) != (credential.token_url is None):
        yield ("credential",), "needs both authorization_url and token_url, or neither"
    if credential.client_secret or credential.private_key:
        if not credential.client_id:
            yield ("credential",), "needs client_id with a secret or a key"
        if not (credential.issuer or credential.token_url):
            yield (
                ("credential",),
                "needs issuer or token_url, so that the upstream can't choose who gets the secret",
            )


def _sign_in_request(credential: OAuthSettings) -> Faults:
    if credential.resource == "off" and not credential.scopes:
        yield (
            ("credential", "resource"),
            "can be off only with scopes, so that the upstream can't choose what the token is for",
        )
    yield from _resource(credential.resource)
    if url := credential.redirect_url:
        yield from url_faults(("credential", "redirect_url"), url)
        if not (url.startswith("http://") and is_loopback(url)):
            yield (
                ("credential", "redirect_url"),
                "must be a loopback URL, such as http://localhost:8080/callback",
            )


def _resource(resource: str | None) -> Faults:
    if resource and resource != "off" and ":" not in resource:
        yield ("credential", "resource"), "must be a URI, or off"


def _static(
    place: Place, credential: StaticCredentialSettings, upstream: UpstreamSettings
) -> Faults:
    if not credential.headers and not credential.env:
        yield place, "needs headers or env"
    if credential.headers and upstream.url is None:
        yield (*place, "headers"), "is only for an upstream with a url. A command takes env."
    if credential.env and upstream.url is not None:
        yield (*place, "env"), "is only for an upstream with a command. A url takes headers."
    yield from variable_faults((*place, "env"), credential.env)
    yield from header_faults(place, credential.headers)
