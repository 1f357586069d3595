"""What waits for a person at one upstream."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from pratique.core.descriptors import Descriptor, Key, Kind, Pins, Survey
from pratique.core.refusals import Refusal
from pratique.manage.entries import Entry
from pratique.manage.naming import find_upstream
from pratique.registry.compare import standing
from pratique.registry.findings import Finding
from pratique.registry.warnings import Neighbours
from pratique.runtime.services import Services
from pratique.runtime.survey import survey_upstream
from pratique.workspace.release import Release

Progress = Callable[[str, str], None]
"""Is told an upstream's name and what it is doing."""

SURVEYS_AT_ONCE = 4

_KINDS = list(Kind)


@dataclass(frozen=True)
class Review:
    upstream: str
    origin: Descriptor
    """As configured now. Findings that were seen under another origin are no part of the review."""
    pins: Pins
    entries: tuple[Entry, ...]
    """Every known form that may not be served, by kind and name."""
    surveys: tuple[Survey, ...] = ()
    outage: Refusal | None = None
    """Why the survey failed. The stored findings can be reviewed all the same."""

    @property
    def waiting(self) -> list[Entry]:
        return [entry for entry in self.entries if not entry.closed]

    @property
    def is_bound(self) -> bool:
        """Whether the origin is approved. Until it is, nothing of the upstream is served."""
        return not any(entry.descriptor == self.origin for entry in self.entries)

    @property
    def approved(self) -> list[Descriptor]:
        return [form.descriptor for pin in self.pins.values() for form in pin.forms.values()]


def quietly(upstream: str, step: str) -> None:
    """For a caller with nowhere to show progress."""


async def reviews(
    services: Services, release: Release, names: Iterable[str], *, survey: bool = True, progress: Progress = quietly
) -> list[Review]:
    """Side by side, so that one slow upstream does not hold up the others."""
    room = asyncio.Semaphore(SURVEYS_AT_ONCE)

    async def one(name: str) -> Review:
        async with room:
            if survey:
                return await surveyed_review(services, release, name, progress)
            return await stored_review(services, release, name)

    return await asyncio.gather(*map(one, names))


async def surveyed_review(services: Services, release: Release, name: str, progress: Progress = quietly) -> Review:
    """Ask the upstream what it offers now, and store what is not approved."""
    origin = find_upstream(release.settings, name).origin
    try:
        surveys = await survey_upstream(services, release, name, partial(progress, name))
    except Refusal as outage:
        return replace(await stored_review(services, release, name), outage=outage)
    review = await stored_review(services, release, name, surveys)
    await services.findings.add(name, origin, (entry.descriptor for entry in review.waiting if entry.offered))
    return review


async def stored_review(services: Services, release: Release, name: str, surveys: Sequence[Survey] = ()) -> Review:
    """This starts nothing and stores nothing."""
    origin = find_upstream(release.settings, name).origin
    pins = release.registry[name]
    revoked = await services.revocations.current(name)
    waiting = [each for each in await services.findings.waiting(name) if each.origin == origin.digest]
    closed = [each for each in await services.findings.rejected(name) if each.origin == origin.digest]

    offered = _by_form([origin, *(descriptor for survey in surveys for descriptor in survey.descriptors)])
    rejected = _by_form(each.descriptor for each in closed)
    shown = _by_form(each.descriptor for each in waiting if each.shown_at)
    pinned = _by_form(form.descriptor for pin in pins.values() for form in pin.forms.values())
    known = pinned | _by_form(each.descriptor for each in waiting) | rejected | offered
    neighbours = Neighbours(
        {key.name for key, _ in known if key.kind is Kind.TOOL},
        {
            key.name: other
            for other, its in release.registry.items()
            for key in its
            if key.kind is Kind.TOOL and other != name
        },
    )
    entries = [
        Entry(
            descriptor,
            pins.get(descriptor.key),
            rejected=form in rejected,
            revoked=form in revoked,
            shown=form in shown,
            offered=form in offered or (False if surveys else None),
            neighbours=neighbours,
        )
        for form, descriptor in known.items()
        if standing(pins, descriptor, revoked) is not None
    ]
    entries.sort(key=lambda entry: (_KINDS.index(entry.descriptor.kind), entry.descriptor.name))
    return Review(name, origin, pins, tuple(entries), tuple(surveys))


async def note_shown(services: Services, review: Review, entries: Iterable[Entry]) -> None:
    """Call this once a person has been shown the entries. A later `approve` admits these and no others."""
    descriptors = [entry.descriptor for entry in entries]
    await services.findings.add(review.upstream, review.origin, descriptors)
    await services.findings.mark_shown(await stored_findings(services, review.upstream, review.origin, descriptors))
    waiting = await services.findings.waiting(review.upstream)
    await services.findings.remove(each for each in waiting if _is_out_of_date(each, review))


async def stored_findings(
    services: Services, name: str, origin: Descriptor, descriptors: Iterable[Descriptor]
) -> list[Finding]:
    """The findings, waiting or rejected, that hold these forms."""
    forms = _by_form(descriptors)
    stored = await services.findings.waiting(name) + await services.findings.rejected(name)
    return [
        each
        for each in stored
        if each.origin == origin.digest and (each.descriptor.key, each.descriptor.digest) in forms
    ]


def _is_out_of_date(finding: Finding, review: Review) -> bool:
    """Seen under an earlier origin, or approved by an edit of the files, such as a merged pull request."""
    return finding.origin != review.origin.digest or standing(review.pins, finding.descriptor) is None


def _by_form(descriptors: Iterable[Descriptor]) -> dict[tuple[Key, str], Descriptor]:
    return {(descriptor.key, descriptor.digest): descriptor for descriptor in descriptors}
