"""Whether a workspace would work: its files, its policy, its secret references, its providers and each upstream."""

import asyncio
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pratique.core.descriptors import UNTRUSTED, Kind
from pratique.core.text import one_line
from pratique.manage import doctor
from pratique.manage.contract import breaches
from pratique.manage.doctor import Check
from pratique.manage.review import Progress, Review, quietly, reviews
from pratique.mcp.names import PREFIXED, Names
from pratique.policy.engine import check_policy
from pratique.runtime.services import Services
from pratique.runtime.survey import outside_requests
from pratique.workspace.exposure import exposure_warnings
from pratique.workspace.load import load_release
from pratique.workspace.problems import BrokenWorkspace
from pratique.workspace.references import REFERENCE, MissingSecret, References
from pratique.workspace.release import Release


@dataclass(frozen=True)
class Checked:
    checks: Sequence[Check]
    reviews: Sequence[Review] = ()
    warnings: Sequence[str] = ()

    @property
    def needs_attention(self) -> bool:
        failed = any(each.problems for each in self.checks)
        return failed or any(review.outage or review.waiting for review in self.reviews)


async def check(
    services: Services,
    *,
    survey: bool = True,
    names: Collection[str] | None = None,
    release: Release | None = None,
    progress: Progress = quietly,
) -> Checked:
    """Findings are stored, but nobody is shown them here, so a later `approve` does not count them as reviewed."""
    try:
        release = release or load_release(services.workspace)
    except BrokenWorkspace as broken:
        return Checked([Check("files", [str(problem) for problem in broken.problems])])
    settings = release.settings
    checks = [
        Check("files"),
        Check("policy", await _policy_problems(release)),
        Check("secrets", list(_missing_secrets(services.references, (), settings.model_dump()))),
        Check("names", list(_collisions(release, PREFIXED))),
        Check("versions", list(doctor.floating(settings))),
    ]
    if survey and names is None:
        checks += await _surroundings(services, release, with_engine=not checks[1].problems)
    found = await reviews(
        services, release, settings.upstreams if names is None else sorted(names), survey=survey, progress=progress
    )
    if survey and names is None:
        broken_terms = [await breaches(services, release, each) for each in found if each.is_bound and each.surveys]
        checks.append(Check("contracts", [line for lines in broken_terms for line in lines]))
    # A URI can't be given a prefix, so two of one server will always share theirs.
    shared_uris = _collisions(release, (Kind.TEMPLATE, Kind.PAGE))
    return Checked(
        checks,
        found,
        [
            *exposure_warnings(services.workspace, settings),
            *shared_uris,
            *_idle_prices(release),
            *_idle_containment(release),
        ],
    )


async def _surroundings(services: Services, release: Release, *, with_engine: bool) -> list[Check]:
    settings = release.settings
    async with outside_requests(services, settings) as outside:
        checks = await asyncio.gather(
            *([doctor.check_engine(services, release)] if with_engine else []),
            *(
                doctor.check_issuer(services, settings, each, outside)
                for each in (settings.auth.issuers if settings.auth else ())
            ),
            *(doctor.check_credential(services, name, each, outside) for name, each in settings.upstreams.items()),
        )
    return [each for each in checks if each]


def _idle_prices(release: Release) -> Iterator[str]:
    for name, upstream in release.settings.upstreams.items():
        for priced in upstream.prices.keys() - {"*", name, *(key.name for key in release.registry[name])}:
            yield f"upstreams.{name}.prices has {one_line(priced)}, but nothing of that name is approved."


def _idle_containment(release: Release) -> Iterator[str]:
    is_on = any(re.search(r"(?m)^[^#\n]*data\.lib\.containment", each) for each in release.policies.modules.values())
    if is_on and UNTRUSTED not in release.labels:
        yield "Nothing is labelled untrusted, so containment holds no call. Run: pratique approve --suggested-labels"


def _collisions(release: Release, kinds: Collection[Kind]) -> Iterator[str]:
    for key, upstreams in Names.of(release).collisions.items():
        if key.kind in kinds:
            advice = "Give one of them another prefix." if key.kind in PREFIXED else "Their own endpoints serve it."
            name = f"{key.kind} {one_line(key.name)}"
            yield f"On /mcp, {' and '.join(upstreams)} collide on the {name}, so it is hidden there. {advice}"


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
