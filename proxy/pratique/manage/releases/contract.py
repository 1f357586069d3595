"""Compares what a release expects of an upstream with what it offers now.

They must match exactly. Each comparison yields the name of a term, its expected value and its
actual value.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pratique.a2a import card
from pratique.core.descriptors import CARD, Descriptor, Kind
from pratique.core.digests import descriptor_digest, short
from pratique.core.jsonrpc import member
from pratique.core.support import Level
from pratique.core.text import one_line
from pratique.credentials.service import stated_resource
from pratique.manage.review.reviews import Review
from pratique.mcp.features import FEATURES
from pratique.net.http import Unreachable
from pratique.runtime.services import Services
from pratique.workspace.access import ExchangeSettings, MintSettings
from pratique.workspace.context import client_for
from pratique.workspace.references import MissingSecret
from pratique.workspace.release import Release
from pratique.workspace.settings import UpstreamSettings


async def breaches(services: Services, release: Release, review: Review) -> list[str]:
    """Return a message for each mismatch. `review` must come from a discovery that just ran."""
    upstream = release.settings.upstreams[review.upstream]
    terms = [
        *_revisions(upstream, review),
        *_schemas(review),
        *_required(release, upstream, review),
    ]
    with suppress(Unreachable, MissingSecret):
        if (expected := _audience(upstream)) and upstream.url:
            http = client_for(upstream, services.references, services.http)
            stated = await stated_resource(services.references.expand(upstream.url), http)
            terms.append(("audience", expected, stated or expected))
    return [
        f"{review.upstream}: rejected ({term}: expected {expected}, got {got})"
        for term, expected, got in dict.fromkeys(terms)
        if expected != got
    ]


def _revisions(upstream: UpstreamSettings, review: Review) -> Iterator[tuple[str, str, str]]:
    pinned = {
        key.name
        for key in review.pins
        if key.kind is Kind.REVISION and key.name in (upstream.revisions or [key.name])
    }
    spoken = {each.name for each in _offered(review) if each.kind is Kind.REVISION}
    for revision in sorted(pinned - spoken):
        yield f"{upstream.protocol}.protocol", revision, " and ".join(sorted(spoken))


def _schemas(review: Review) -> Iterator[tuple[str, str, str]]:
    offered = _offered(review)
    for key, pin in ((key, pin) for key, pin in review.pins.items() if key.kind is Kind.TOOL):
        now = [each for each in offered if each.key == key]
        if not now:
            yield f"tool {one_line(key.name)}", "it", "none"
        for field in ("inputSchema", "outputSchema"):
            approved = [_schema(form.descriptor, field) for form in pin.forms.values()]
            for got in {_schema(each, field) for each in now}.difference(approved):
                yield f"{one_line(key.name)}.{field}", approved[-1], got


def _required(
    release: Release, upstream: UpstreamSettings, review: Review
) -> Iterator[tuple[str, str, str]]:
    """Compare the `requires` setting with what the upstream supports.

    Each name is a feature of the capability statement, or else a dotted path into the upstream's
    declared capabilities.
    """
    for name, survey in ((name, survey) for name in upstream.requires for survey in review.surveys):
        declared: Any = {
            each.name: each.body for each in survey.descriptors if each.kind is Kind.CAPABILITY
        }
        if upstream.protocol == "a2a":
            declared = next(
                member(each.body, "capabilities") for each in survey.descriptors if each.key == CARD
            )
            supports = (
                [card.statement(survey.revision).get(name)] if name != "streaming" else [None]
            )
        else:
            hosts = release.settings.host_revisions or [survey.revision]
            supports = [
                FEATURES[name](host, survey.revision) if name in FEATURES else None
                for host in hosts
            ]
        *parents, last = name.split(".")
        is_declared = member(declared, *parents).get(last) not in (None, False)
        needs_declaring = name in ("tools", "prompts", "resources", "logging", "tasks")
        for support in supports:
            has_it = (
                is_declared
                if support is None or needs_declaring
                else support.level is not Level.UNSUPPORTED
            )
            yield f"capability {name}", "it", "it" if has_it else "none"


def _audience(upstream: UpstreamSettings) -> str | None:
    """Return the credential's audience if it is a URL, since an upstream publishes only URLs."""
    credential, named = upstream.credential, None
    if isinstance(credential, ExchangeSettings):
        named = credential.resource or credential.audience
    elif isinstance(credential, MintSettings):
        named = credential.audience or upstream.url
    return named if named and named.startswith(("https://", "http://")) else None


def _offered(review: Review) -> list[Descriptor]:
    return [each for survey in review.surveys for each in survey.descriptors]


def _schema(descriptor: Descriptor, field: str) -> str:
    return short(descriptor_digest(descriptor.body[field])) if field in descriptor.body else "none"
