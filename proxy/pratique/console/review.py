"""The endpoints that show an upstream's descriptors, and decide about them."""

from contextlib import suppress
from dataclasses import replace

from pratique.console.overview import discovery_json
from pratique.console.request import ApiRequest, Fields
from pratique.core.descriptors import ORIGIN
from pratique.core.errors import UsageError
from pratique.core.refusals import Refusal
from pratique.core.strictjson import Object
from pratique.manage.access.acts import record_act
from pratique.manage.lookup import find_upstream
from pratique.manage.review import decisions
from pratique.manage.review.decisions import Decided, Decisions
from pratique.manage.review.naming import mentions, require_digests
from pratique.manage.review.proposal import Choice
from pratique.manage.review.reports import approval_json, decided_json, pins_json, review_json
from pratique.manage.review.reviews import Review, stored_review
from pratique.workspace.pinfile import read_pins
from pratique.workspace.release import Release


class Choices(Fields):
    descriptors: list[Choice]


async def all_reviews(request: ApiRequest) -> Object:
    """Returns the findings, as `review --json` does, and the `unpublished` upstreams that only
    this server's `pratique.yaml` names.
    """
    gates = request.runtime.gates()
    await request.runtime.discoveries.start_due(gates, gates.by_name)
    return {
        **_context(request),
        "upstreams": [await _shown(request, gates.release, name) for name in gates.by_name],
        "unpublished": request.unpublished(),
    }


async def one_review(request: ApiRequest) -> Object:
    """Returns one upstream's `findings`, its `closed` ones, its `pins` and its `discovery`."""
    release = _release_with_upstream(request)
    await request.runtime.discoveries.start_due(request.runtime.gates(), [request.name])
    return {**_context(request), **await _shown(request, release, request.name)}


async def survey(request: ApiRequest) -> Object:
    """Asks the upstream what it offers now."""
    _release_with_upstream(request)
    await _discover(request)
    return review_json(await _review(request, request.release, request.name))


async def decide(request: ApiRequest) -> Object:
    """Takes any of the lists `approve`, `reject`, `reopen` (to undo a rejection) and `revoke` (to
    withdraw an approval), whose entries are as for `/approve`. If one is wrong, nothing is done.
    Returns what was decided, and what is still `waiting`.
    """
    return decided_json(await _decide(request, request.read(Decisions))) | await _waiting(request)


async def approve(request: ApiRequest) -> Object:
    """Approves `descriptors`, each with a `descriptor` (a digest), `seen`, `effect` and `labels`.
    One with a serious warning needs `accept_warnings: true`. A server that follows published
    releases returns a `patch` instead.
    """
    decided = await _decide(request, Decisions(approve=_descriptors(request)))
    answer = approval_json(decided.proposal, approved=not request.runtime.follower)
    return answer | ({"patch": decided.patch} if decided.patch else await _waiting(request))


async def reject(request: ApiRequest) -> Object:
    """Rejects `descriptors`, which are given as for `/approve`."""
    decided = await _decide(request, Decisions(reject=_descriptors(request)))
    return {"rejected": mentions(decided.rejected)}


async def _decide(request: ApiRequest, wanted: Decisions) -> Decided:
    runtime, name, release = request.runtime, request.name, _release_with_upstream(request)
    if not runtime.follower:
        if wanted.approve and runtime.problem:
            cause = "this server can't load the workspace, so no approval would take effect"
            raise UsageError(f"Nothing was done, because {cause}:\n{runtime.problem}")
        # The server may not have loaded the latest change yet, and a decision must not miss it.
        pins = read_pins(request.services.workspace, name)
        release = replace(release, registry={**release.registry, name: pins})
    review, by = await _review(request, release, name), request.person.name
    decided = await decisions.decide(
        request.services, release, review, wanted, by, is_published=bool(runtime.follower)
    )
    if decided.rejected:  # The latest discovery may be from before those forms appeared.
        runtime.discoveries.forget(name)
    # An origin alone gives hosts nothing, so its approval goes on to find what else there is.
    knew_only_origin = [entry.descriptor.key for entry in review.waiting] == [ORIGIN]
    if knew_only_origin and ORIGIN in decided.proposal.terms and not runtime.follower:
        with suppress(Refusal):
            await _discover(request)
    return decided


async def _discover(request: ApiRequest) -> None:
    await record_act(request.services, "survey", request.person.name, request.name, [])
    found = await request.runtime.discoveries.run(request.runtime.gates(), request.name)
    if found.outage:
        raise replace(found.outage)


async def _review(request: ApiRequest, release: Release, name: str) -> Review:
    latest = request.runtime.discoveries.latest(release, name)
    return await stored_review(request.services, release, name, latest.surveys if latest else ())


async def _shown(request: ApiRequest, release: Release, name: str) -> Object:
    review = await _review(request, release, name)
    return {
        **review_json(review),
        "origin_approved": review.is_bound,
        "pins": pins_json(review),
        "discovery": discovery_json(request, name),
    }


async def _waiting(request: ApiRequest) -> Object:
    review = await _review(request, request.release, request.name)
    return {"waiting": mentions(entry.descriptor for entry in review.waiting)}


def _context(request: ApiRequest) -> Object:
    return {"problems": request.problems(), "follows_releases": bool(request.runtime.follower)}


def _descriptors(request: ApiRequest) -> list[Choice]:
    choices = request.read(Choices).descriptors
    require_digests([choice.descriptor for choice in choices])
    return choices


def _release_with_upstream(request: ApiRequest) -> Release:
    """Return the release that serves, or refuse if it lacks the upstream in the path."""
    release, name = request.release, request.name
    if name not in release.settings.upstreams and name in request.unpublished():
        raise UsageError(
            f"{name} is not in the published release. In the workspace, run "
            f"`pratique approve {name}`, and then create and publish a release."
        )
    find_upstream(release.settings, name)
    return release
