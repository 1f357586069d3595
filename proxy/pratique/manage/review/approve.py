"""Approves descriptors in two steps.

`propose` works out what would be approved, a person looks at that, and `admit` approves exactly
that.
"""

import re
from collections.abc import Callable, Sequence
from difflib import unified_diff

from pratique.core.descriptors import ORIGIN, Form, Key, Pin, Pins
from pratique.core.errors import UsageError
from pratique.core.strictjson import Object
from pratique.manage.access.acts import record_act
from pratique.manage.diagnose.servers import RunningServer, servers_behind
from pratique.manage.review.naming import mention, named, require_digests
from pratique.manage.review.proposal import (
    Choice,
    Proposal,
    Selection,
    exact_proposal,
    proposal_for,
    terms_of,
    was_reviewed,
)
from pratique.manage.review.reviews import (
    Progress,
    Review,
    quietly,
    stored_findings,
    stored_review,
    surveyed_review,
)
from pratique.manage.review.versions import deciding, overtaken
from pratique.registry.compare import form_of, stored_keys
from pratique.runtime.services import Services
from pratique.store.statements import timestamp
from pratique.workspace.load import load_release
from pratique.workspace.pinfile import edit_pins, format_pins, read_pins

_LABEL = re.compile(r"\w[\w.:/=-]{0,63}")


async def propose(
    services: Services, name: str, request: Selection, progress: Progress = quietly
) -> Proposal:
    """Return what the request would approve, without approving anything.

    This runs discovery first, unless an earlier review showed everything that is asked for.
    """
    _require_labels(request.labels)
    release = load_release(services.workspace)
    review = await stored_review(services, release, name)
    if was_reviewed(review, request):
        return proposal_for(review, request)

    if any(
        each.shown_at and each.origin != review.origin.digest
        for each in await services.findings.waiting(name)
    ):
        raise UsageError(
            f"The command or URL of {name} changed after it was reviewed. "
            f"Look again: pratique review {name}"
        )
    review = await surveyed_review(services, release, name, progress)
    if review.outage and not _can_do_without_survey(review, request):
        raise review.outage
    return proposal_for(review, request)


def propose_exactly(review: Review, choices: Sequence[Choice]) -> Proposal:
    """Return a proposal for these forms and no others."""
    for choice in choices:
        require_digests([choice.descriptor])
        _require_labels(choice.labels or ())
    return exact_proposal(review, choices)


async def admit(
    services: Services,
    proposal: Proposal,
    by: str,
    before_write: Callable[[dict[Key, Pin]], None] | None = None,
) -> list[RunningServer]:
    """Write the proposal's pins, and return the servers that have not loaded them in time.

    `before_write` runs just before the pins are written, and may change them.
    """
    if not proposal.terms:
        return []
    name, origin = proposal.review.upstream, proposal.review.origin
    admitted = {entry.form for entry in proposal.entries}

    async with deciding(services.workspace, name):
        await _require_none_closed(services, proposal)
        _require_same_pins(proposal, read_pins(services.workspace, name))
        # The record is written first, so that nothing is ever approved without one.
        await record_act(services, "approve", by, name, _mention_terms(proposal))
        changed = {key for key, _ in admitted}
        outdated = [each for each in proposal.review.approved if each.key in changed]
        await services.approvals.end_allowances(name, outdated)
        with edit_pins(services.workspace, name) as pins:
            _require_same_pins(proposal, pins)
            apply_proposal(pins, proposal, by)
            if before_write:
                before_write(pins)
        revoked = (entry.descriptor for entry in proposal.entries if entry.revoked)
        await services.revocations.lift(
            name, {key for each in revoked for key in stored_keys(each)}
        )
        reopened = [entry.descriptor for entry in proposal.entries if entry.rejected]
        await services.findings.remove(await stored_findings(services, name, origin, reopened))

    # A server stores the findings again until it has loaded the change, so they are removed only
    # now. One that was revoked in the meantime no longer waits, and stays.
    behind = await servers_behind(services)
    await services.findings.remove(
        each
        for each in await services.findings.waiting(name)
        if each.origin == origin.digest and form_of(each.descriptor) in admitted
    )
    return behind


async def patch_for(services: Services, proposal: Proposal, by: str) -> str:
    """Return the proposal as a patch to the registry, for `git apply`.

    This takes the place of `admit` where servers follow published releases.
    """
    review, pins = proposal.review, dict(proposal.review.pins)
    await record_act(services, "propose", by, review.upstream, _mention_terms(proposal))
    apply_proposal(pins, proposal, by)
    file = f"registry/{review.upstream}.json"
    before, after = (
        re.findall(r".*\n", format_pins(each)) if each else [] for each in (review.pins, pins)
    )
    return "".join(unified_diff(before, after, f"a/{file}" if before else "/dev/null", f"b/{file}"))


def _require_labels(labels: Sequence[str]) -> None:
    for label in labels:
        if not _LABEL.fullmatch(label):
            raise UsageError(
                f'"{label}" can\'t be a label. Use up to 64 letters, digits and . : / = _ -'
            )


def _mention_terms(proposal: Proposal) -> list[Object]:
    """List each form that is approved or whose terms change, with its terms."""
    admitted = [entry.descriptor for entry in proposal.entries]
    keys = {descriptor.key for descriptor in admitted}
    amended = [
        each
        for each in proposal.review.approved
        if each.key in proposal.terms and each.key not in keys
    ]
    return [
        {
            **mention(each),
            "effect": proposal.terms[each.key].effect,
            "labels": list(proposal.terms[each.key].labels),
        }
        for each in admitted + amended
    ]


def _can_do_without_survey(review: Review, request: Selection) -> bool:
    """Return whether the request needs only stored findings and existing pins.

    Those are available even while the upstream is down.
    """
    known = [entry.descriptor for entry in review.waiting] + (
        review.approved if request.sets_terms else []
    )
    if request.descriptors:
        return all(named(word, known) for word in request.descriptors)
    return any(descriptor.key != ORIGIN for descriptor in known)


async def _require_none_closed(services: Services, proposal: Proposal) -> None:
    """Refuse if a form was rejected or revoked while the approval waited at its prompt."""
    name, origin = proposal.review.upstream, proposal.review.origin
    closed = await services.revocations.current(name) | {
        form_of(each.descriptor)
        for each in await services.findings.rejected(name)
        if each.origin == origin.digest
    }
    if any(entry.form in closed for entry in proposal.entries if not entry.closed):
        raise overtaken(name)


def _require_same_pins(proposal: Proposal, pins: Pins) -> None:
    """Refuse unless each pin is as the approver saw it, or as this approval would leave it."""
    seen, wanted = proposal.review.pins, dict(proposal.review.pins)
    apply_proposal(wanted, proposal, "")
    for key in proposal.terms:
        if _decided(pins.get(key)) not in (_decided(seen.get(key)), _decided(wanted[key])):
            raise overtaken(proposal.review.upstream)


def _decided(pin: Pin | None) -> object:
    return pin and (terms_of(pin), set(pin.forms))


def apply_proposal(pins: dict[Key, Pin], proposal: Proposal, by: str) -> None:
    """Apply the proposal to `pins`, in place."""
    now = timestamp()
    forms = {key: dict(pins[key].forms) if key in pins else {} for key in proposal.terms}
    for entry in proposal.entries:
        descriptor = entry.descriptor
        # Going back to an earlier command or URL needs a review of its own.
        if descriptor.key == ORIGIN:
            forms[ORIGIN].clear()
        forms[descriptor.key][descriptor.digest] = Form(descriptor, by, now)
    for key, terms in proposal.terms.items():
        pins[key] = Pin(key, forms[key], terms.effect, terms.labels)
