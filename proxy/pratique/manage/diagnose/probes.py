"""Checks the services that the proxy depends on. Each failure says what to do about it."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from pratique.core.caller import LOCAL_CALLER
from pratique.core.descriptors import Effect
from pratique.core.exchange import Target
from pratique.core.refusals import Refusal
from pratique.core.tasks import closing
from pratique.credentials.oauth import no_client
from pratique.credentials.service import CALLBACK, local_redirect_url, way_in
from pratique.identity.introspection import Introspector
from pratique.identity.keyset import fetch_keys
from pratique.identity.scopes import known_scopes
from pratique.net.egress import Egress
from pratique.net.http import Unreachable
from pratique.net.metadata import Undiscovered, fetch_metadata
from pratique.net.oauth import ProviderError
from pratique.policy.engine import open_policy
from pratique.policy.input import PolicyInput
from pratique.runtime import launchers, packages
from pratique.runtime.services import Services
from pratique.runtime.survey import OutboundClients
from pratique.workspace.access import ExchangeSettings, IssuerSettings, OAuthSettings, SignedIn
from pratique.workspace.context import provider_route
from pratique.workspace.problems import BrokenWorkspace
from pratique.workspace.references import MissingSecret, References
from pratique.workspace.release import Release
from pratique.workspace.settings import Settings, UpstreamSettings

_ANY_CALL = (
    PolicyInput("mcp", "2026-07-28", "tools/call", LOCAL_CALLER, "check"),
    Target("tool", "check", Effect.READ),
)


@dataclass(frozen=True)
class Check:
    """Holds the result of checking one subject. It passed if it has no problems."""

    subject: str
    problems: list[str] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)
    """What to set up elsewhere. It is not a failure, since the proxy can't see if it was done."""


def floating(settings: Settings, references: References | None = None) -> Iterator[str]:
    """Yield a message for each upstream whose package is not pinned to an exact version.

    With `references`, a command that runs a program installed on this machine passes.
    """
    for name, upstream in settings.upstreams.items():
        package = launchers.find(upstream.command or ())
        if references:
            package = packages.Launch.of(upstream, references).package
        if package and package.floats:
            advice = (
                f"It can't be pinned for you, because {package.obstacle}."
                if package.obstacle
                else f"Run: pratique upgrade {name}"
            )
            yield f"{name} launches {package.spec}, which may be other code at each start. {advice}"


async def check_engine(services: Services, release: Release) -> Check:
    try:
        async with closing(
            await open_policy(release, services.references, services.http)
        ) as engine:
            await engine.decide(*_ANY_CALL, {})
    except (BrokenWorkspace, Refusal, MissingSecret) as failure:
        return Check("policy engine", [str(failure)])
    return Check("policy engine")


async def check_issuer(
    services: Services, settings: Settings, issuer: IssuerSettings, clients: OutboundClients
) -> Check:
    check = Check(f"issuer {issuer.issuer}")
    try:
        egress = clients.egress.by_way_of(*provider_route(issuer, services.references))
        keys = await fetch_keys(issuer, egress)
        if not any(
            key.get("use", "sig") == "sig"
            and key.get("alg", issuer.algorithms[0]) in issuer.algorithms
            for key in keys
        ):
            check.problems.append(
                "It publishes no signing key for any of its algorithms. "
                "Compare them with its settings."
            )
    except (Undiscovered, Unreachable, MissingSecret) as cause:
        check.problems.append(f"Its keys can't be fetched: {cause}. Check the issuer's URL.")
        return check
    if issuer.introspection:
        check.problems.extend(await _introspection(services, issuer))
    check.advice.extend(
        _to_register(settings, issuer, clients.public_url, await _registers_hosts(issuer, egress))
    )
    return check


async def check_credential(
    services: Services, name: str, upstream: UpstreamSettings, clients: OutboundClients
) -> Check | None:
    """Check the parts of an upstream's credential that discovery does not use.

    Return None if its type of credential has no such parts.
    """
    settings, check = upstream.credential, Check(f"credential of {name}")
    try:
        if isinstance(settings, ExchangeSettings):
            # Token exchange imports PyJWT, which is slow, and few workspaces use it.
            from pratique.credentials.exchange import check_client

            http = services.http.by_way_of(*provider_route(upstream, services.references))
            await check_client(settings, services.references, http)
        elif isinstance(settings, OAuthSettings):
            service = await clients.oauth.service(name, upstream)
            uris = [
                local_redirect_url(settings),
                *([clients.public_url + CALLBACK] * clients.has_auth),
            ]
            if settings.client_id:
                check.advice.append(f"Its OAuth app needs these redirect URLs: {', '.join(uris)}")
            elif way_in(service, uris[-1]) is None:
                raise no_client(name, uris[-1])
        else:
            return None
    except ProviderError as declined:
        check.problems.append(
            f"{str(declined).capitalize()}. Check token_url, and how the client proves itself."
        )
    except (Refusal, MissingSecret) as failure:
        check.problems.append(str(failure))
    return check


async def _introspection(services: Services, issuer: IssuerSettings) -> list[str]:
    """Introspect a made-up token, and return a problem unless the issuer calls it inactive."""
    try:
        await Introspector(issuer, services.references, services.http).claims(
            f"check-{time.time()}"
        )
    except Refusal as refusal:
        return [
            f"{refusal.message.removesuffix(' Try again shortly.')} Check its introspection."
        ] * refusal.type.retry
    return ["It calls a made-up token active. Check introspection.url."]


async def _registers_hosts(issuer: IssuerSettings, egress: Egress) -> bool:
    """Return whether hosts can register themselves as clients of this issuer."""
    try:
        metadata = await fetch_metadata(issuer.issuer, egress, issuer.issuer)
    except (Undiscovered, Unreachable):
        return False
    return (
        "registration_endpoint" in metadata
        or metadata.get("client_id_metadata_document_supported") is True
    )


def _to_register(
    settings: Settings, issuer: IssuerSettings, url: str, registers_hosts: bool
) -> Iterator[str]:
    """Yield what an administrator must set up at the issuer."""
    routes = [f"{url}/{upstream.protocol}/{name}" for name, upstream in settings.upstreams.items()]
    routes += [f"{url}/mcp/{name}" for name in settings.toolsets]
    audiences = issuer.audiences or [*routes, f"{url}/mcp"]
    if not issuer.authorization_server:
        yield f"Its tokens need one of these audiences: {', '.join(audiences)}"
    if issuer.workloads:
        return
    if issuer.authorization_server:
        yield "Let its client have refresh tokens, or people must sign in every hour."
    elif issuer.profile == "entra":
        yield (
            "Hosts send a route's URL as the resource, so add these to the application's "
            f"identifier URIs: {', '.join([*routes, f'{url}/mcp'])}"
        )
    if scopes := known_scopes(settings):
        yield f"It must know these scopes: {' '.join(scopes)}"
    if not (registers_hosts or issuer.host_client_id or issuer.authorization_server):
        yield (
            "It registers no hosts by itself. "
            "Set sign_in and authorization_server, or else "
            "register a public client with their redirect URLs and set host_client_id."
        )
    if issuer.sign_in:
        yield f"The client {issuer.sign_in.client_id} needs the redirect URL {url}{CALLBACK}"
        if settings.console and settings.console.issuer == issuer.issuer:
            yield f"For the console, it also needs {settings.console.url}{CALLBACK}"
    elif any(isinstance(each.credential, SignedIn) for each in settings.upstreams.values()):
        yield (
            "For upstreams' sign-in links, "
            f"register a client with the redirect URL {url}{CALLBACK}, and set sign_in."
        )
