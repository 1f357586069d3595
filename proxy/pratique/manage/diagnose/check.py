"""Checks that a workspace would work: its files, policy, secrets, providers and upstreams."""

import asyncio
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from pratique.core.descriptors import Kind
from pratique.core.strictjson import Object
from pratique.core.text import one_line
from pratique.manage import report
from pratique.manage.diagnose import names, probes
from pratique.manage.diagnose.probes import Check
from pratique.manage.releases.contract import breaches
from pratique.manage.review.naming import mentions
from pratique.manage.review.reports import survey_json
from pratique.manage.review.reviews import Progress, Review, quietly, reviews
from pratique.manage.setup.hosts.unguarded import unguarded_servers
from pratique.mcp.catalog import PREFIXED
from pratique.mcp.upstream.confinement import exposure_warnings
from pratique.policy.engine import check_policy
from pratique.recovery.problems import broken_probes, tools_without_fallback
from pratique.runtime.services import Services
from pratique.runtime.survey import outbound_clients
from pratique.workspace.load import load_release
from pratique.workspace.problems import BrokenWorkspace
from pratique.workspace.references import REFERENCE, MissingSecret, References
from pratique.workspace.release import Release


async def check(
    services: Services,
    *,
    survey: bool = True,
    release: Release | None = None,
    progress: Progress = quietly,
) -> Object:
    """Run the checks, and return their report as JSON.

    Findings are stored but not marked as shown, so a later `approve` does not count them as
    reviewed.
    """
    try:
        release = release or load_release(services.workspace)
    except BrokenWorkspace as broken:
        return _report([Check("files", [str(problem) for problem in broken.problems])], [], [])
    settings = release.settings
    missing = list(_missing_secrets(services.references, (), settings.model_dump()))
    checks = [
        Check("files"),
        Check("policy", await _policy_problems(release)),
        # Without discovery this may be a clone, which is not meant to have the secrets.
        Check("secrets", missing if survey else []),
        Check("names", list(names.collisions(release, PREFIXED))),
        Check("versions", list(probes.floating(settings, services.references))),
    ]
    if settings.toolsets:
        unmatched = [line for name in settings.toolsets for line in names.unmatched(release, name)]
        checks.append(Check("tool sets", unmatched))
    if any(each.probes for each in settings.upstreams.values()):
        checks.append(Check("probes", list(broken_probes(release))))
    if survey:
        checks += await _probe_dependencies(services, release, with_engine=not checks[1].problems)
    found = await reviews(services, release, settings.upstreams, survey=survey, progress=progress)
    if survey:
        lost = [
            f"{each.upstream}: {gap}"
            for each in found
            for gap in each.gaps
            if gap.kind is Kind.TOOL
        ]
        checks += [Check("tool lists", lost)] if lost else []
        broken_terms = [
            await breaches(services, release, each)
            for each in found
            if each.is_bound and each.surveys
        ]
        checks.append(Check("contracts", [line for lines in broken_terms for line in lines]))
    # A URI can't be given a prefix, so two copies of one server always share their URIs.
    shared_uris = names.collisions(release, (Kind.TEMPLATE,))
    return _report(
        checks,
        found,
        [
            *exposure_warnings(services.workspace, settings),
            *(each.message for each in unguarded_servers(services.workspace, settings)),
            *(() if survey else missing),
            *shared_uris,
            *names.unportable(release),
            *tools_without_fallback(release),
            *_unused_prices(release),
            *_unused_containment(release),
        ],
    )


async def _probe_dependencies(
    services: Services, release: Release, *, with_engine: bool
) -> list[Check]:
    """Probe the policy engine, the token issuers and the credential providers concurrently."""
    settings = release.settings
    async with outbound_clients(services, settings) as clients:
        checks = await asyncio.gather(
            *([probes.check_engine(services, release)] if with_engine else []),
            *(
                probes.check_issuer(services, settings, each, clients)
                for each in (settings.auth.issuers if settings.auth else ())
            ),
            *(
                probes.check_credential(services, name, each, clients)
                for name, each in settings.upstreams.items()
            ),
        )
    return [each for each in checks if each]


def _unused_prices(release: Release) -> Iterator[str]:
    """Yield a warning for each price whose name matches nothing that is approved."""
    for name, upstream in release.settings.upstreams.items():
        for priced in upstream.prices.keys() - {
            "*",
            name,
            *(key.name for key in release.registry[name]),
        }:
            yield (
                f"upstreams.{name}.prices has {one_line(priced)}, "
                "but nothing of that name is approved."
            )


def _unused_containment(release: Release) -> Iterator[str]:
    if release.settings.containment != "off" and not release.settings.history.window:
        yield "history.window is 0s, so containment can't tell what followed untrusted content."


async def _policy_problems(release: Release) -> list[str]:
    try:
        await check_policy(release.policies)
    except BrokenWorkspace as broken:
        return [str(problem) for problem in broken.problems]
    return []


def _missing_secrets(references: References, place: tuple[str, ...], value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _missing_secrets(references, (*place, key), item)
    elif isinstance(value, tuple):
        for item in value:
            yield from _missing_secrets(references, place, item)
    elif isinstance(value, str):
        for reference in REFERENCE.finditer(value):
            try:
                if not references.expand(reference[0]):
                    yield f"{'.'.join(place)}: {reference[0]} is empty"
            except MissingSecret as missing:
                yield f"{'.'.join(place)}: {missing}"


def _report(checks: list[Check], found: list[Review], warnings: list[str]) -> Object:
    has_failed = any(each.problems for each in checks)
    return report(
        ok=not (has_failed or any(review.outage or review.waiting for review in found)),
        checks=[asdict(each) for each in checks],
        upstreams=[
            {
                **survey_json(review),
                "waiting": mentions(entry.descriptor for entry in review.waiting),
            }
            for review in found
        ],
        warnings=warnings,
    )
