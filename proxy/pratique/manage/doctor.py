"""The checks that contact the things around the proxy. Each failure says what to do about it."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from pratique.core.caller import LOCAL_CALLER
from pratique.core.descriptors import Effect
from pratique.core.exchange import Target
from pratique.core.refusals import Refusal
from pratique.credentials.oauth import no_client
from pratique.credentials.service import CALLBACK, way_in
from pratique.identity.discovery import fetch_keys
from pratique.identity.introspection import Introspector
from pratique.net.egress import Egress
from pratique.net.http import Unreachable
from pratique.net.metadata import Undiscovered, fetch_metadata
from pratique.net.oauth import Declined
from pratique.policy.engine import open_policy
from pratique.policy.inquiry import Inquiry
from pratique.runtime import packages
from pratique.runtime.services import Services
from pratique.runtime.survey import Outside
from pratique.workspace.access import ExchangeCredential, Issuer, OAuthCredential
from pratique.workspace.problems import BrokenWorkspace
from pratique.workspace.references import MissingSecret
from pratique.workspace.release import Release
from pratique.workspace.settings import LOGIN_PORT, Settings, Upstream

_ANY_CALL = Inquiry("mcp", "2026-07-28", "tools/call", LOCAL_CALLER, "check"), Target("tool", "check", Effect.READ)


@dataclass(frozen=True)
class Check:
    subject: str
    problems: list[str] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)
    """What to set up elsewhere. It is no failure, since the proxy can't see whether that has been done."""


def floating(settings: Settings) -> Iterator[str]:
    for name, upstream in settings.upstreams.items():
        if (package := packages.find(upstream.command or ())) and package.floats:
            cure = f"Run: pratique upgrade {name}" if package.is_published else "Name a commit by its full hash."
            yield f"{name} launches {package.spelt}, which may be other code at each start. {cure}"


async def check_engine(services: Services, release: Release) -> Check:
    try:
        engine = await open_policy(release, services.references, services.http)
        try:
            await engine.decide(*_ANY_CALL, {})
        finally:
            await engine.close()
    except (BrokenWorkspace, Refusal, MissingSecret) as failure:
        return Check("policy engine", [str(failure)])
    return Check("policy engine")


async def check_issuer(services: Services, settings: Settings, issuer: Issuer, outside: Outside) -> Check:
    check = Check(f"issuer {issuer.issuer}")
    try:
        keys = await fetch_keys(issuer, outside.egress)
        if not any(
            key.get("use", "sig") == "sig" and key.get("alg", issuer.algorithms[0]) in issuer.algorithms for key in keys
        ):
            check.problems.append(
                "It publishes no signing key for any of its algorithms. Compare them with its settings."
            )
    except (Undiscovered, Unreachable) as cause:
        check.problems.append(f"Its keys can't be fetched: {cause}. Check the issuer's URL.")
        return check
    if issuer.introspection:
        check.problems.extend(await _introspection(services, issuer))
    check.advice.extend(
        _to_register(settings, issuer, outside.public_url, await _registers_hosts(issuer, outside.egress))
    )
    return check


async def check_credential(services: Services, name: str, upstream: Upstream, outside: Outside) -> Check | None:
    """What a survey does not try."""
    settings, check = upstream.credential, Check(f"credential of {name}")
    try:
        if isinstance(settings, ExchangeCredential):
            from pratique.credentials.exchange import check_client

            await check_client(settings, services.references, services.http)
        elif isinstance(settings, OAuthCredential):
            service = await outside.oauth.service(name, upstream)
            uris = [f"http://127.0.0.1:{LOGIN_PORT}{CALLBACK}", *([outside.public_url + CALLBACK] * outside.has_auth)]
            if settings.client_id:
                check.advice.append(f"Its OAuth app needs these redirect URLs: {', '.join(uris)}")
            elif way_in(service, uris[-1]) is None:
                raise no_client(name, uris[-1])
        else:
            return None
    except Declined as declined:
        check.problems.append(f"{str(declined).capitalize()}. Check token_url, and how the client proves itself.")
    except (Refusal, MissingSecret) as failure:
        check.problems.append(str(failure))
    return check


async def _introspection(services: Services, issuer: Issuer) -> list[str]:
    assert issuer.introspection
    try:
        await Introspector(issuer.issuer, issuer.introspection, services.references, services.http).claims(
            f"check-{time.time()}"
        )
    except Refusal as refusal:
        return [f"{refusal.message.removesuffix(' Try again shortly.')} Check its introspection."] * refusal.type.retry
    return ["It calls a made-up token active. Check introspection.url."]


async def _registers_hosts(issuer: Issuer, egress: Egress) -> bool:
    try:
        metadata = await fetch_metadata(issuer.issuer, egress, issuer.issuer)
    except (Undiscovered, Unreachable):
        return False
    return "registration_endpoint" in metadata or metadata.get("client_id_metadata_document_supported") is True


def _to_register(settings: Settings, issuer: Issuer, url: str, registers_hosts: bool) -> Iterator[str]:
    routes = [f"{url}/{upstream.protocol}/{name}" for name, upstream in settings.upstreams.items()]
    yield f"Its tokens need one of these audiences: {', '.join(issuer.audiences or [*routes, f'{url}/mcp'])}"
    required = (
        scope for each in settings.upstreams.values() if each.require_scopes for scope in each.require_scopes.all
    )
    if scopes := dict.fromkeys([*(settings.auth.scopes if settings.auth else ()), *required]):
        yield f"It must know these scopes: {' '.join(scopes)}"
    if not registers_hosts and not issuer.host_client_id:
        yield "It registers no hosts by itself. Register a public client with their redirect URLs; set host_client_id."
    if issuer.sign_in:
        yield f"The client {issuer.sign_in.client_id} needs the redirect URL {url}{CALLBACK}"
    elif any(isinstance(each.credential, OAuthCredential) for each in settings.upstreams.values()):
        yield f"For upstreams' sign-in links, register a client with the redirect URL {url}{CALLBACK}, and set sign_in."
