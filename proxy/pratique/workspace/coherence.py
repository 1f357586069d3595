"""Finds settings that have the right shape but can't work, or can't work safely."""

import ipaddress
import re
from collections.abc import Collection, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any, TypeAlias
from urllib.parse import urlsplit

from pratique.core.detectors import BUILT_IN, detector
from pratique.core.jsonrpc import member
from pratique.core.linear import UnusablePattern
from pratique.workspace.access import (
    ApiKeySettings,
    AuthSettings,
    ClientCredentialsSettings,
    ExchangeSettings,
    IdJagSettings,
    MintSettings,
    OAuthSettings,
    ProviderClientSettings,
    StaticCredentialSettings,
)
from pratique.workspace.document import Place
from pratique.workspace.references import REFERENCE
from pratique.workspace.settings import Settings, UpstreamSettings
from pratique.workspace.toolsets import OWN_TOOLS, ToolsetSettings

Faults: TypeAlias = Iterator[tuple[Place, str]]

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_PROXY_HEADER = re.compile(
    r"(?i)host|connection|accept|content-(length|type)|transfer-encoding|last-event-id|mcp-.*|(x-)?a2a-.*"
)
_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://[^/?#*@\s]+")
_PROXY_STARTS = ("http://", "https://", "${")
_OF_MCP = (
    "command",
    "revisions",
    "on_change",
    "shared",
    "idle",
    "max_connections",
    "accept_lossy",
    "prefix",
    "fallback",
    "probes",
)


def faults(settings: Settings) -> Faults:
    yield from _listener(settings)
    if settings.auth:
        yield from _issuers(settings.auth)
        yield from _authorization_server(settings.auth, settings.public_url)
    yield from _console(settings)
    yield from _url(("policy", "url"), settings.policy.url)
    if settings.policy.token is not None and settings.policy.url is None:
        yield ("policy", "token"), "needs policy.url"
    yield from _url(("telemetry", "otlp"), settings.telemetry.otlp)
    if settings.retention.records < 3600:
        yield ("retention", "records"), "must be at least 1h"
    if not 0 < settings.releases.lifetime <= 3650 * 86400:
        yield ("releases", "lifetime"), "must be more than 0s and at most 3650d"
    yield from _effects(settings)
    yield from _recovery(settings)
    yield from _sinks(settings)
    names: dict[str, str] = {}
    for name, upstream in settings.upstreams.items():
        if (first := names.setdefault(name.lower(), name)) != name:
            yield (
                ("upstreams", name),
                f'differs from "{first}" only by case, so they could share a registry file',
            )
        for place, cause in _upstream(upstream, has_auth=settings.auth is not None):
            yield ("upstreams", name, *place), cause
        if isinstance(upstream.credential, IdJagSettings) and not _can_assert(settings.auth):
            yield (
                ("upstreams", name, "credential"),
                "of type id_jag needs an issuer whose sign_in has a client_secret or private_key",
            )
    yield from _toolsets(settings)
    yield from _texts((), settings.model_dump(exclude_defaults=True))


def _toolsets(settings: Settings) -> Faults:
    servers = [name for name, each in settings.upstreams.items() if each.protocol == "mcp"]
    for name, toolset in settings.toolsets.items():
        if name.lower() in map(str.lower, settings.upstreams):
            yield ("toolsets", name), "is the name of an upstream too, and they can't share a route"
        for place, cause in _toolset(toolset, servers):
            yield ("toolsets", name, *place), cause


def _toolset(toolset: ToolsetSettings, servers: Collection[str]) -> Faults:
    """Yield what is wrong whatever is approved. `pratique check` compares the set with the pins."""
    if not toolset.tools:
        yield ("tools",), "must not be empty"
    if toolset.favourites and not toolset.search:
        yield ("favourites",), "needs search: true. Without a search, every tool is listed"
    for field in ("tools", "exclude", "favourites", "prompts", "resources"):
        for index, pattern in enumerate(getattr(toolset, field)):
            upstream = pattern if field == "resources" else pattern.partition("/")[0]
            if "*" not in upstream and not any(fnmatchcase(each, upstream) for each in servers):
                yield (field, index), "does not name one of the MCP upstreams"
    renamed: dict[str, str] = {}
    for tool, name in toolset.rename.items():
        if toolset.search and name in OWN_TOOLS:
            yield ("rename", tool), "is the name of one of the search's own tools"
        elif renamed.setdefault(name, tool) != tool:
            yield ("rename", tool), "is the new name of another tool too"


def _effects(settings: Settings) -> Faults:
    yield from _url(("webhook", "url"), settings.webhook.url if settings.webhook else None)
    for name, channel in settings.notifications.items():
        yield from _url(("notifications", name, "url"), channel.url, secure=True)
    for name, budget in settings.budgets.items():
        for index, counted in enumerate(budget.upstreams):
            if counted not in settings.upstreams:
                yield ("budgets", name, "upstreams", index), "is not one of the upstreams"
        currencies = {
            upstream.currency or "no currency"
            for each, upstream in settings.upstreams.items()
            if any(upstream.prices.values()) and each in (budget.upstreams or [each])
        }
        if budget.amount is not None and len(currencies) > 1:
            cause = f"would add up prices in {' and '.join(sorted(currencies))}"
            yield ("budgets", name, "amount"), f"{cause}. List upstreams that have one currency"
    for name in settings.detectors:
        if name in BUILT_IN:
            yield ("detectors", name), "is the name of a built-in detector"
        try:
            detector(name, settings.detectors)
        except UnusablePattern as error:
            yield ("detectors", name), str(error)
    if not 0 < settings.approvals.expiry <= 30 * 86400:
        yield ("approvals", "expiry"), "must be more than 0s and at most 30d"


def _recovery(settings: Settings) -> Faults:
    for name, upstream in settings.upstreams.items():
        for index, other in enumerate(upstream.fallback):
            place, its = ("upstreams", name, "fallback", index), settings.upstreams.get(other)
            if its is None or its.protocol != "mcp" or other == name:
                yield place, "must name another MCP server among the upstreams"
            elif other in upstream.fallback[:index]:
                yield place, "is listed twice"
        if upstream.probes and not settings.retention.arguments:
            yield ("upstreams", name, "probes"), "needs retention.arguments to be more than 0s"


def _sinks(settings: Settings) -> Faults:
    for name, sink in settings.sinks.items():
        yield from _url(("sinks", name, "url"), sink.url)
        yield from _headers(("sinks", name), sink.headers)
        if sink.arguments and not settings.retention.arguments:
            yield ("sinks", name, "arguments"), "needs retention.arguments to be more than 0s"


def _listener(settings: Settings) -> Faults:
    for index, origin in enumerate(settings.allowed_origins):
        yield from _origin(("allowed_origins", index), origin)
    if (url := settings.public_url) is not None:
        yield from _origin(("public_url",), url)
        if _ORIGIN.fullmatch(url):
            yield from _url(("public_url",), url)
            if settings.auth is None and not _is_loopback(url):
                yield (
                    ("public_url",),
                    "must be a loopback address in local mode. Add auth to serve other machines.",
                )


def _origin(place: Place, origin: str) -> Faults:
    if not _ORIGIN.fullmatch(origin):
        yield place, "must be a scheme, a host and perhaps a port, such as https://gate.example.com"


def _issuers(auth: AuthSettings) -> Faults:
    if not (auth.issuers or auth.tokens):
        yield ("auth", "issuers"), "must not be empty, unless tokens is true"
    introspected = [each for each in auth.issuers if each.introspection]
    for index, issuer in enumerate(auth.issuers):
        place = ("auth", "issuers", index)
        yield from _url((*place, "issuer"), issuer.issuer, secure=True)
        yield from _url((*place, "jwks_url"), issuer.jwks_url, secure=True)
        if any(each.issuer == issuer.issuer for each in auth.issuers[:index]):
            yield (*place, "issuer"), "is listed twice"
        if issuer.proxy and not issuer.proxy.startswith(_PROXY_STARTS):
            yield (*place, "proxy"), "must be a URL such as http://proxy.example.com:3128"
        if not issuer.algorithms:
            yield (*place, "algorithms"), "must not be empty"
        if issuer.introspection:
            yield from _url((*place, "introspection", "url"), issuer.introspection.url, secure=True)
            yield from _client((*place, "introspection"), issuer.introspection, needs_proof=True)
        if issuer in introspected[1:]:
            yield (
                (*place, "introspection"),
                "is set for two issuers, and one would be shown the other's tokens",
            )
        if issuer.sign_in:
            yield from _client((*place, "sign_in"), issuer.sign_in, needs_proof=False)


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
        yield from _url(("public_url",), public_url, secure=True)
    elif auth.clients:
        yield ("auth", "clients"), "needs an issuer with authorization_server: true"
    for index, client in enumerate(auth.clients):
        if bool(client.secret) == bool(client.public_key):
            yield ("auth", "clients", index), "needs either secret or public_key"
        if any(each.id == client.id for each in auth.clients[:index]):
            yield ("auth", "clients", index, "id"), "is listed twice"


def _console(settings: Settings) -> Faults:
    if console := settings.console:
        yield from _origin(("console", "url"), console.url)
        yield from _url(("console", "url"), console.url, secure=True)
        if not any(
            each.issuer == console.issuer and each.sign_in
            for each in (settings.auth.issuers if settings.auth else ())
        ):
            yield ("console", "issuer"), "must be one of auth.issuers that has sign_in"
        for index, view in enumerate(console.limited_viewers):
            if view.group in (*console.viewers, *console.maintainers):
                place = ("console", "limited_viewers", index, "group")
                yield place, "is also in viewers or maintainers, so it would see everything"


def _client(place: Place, client: ProviderClientSettings, *, needs_proof: bool) -> Faults:
    if client.client_secret and client.private_key:
        yield (*place, "private_key"), "can't stand beside client_secret. Keep one."
    if needs_proof and not (client.client_secret or client.private_key):
        yield place, "needs client_secret or private_key"
    if (client.key_id or client.certificate) and not client.private_key:
        yield place, "needs private_key with key_id or certificate"


def _upstream(upstream: UpstreamSettings, *, has_auth: bool) -> Faults:
    yield from _url(("url",), upstream.url)
    yield from _variables(("env",), upstream.env)
    for field in ("env", "cwd"):
        if upstream.url is not None and getattr(upstream, field):
            yield (field,), "is only for an upstream with a command"
    if upstream.command and not upstream.command[0]:
        yield ("command",), "must start with a program"
    for field in ("startup", "deadline"):
        if getattr(upstream, field) == 0:
            yield (field,), "must be more than 0s"
    if upstream.breaker.pause > 3600:
        yield ("breaker", "pause"), "must be at most 1h"
    for field in ("credential", "survey_credential"):
        if isinstance(credential := getattr(upstream, field), StaticCredentialSettings):
            yield from _static((field,), credential, upstream)
    yield from _per_caller(upstream, has_auth=has_auth)
    yield from _agent(upstream)
    yield from _way_out(upstream)


def _way_out(upstream: UpstreamSettings) -> Faults:
    if upstream.tls and not (upstream.url or "").startswith("https://"):
        yield ("tls",), "is only for an upstream with an https url"
    if upstream.tls and upstream.tls.key and not upstream.tls.certificate:
        yield ("tls", "key"), "needs tls.certificate"
    if upstream.proxy and not (upstream.url and upstream.proxy.startswith(_PROXY_STARTS)):
        yield (
            ("proxy",),
            "must be a URL such as http://proxy.example.com:3128, "
            "and is only for an upstream with a url",
        )


def _agent(upstream: UpstreamSettings) -> Faults:
    given = upstream.model_dump(exclude_defaults=True)
    if upstream.protocol != "a2a":
        if "agent" in given:
            yield ("agent",), "needs protocol: a2a"
        return
    for field in _OF_MCP:
        if field in given:
            yield (field,), "is only for an MCP server"
    agent = upstream.agent
    if agent.keys is not None and agent.keys_url is not None:
        yield ("agent", "keys_url"), "can't stand beside keys. Keep one."
    yield from _url(("agent", "keys_url"), agent.keys_url, secure=True)
    for index, origin in enumerate(agent.origins):
        yield from _origin(("agent", "origins", index), origin)


def _per_caller(upstream: UpstreamSettings, *, has_auth: bool) -> Faults:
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
        yield from _url(("credential", "token_url"), credential.token_url, secure=True)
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
    yield from _client(("credential",), credential, needs_proof=True)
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


def _can_assert(auth: AuthSettings | None) -> bool:
    clients = (each.sign_in for each in (auth.issuers if auth else ()))
    return any(client and (client.client_secret or client.private_key) for client in clients)


def _grant(credential: ClientCredentialsSettings | IdJagSettings) -> Faults:
    yield from _client(("credential",), credential, needs_proof=True)
    for field in ("issuer", "token_url"):
        yield from _url(("credential", field), getattr(credential, field), secure=True)
    if not (credential.issuer or credential.token_url):
        yield ("credential",), "needs issuer or token_url"
    if credential.resource and credential.resource != "off" and ":" not in credential.resource:
        yield ("credential", "resource"), "must be a URI, or off"


def _api_key(credential: ApiKeySettings) -> Faults:
    yield from _headers(("credential",), credential.headers)
    for _, cause in _headers((), {credential.header: ""}):
        yield ("credential", "header"), cause
    if credential.scheme and not _HEADER_NAME.fullmatch(credential.scheme):
        yield ("credential", "scheme"), "must be one word"
    for name in credential.headers:
        if name.lower() == credential.header.lower():
            yield ("credential", "headers", name), "is the header that carries the caller's key"


def _oauth(credential: OAuthSettings) -> Faults:
    yield from _client(("credential",), credential, needs_proof=False)
    for field in ("issuer", "authorization_url", "token_url"):
        yield from _url(("credential", field), getattr(credential, field), secure=True)
    yield from _sign_in_request(credential)
    yield from _headers(("credential",), credential.headers)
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
    if credential.resource and credential.resource != "off" and ":" not in credential.resource:
        yield ("credential", "resource"), "must be a URI, or off"
    if url := credential.redirect_url:
        yield from _url(("credential", "redirect_url"), url)
        if not (url.startswith("http://") and _is_loopback(url)):
            yield (
                ("credential", "redirect_url"),
                "must be a loopback URL, such as http://localhost:8080/callback",
            )


def _static(
    place: Place, credential: StaticCredentialSettings, upstream: UpstreamSettings
) -> Faults:
    if not credential.headers and not credential.env:
        yield place, "needs headers or env"
    if credential.headers and upstream.url is None:
        yield (*place, "headers"), "is only for an upstream with a url. A command takes env."
    if credential.env and upstream.url is not None:
        yield (*place, "env"), "is only for an upstream with a command. A url takes headers."
    yield from _variables((*place, "env"), credential.env)
    yield from _headers(place, credential.headers)


def _headers(place: Place, headers: Mapping[str, str]) -> Faults:
    for name, value in headers.items():
        if not _HEADER_NAME.fullmatch(name):
            yield (*place, "headers", name), "is not a valid header name"
        elif _PROXY_HEADER.fullmatch(name):
            yield (*place, "headers", name), "is a header that the proxy sets itself"
        elif "\n" in value or "\r" in value:
            yield (*place, "headers", name), "must be one line"


def _variables(place: Place, env: Mapping[str, str]) -> Faults:
    for name in env:
        if not re.fullmatch(r"[^=\s\x00]+", name):
            yield (*place, name), "is not a valid variable name. Write NAME: value"


def _url(place: Place, url: str | None, *, secure: bool = False) -> Faults:
    if url is None:
        return
    try:
        parts = urlsplit(REFERENCE.sub("$", url))
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if re.match(r"([^/]*//)?[^/]*\$\{", url):
        yield place, "must spell out its scheme, host and port. A reference can't stand for them."
    elif not valid or " " in url or not url.isprintable():
        yield place, "must be a URL that starts with https:// or http://, with a host and no spaces"
    elif "@" in parts.netloc:
        yield place, "must not hold a user name or password. Use a credential."
    elif "#" in url:
        yield place, "must not have a fragment (#)"
    elif secure and parts.scheme != "https" and not _is_loopback(url):
        yield place, "must use https, unless it is a loopback address"


def _is_loopback(url: str) -> bool:
    try:
        host = urlsplit(url).hostname or ""
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _texts(place: Place, value: Any, variables: Collection[str] = ()) -> Faults:
    if isinstance(value, dict | tuple | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            given = member(value, "env") if step == "command" else variables
            yield from _texts((*place, step), item, given)
    elif isinstance(value, str):
        # A command may fill in `${NAME}` itself, from a variable that its `env` gives it.
        for name in variables:
            value = value.replace(f"${{{name}}}", "")
        if "${" in REFERENCE.sub("", value):
            yield (
                place,
                "has a malformed reference. "
                "Write ${env:NAME}, ${file:PATH}, ${keyring:NAME} or ${workspace}",
            )
        elif "${" in value and _is_literal(place):
            yield place, "can't hold a reference. Write the value itself."
        if "\0" in value:
            yield place, "must not hold a NUL character"


def _is_literal(place: Place) -> bool:
    """Return whether a setting is compared or published as written, with no reference expanded."""
    match place:
        case (
            "auth",
            "issuers",
            _,
            "introspection" | "sign_in",
            "client_id" | "client_secret" | "private_key" | "certificate",
        ):
            return False
        case ("auth", "issuers", _, "proxy" | "tls", *_):
            return False
        case ("auth", "clients", _, "secret" | "public_key"):
            return False
        case ("upstreams", _, "probes", *_):
            return True
        case ("auth", *_) | ("upstreams", _, "require_scopes", *_) | ("upstreams", _, "labels", _):
            return True
        case (
            "upstreams",
            _,
            "credential",
            "audience"
            | "resource"
            | "scopes"
            | "scopes_for"
            | "step_up_scopes"
            | "help"
            | "issuer"
            | "authorization_url"
            | "redirect_url"
            | "application_id",
            *_,
        ):
            return True
    return False
