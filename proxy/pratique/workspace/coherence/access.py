"""Checks the settings that say who may reach the proxy: its URL, the issuers and the console."""

from pratique.workspace.access import AuthSettings
from pratique.workspace.coherence.values import (
    ORIGIN_FORM,
    PROXY_STARTS,
    Faults,
    client_faults,
    is_loopback,
    origin_faults,
    url_faults,
)
from pratique.workspace.settings import Settings


def access_faults(settings: Settings) -> Faults:
    yield from _listener(settings)
    if settings.auth:
        yield from _issuers(settings.auth)
        yield from _authorization_server(settings.auth, settings.public_url)
    yield from _console(settings)


def _listener(settings: Settings) -> Faults:
    for index, origin in enumerate(settings.allowed_origins):
        yield from origin_faults(("allowed_origins", index), origin)
    if (url := settings.public_url) is not None:
        yield from origin_faults(("public_url",), url)
        if ORIGIN_FORM.fullmatch(url):
            yield from url_faults(("public_url",), url)
            if settings.auth is None and not is_loopback(url):
                yield (
                    ("public_url",),
                    "must be a loopback address in local mode. Add auth to serve other machines.",
                )


def _issuers(auth: AuthSettings) -> Faults:
    if not (auth.issuers or auth.tokens):
        yield ("auth", "issuers"), "must not be empty, unless tokens is true"
    introspected = [each for each in auth.issuers if each.introspection]
    for index, issuer in enumerate(auth.issuers):
        place = ("auth", "issuers", index)
        yield from url_faults((*place, "issuer"), issuer.issuer, secure=True)
        yield from url_faults((*place, "jwks_url"), issuer.jwks_url, secure=True)
        if any(each.issuer == issuer.issuer for each in auth.issuers[:index]):
            yield (*place, "issuer"), "is listed twice"
        if issuer.proxy and not issuer.proxy.startswith(PROXY_STARTS):
            yield (*place, "proxy"), "must be a URL such as http://proxy.example.com:3128"
        if not issuer.algorithms:
            yield (*place, "algorithms"), "must not be empty"
        if issuer.introspection:
            yield from url_faults(
                (*place, "introspection", "url"), issuer.introspection.url, secure=True
            )
            yield from client_faults(
                (*place, "introspection"), issuer.introspection, needs_proof=True
            )
        if issuer in introspected[1:]:
            yield (
                (*place, "introspection"),
                "is set for two issuers, and one would be shown the other's tokens",
            )
        if issuer.sign_in:
            yield from client_faults((*place, "sign_in"), issuer.sign_in, needs_proof=False)


def _authorization_server(auth: AuthSettings, public_url: str | None) -> Faults:
    for index, issuer in enumerate(auth.issuers):
        place = ("auth", "issuers", index, "authorization_server")
        if issuer.authorization_server and (issuer.sign_in is None or issuer.workloads):
            yield place, "needs sign_in, and can't stand beside workloads"
        if issuer.host_client_id and auth.behind_server:
            cause = "must be removed, because hosts register at the proxy's authorization server"
            yield (*place[:-1], "host_client_id"), cause
        if issuer.authorization_server and issuer is not auth.behind_server:
            yield place, "is set for two issuers. Keep one."
    if auth.behind_server:
        yield from url_faults(("public_url",), public_url, secure=True)
    elif auth.clients:
        yield ("auth", "clients"), "needs an issuer with authorization_server: true"
    for index, client in enumerate(auth.clients):
        if bool(client.secret) == bool(client.public_key):
            yield ("auth", "clients", index), "needs either secret or public_key"
        if any(each.id == client.id for each in auth.clients[:index]):
            yield ("auth", "clients", index, "id"), "is listed twice"


def _console(settings: Settings) -> Faults:
    if console := settings.console:
        yield from origin_faults(("console", "url"), console.url)
        yield from url_faults(("console", "url"), console.url, secure=True)
        if not any(
            each.issuer == console.issuer and each.sign_in
            for each in (settings.auth.issuers if settings.auth else ())
        ):
            yield ("console", "issuer"), "must be one of auth.issuers that has sign_in"
        for index, view in enumerate(console.limited_viewers):
            if view.group in (*console.viewers, *console.maintainers):
                place = ("console", "limited_viewers", index, "group")
                yield place, "is also in viewers or maintainers, so it would see everything"
