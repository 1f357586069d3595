"""Checks each upstream's name, its command or URL, and the settings of its protocol."""

from pratique.workspace.access import AuthSettings, IdJagSettings
from pratique.workspace.coherence.credentials import credential_faults
from pratique.workspace.coherence.values import (
    PROXY_STARTS,
    Faults,
    origin_faults,
    url_faults,
    variable_faults,
)
from pratique.workspace.settings import Settings, UpstreamSettings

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


def upstream_faults(settings: Settings) -> Faults:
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


def _upstream(upstream: UpstreamSettings, *, has_auth: bool) -> Faults:
    yield from url_faults(("url",), upstream.url)
    yield from variable_faults(("env",), upstream.env)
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
    yield from credential_faults(upstream, has_auth=has_auth)
    yield from _agent(upstream)
    yield from _tls_and_proxy(upstream)


def _tls_and_proxy(upstream: UpstreamSettings) -> Faults:
    if upstream.tls and not (upstream.url or "").startswith("https://"):
        yield ("tls",), "is only for an upstream with an https url"
    if upstream.tls and upstream.tls.key and not upstream.tls.certificate:
        yield ("tls", "key"), "needs tls.certificate"
    if upstream.proxy and not (upstream.url and upstream.proxy.startswith(PROXY_STARTS)):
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
    yield from url_faults(("agent", "keys_url"), agent.keys_url, secure=True)
    for index, origin in enumerate(agent.origins):
        yield from origin_faults(("agent", "origins", index), origin)


def _can_assert(auth: AuthSettings | None) -> bool:
    clients = (each.sign_in for each in (auth.issuers if auth else ()))
    return any(client and (client.client_secret or client.private_key) for client in clients)
