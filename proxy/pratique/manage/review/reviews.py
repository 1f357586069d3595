"""Collects what waits for review at an upstream, from discovery and from stored findings."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from pratique.core.descriptors import Descriptor, Form, Gap, Key, Kind, Pins, Survey
from pratique.core.refusals import Refusal, RefusalType
from pratique.inference.presets import Preset, preset_for
from pratique.manage.lookup import find_upstream
from pratique.manage.review.items import ReviewItem
from pratique.manage.review.naming import by_form
from pratique.registry.compare import compare, form_of, standing
from pratique.registry.findings import Finding
from pratique.registry.warnings import Neighbours
from pratique.runtime.launchers import find
from pratique.runtime.services import Services
from pratique.runtime.survey import SURVEYS_AT_ONCE, survey_upstream
from pratique.workspace.release import Release

Progress = Callable[[str, str], None]
"""A function that is called with an upstream's name and its current step."""

_KINDS = list(Kind)


@dataclass(frozen=True)
class Review:
    """Holds one upstream's pins and its unapproved forms."""

    upstream: str
    origin: Descriptor
    """The command or URL as it is configured now. Findings from any other origin are left out."""
    pins: Pins
    entries: tuple[ReviewItem, ...]
    """Every known form that may not be served, sorted by kind and name."""
    surveys: tuple[Survey, ...] = ()
    outage: Refusal | None = None
    """Why discovery failed. The stored findings can still be reviewed."""
    withheld: Mapping[Key, str] = field(default_factory=dict)
    """The pins that hosts don't get, because the form on offer is changed, rejected or revoked."""

    @property
    def gaps(self) -> list[Gap]:
        """Return why parts of the upstream's lists are missing. Their pins are not affected."""
        return list(dict.fromkeys(gap for survey in self.surveys for gap in survey.gaps))

    @property
    def waiting(self) -> list[ReviewItem]:
        return [entry for entry in self.entries if not entry.closed]

    @property
    def is_bound(self) -> bool:
        """Return whether the origin is approved. Until it is, the upstream is not served."""
        return not any(entry.descriptor == self.origin for entry in self.entries)

    @property
    def approved(self) -> list[Descriptor]:
        return [form.descriptor for pin in self.pins.values() for form in pin.forms.values()]

    @property
    def in_force(self) -> dict[Key, Form]:
        """Return each pin's newest form that is not revoked. A file may still list one that is."""
        revoked = {entry.form for entry in self.entries if entry.revoked}
        forms = (form for pin in self.pins.values() for form in pin.forms.values())
        return {
            form.descriptor.key: form for form in forms if form_of(form.descriptor) not in revoked
        }

    @property
    def known(self) -> list[Descriptor]:
        """Return every form, whether it is approved or not."""
        return [*(entry.descriptor for entry in self.entries), *self.approved]


def quietly(upstream: str, step: str) -> None:
    """Ignore progress. This is the default for callers that have nowhere to show it."""


async def reviews(
    services: Services,
    release: Release,
    names: Iterable[str],
    *,
    survey: bool = True,
    progress: Progress = quietly,
) -> list[Review]:
    """Review several upstreams concurrently, so that a slow one does not hold up the others."""
    room = asyncio.Semaphore(SURVEYS_AT_ONCE)

    async def one(name: str) -> Review:
        async with room:
            if survey:
                return await surveyed_review(services, release, name, progress)
            return await stored_review(services, release, name)

    return await asyncio.gather(*map(one, names))


async def surveyed_review(
    services: Services, release: Release, name: str, progress: Progress = quietly
) -> Review:
    """Ask the upstream what it offers now, and store what is not approved."""
    origin = find_upstream(release.settings, name).origin
    try:
        surveys = await survey_upstream(services, release, name, partial(progress, name))
    except Refusal as outage:
        return replace(await stored_review(services, release, name), outage=outage)
    review = await stored_review(services, release, name, surveys)
    await services.findings.add(
        name, origin, (entry.descriptor for entry in review.waiting if entry.offered)
    )
    return review


async def stored_review(
    services: Services, release: Release, name: str, surveys: Sequence[Survey] = ()
) -> Review:
    """Build a review from stored findings and `surveys`. This starts and stores nothing."""
    origin = find_upstream(release.settings, name).origin
    pins = release.registry[name]
    revoked = await services.revocations.current(name)
    waiting = _seen_at(origin, await services.findings.waiting(name))
    closed = _seen_at(origin, await services.findings.rejected(name))

    offered = by_form(
        [origin, *(descriptor for survey in surveys for descriptor in survey.descriptors)]
    )
    rejected = by_form(each.descriptor for each in closed)
    shown = by_form(each.descriptor for each in waiting if each.shown_at)
    pinned = by_form(form.descriptor for pin in pins.values() for form in pin.forms.values())
    # A stored copy wins over one in another order, so that a digest that was shown can be named.
    known = pinned | offered | by_form(each.descriptor for each in waiting) | shown | rejected
    neighbours = Neighbours.of(name, (key for key, _ in known), release.registry)
    preset = preset_of(origin)
    incomplete = {gap.kind for survey in surveys for gap in survey.gaps}
    entries = [
        ReviewItem(
            descriptor,
            pins.get(descriptor.key),
            rejected=form in rejected,
            revoked=refusal is RefusalType.REVOKED,
            shown=form in shown,
            offered=form in offered
            or (False if surveys and descriptor.kind not in incomplete else None),
            neighbours=neighbours,
            is_over_http="url" in origin.body,
            preset=preset,
        )
        for form, descriptor in known.items()
        if (refusal := standing(pins, descriptor, revoked))
    ]
    entries.sort(key=lambda entry: (_KINDS.index(entry.descriptor.kind), entry.descriptor.name))
    current = [entry for entry in entries if entry.offered is not False or not entry.closed]
    hold = release.settings.upstreams[name].on_change == "hold"
    as_offered = Survey("", tuple(entry.descriptor for entry in current if entry.pin))
    refused = compare(pins, as_offered, revoked, hold=hold).refused
    states = {entry.descriptor.key: entry.closed or "changed" for entry in current}
    withheld = {key: states[key] for key in refused}
    return Review(name, origin, pins, tuple(entries), tuple(surveys), withheld=withheld)


def preset_of(origin: Descriptor) -> Preset | None:
    """Return the preset of the package that an upstream launches, or of the host in its URL."""
    if "url" in origin.body:
        return preset_for("/".join(origin.body["url"].split("/")[:3]))
    package = find(origin.body["command"])
    if package is None or package.obstacle:
        return None
    names = {"pypi": package.project, "container": package.repository}
    return preset_for(f"{package.registry}:{names.get(package.registry, package.name)}")


async def note_shown(services: Services, review: Review, entries: Iterable[ReviewItem]) -> None:
    """Record that a person has seen the entries. A later `approve` admits these and no others."""
    descriptors = [entry.descriptor for entry in entries]
    await services.findings.add(review.upstream, review.origin, descriptors)
    await services.findings.mark_shown(
        await stored_findings(services, review.upstream, review.origin, descriptors)
    )
    waiting = await services.findings.waiting(review.upstream)
    await services.findings.remove(each for each in waiting if _is_out_of_date(each, review))


async def stored_findings(
    services: Services, name: str, origin: Descriptor, descriptors: Iterable[Descriptor]
) -> list[Finding]:
    """Return the waiting or rejected findings that hold these forms."""
    forms = by_form(descriptors)
    stored = await services.findings.waiting(name) + await services.findings.rejected(name)
    return [each for each in _seen_at(origin, stored) if form_of(each.descriptor) in forms]


def _is_out_of_date(finding: Finding, review: Review) -> bool:
    """Return whether a finding is from an earlier origin, or was approved by editing the files.

    A merged pull request is one such edit.
    """
    return (
        finding.origin != review.origin.digest or standing(review.pins, finding.descriptor) is None
    )


def _seen_at(origin: Descriptor, findings: Iterable[Finding]) -> list[Finding]:
    return [each for each in findings if each.origin == origin.digest]
