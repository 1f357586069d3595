"""Approving: `propose` says what would be admitted, a person looks at it, and `admit` admits exactly that."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from difflib import unified_diff

from pratique.core.descriptors import ORIGIN, Effect, Form, Key, Pin, Pins
from pratique.core.strictjson import Object
from pratique.manage.acts import local_person, mention, record_act
from pratique.manage.mistake import Mistake
from pratique.manage.naming import named, require_digests
from pratique.manage.proposal import Choice, Proposal, Request, exact_proposal, proposal_for, terms_of, was_reviewed
from pratique.manage.review import Progress, Review, quietly, stored_findings, stored_review, surveyed_review
from pratique.manage.servers import Server, servers_behind
from pratique.runtime.services import Services
from pratique.store.statements import timestamp
from pratique.workspace.load import load_release
from pratique.workspace.pinfile import edit_pins, format_pins, read_pins
from pratique.workspace.release import Release

_LABEL = re.compile(r"\w[\w.:/=-]{0,63}")


@dataclass(frozen=True)
class Approved:
    proposal: Proposal
    behind: Sequence[Server] = ()
    """The servers that have not taken up the change."""


async def approve(
    services: Services,
    name: str,
    descriptors: Sequence[str] = (),
    *,
    effect: Effect | str | None = None,
    labels: Sequence[str] | None = None,
    by: str | None = None,
    progress: Progress = quietly,
) -> Approved:
    """Propose and admit in one step, for a caller that asks nobody."""
    request = Request(descriptors, Effect(effect) if effect else None, labels or ())
    return await admit(services, await propose(services, name, request, progress), by or local_person())


async def propose(services: Services, name: str, request: Request, progress: Progress = quietly) -> Proposal:
    """Survey first, unless an earlier review showed what is asked for. This approves nothing."""
    _require_labels(request.labels)
    release = load_release(services.workspace)
    review = await stored_review(services, release, name)
    if was_reviewed(review, request):
        return proposal_for(review, request)

    if any(each.shown_at and each.origin != review.origin.digest for each in await services.findings.waiting(name)):
        raise Mistake(f"The command or URL of {name} changed after it was reviewed. Look again: pratique review {name}")
    review = await surveyed_review(services, release, name, progress)
    if review.outage and not _can_do_without_survey(review, request):
        raise review.outage
    return proposal_for(review, request)


async def propose_exactly(services: Services, release: Release, name: str, choices: Sequence[Choice]) -> Proposal:
    require_digests([choice.descriptor for choice in choices])
    _require_labels([label for choice in choices for label in choice.labels or ()])
    return exact_proposal(await stored_review(services, release, name), choices)


async def admit(
    services: Services, proposal: Proposal, by: str, along: Callable[[dict[Key, Pin]], None] | None = None
) -> Approved:
    """`along` runs just before the pins are written, and may change them."""
    if not proposal.terms:
        return Approved(proposal)
    name = proposal.review.upstream
    descriptors = [entry.descriptor for entry in proposal.entries]

    _require_same_terms(proposal, read_pins(services.workspace, name))
    # Recorded first, so that nothing is ever approved without a record.
    await record_act(services, "approve", by, name, _mention_terms(proposal))
    with edit_pins(services.workspace, name) as pins:
        _require_same_terms(proposal, pins)
        _pin(pins, proposal, by)
        if along:
            along(pins)
    lifted = [(entry.descriptor.key, entry.descriptor.digest) for entry in proposal.entries if entry.revoked]
    await services.revocations.lift(name, lifted)

    behind = await servers_behind(services)
    await services.findings.remove(await stored_findings(services, name, proposal.review.origin, descriptors))
    return Approved(proposal, behind)


async def patch_for(services: Services, proposal: Proposal, by: str) -> str:
    """Under published releases nothing is approved here. This is the change to the registry, for `git apply`."""
    review, pins = proposal.review, dict(proposal.review.pins)
    await record_act(services, "propose", by, review.upstream, _mention_terms(proposal))
    _pin(pins, proposal, by)
    file = f"registry/{review.upstream}.json"
    before, after = (re.findall(r".*\n", format_pins(each)) if each else [] for each in (review.pins, pins))
    return "".join(unified_diff(before, after, f"a/{file}" if before else "/dev/null", f"b/{file}"))


def _require_labels(labels: Sequence[str]) -> None:
    for label in labels:
        if not _LABEL.fullmatch(label):
            raise Mistake(f'"{label}" can\'t be a label. Use up to 64 letters, digits and . : / = _ -')


def _mention_terms(proposal: Proposal) -> list[Object]:
    """Each form that is admitted or whose terms change, with its terms."""
    admitted = [entry.descriptor for entry in proposal.entries]
    keys = {descriptor.key for descriptor in admitted}
    amended = [each for each in proposal.review.approved if each.key in proposal.terms and each.key not in keys]
    return [
        {**mention(each), "effect": proposal.terms[each.key].effect, "labels": list(proposal.terms[each.key].labels)}
        for each in admitted + amended
    ]


def _can_do_without_survey(review: Review, request: Request) -> bool:
    """An outage leaves the stored findings, and the terms of what is approved already."""
    known = [entry.descriptor for entry in review.waiting] + (review.approved if request.sets_terms else [])
    if request.descriptors:
        return all(named(word, known) for word in request.descriptors)
    return any(descriptor.key != ORIGIN for descriptor in known)


def _require_same_terms(proposal: Proposal, pins: Pins) -> None:
    """Or an approval that sat at its prompt could undo somebody's stricter effect, or their revocation."""
    review = proposal.review
    for key, terms in proposal.terms.items():
        if terms_of(pins.get(key)) not in (terms, terms_of(review.pins.get(key))):
            raise Mistake(f"Somebody changed the approvals of {review.upstream} meanwhile. Run the command again.")


def _pin(pins: dict[Key, Pin], proposal: Proposal, by: str) -> None:
    now = timestamp()
    forms = {key: dict(pins[key].forms) if key in pins else {} for key in proposal.terms}
    for entry in proposal.entries:
        descriptor = entry.descriptor
        if descriptor.key == ORIGIN:
            forms[ORIGIN].clear()  # Going back to an earlier command or URL needs a review of its own.
        forms[descriptor.key][descriptor.digest] = Form(descriptor, by, now)
    for key, terms in proposal.terms.items():
        pins[key] = Pin(key, forms[key], terms.effect, terms.labels)
