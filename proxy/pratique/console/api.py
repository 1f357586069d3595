"""The endpoints of the management API.

A page of the console is the answer of one endpoint put into a template, so the API can do all that
the pages do. Each endpoint's docstring is copied into the manual.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

import msgspec

from pratique.approvals.authority import Person
from pratique.console.access import Access
from pratique.console.cards import card
from pratique.console.passes import Role
from pratique.console.search import Search, find, time_in
from pratique.core.approvals import ALWAYS, Period
from pratique.core.descriptors import Kind
from pratique.core.errors import UsageError
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.evidence import queries
from pratique.evidence.traffic import traffic
from pratique.manage.access import approvals
from pratique.manage.access.acts import record_act
from pratique.manage.diagnose.audit import account_of, no_such_operation
from pratique.manage.diagnose.status import status, status_json
from pratique.manage.lookup import find_upstream
from pratique.manage.policy import trial
from pratique.manage.policy.explain import explain_recorded
from pratique.manage.policy.suggest import suggest
from pratique.manage.releases.published import release_status
from pratique.manage.review import withdrawal
from pratique.manage.review.approve import admit, patch_for, propose_exactly
from pratique.manage.review.naming import mentions, require_digests
from pratique.manage.review.proposal import Choice
from pratique.manage.review.reports import approval_json, pins_json, review_json
from pratique.manage.review.reviews import reviews, stored_review, surveyed_review
from pratique.runtime.differences import differences
from pratique.runtime.runtime import Runtime
from pratique.runtime.services import Services
from pratique.workspace.pinfile import read_pins
from pratique.workspace.release import Release

T = TypeVar("T")

MAX_DRAFTED = 20_000
"""The console drafts a policy from at most this many of the newest records."""


@dataclass(frozen=True)
class ApiRequest:
    """Holds what an endpoint is given, whether the request came as JSON or from a form."""

    runtime: Runtime
    access: Access
    name: str
    """The part of the path that varies: an upstream's name, or the id of an approval or a call."""
    fields: Object
    """The fields of the query or of the body."""

    @property
    def person(self) -> Person:
        return self.access.person

    @property
    def services(self) -> Services:
        return self.runtime.services

    @property
    def release(self) -> Release:
        return self.runtime.gates().release

    def decided_on(self) -> Release:
        """Return the release with the named upstream's pins as they are on disk now.

        The server may not have loaded the latest change yet, and a decision must not miss it.
        """
        if self.runtime.follower:
            return self.release
        find_upstream(self.release.settings, self.name)
        pins = read_pins(self.services.workspace, self.name)
        return replace(self.release, registry={**self.release.registry, self.name: pins})

    def read(self, shape: type[T]) -> T:
        """Return the fields as `shape`, or raise a `UsageError` that names the wrong one."""
        try:
            return msgspec.convert(self.fields, shape, strict=False)
        except msgspec.ValidationError as error:
            raise UsageError(f"The request can't be read: {error}") from None


class _Fields(msgspec.Struct, forbid_unknown_fields=True):
    pass


class TimeSpan(_Fields):
    span: Literal["hour", "day", "week"] = "hour"


class Drafting(_Fields):
    since: str | None = None
    deny: bool = False


class Choices(_Fields):
    descriptors: list[Choice]


class SeenVersion(_Fields):
    seen: str | None = None
    """The version of the approval that the person was shown."""


class Consent(SeenVersion):
    seconds: float | None = None
    always: bool = False


async def overview(request: ApiRequest) -> Object:
    """Returns what `status --json` does, each upstream's `health`, and `traffic` over `span`."""
    span = request.read(TimeSpan).span
    health = {
        name: gate.admission.breaker.state for name, gate in request.runtime.gates().by_name.items()
    }
    counted = await traffic(request.services.store, span)
    return {
        **status_json(await status(request.services)),
        "health": health,
        "span": span,
        "traffic": counted,
    }


async def all_reviews(request: ApiRequest) -> Object:
    """Returns the stored findings, as `review --json` does."""
    found = await reviews(
        request.services, request.release, request.release.settings.upstreams, survey=False
    )
    return {"upstreams": [{**review_json(review), "pins": pins_json(review)} for review in found]}


async def one_review(request: ApiRequest) -> Object:
    """Returns one upstream's findings and its `pins`."""
    review = await stored_review(request.services, request.release, request.name)
    return {**review_json(review), "pins": pins_json(review)}


async def survey(request: ApiRequest) -> Object:
    """Asks the upstream what it offers now."""
    await record_act(request.services, "survey", request.person.name, request.name, [])
    review = await surveyed_review(request.services, request.release, request.name)
    if review.outage:
        raise review.outage
    return review_json(review)


async def approve(request: ApiRequest) -> Object:
    """Approves `descriptors`, each with a `descriptor` (a digest), `seen`, `effect` and `labels`. A
    server that follows published releases returns a `patch` instead.
    """
    proposal = await propose_exactly(
        request.services, request.decided_on(), request.name, request.read(Choices).descriptors
    )
    if request.runtime.follower:
        return {
            **approval_json(proposal, approved=False),
            "patch": await patch_for(request.services, proposal, request.person.name),
        }
    await admit(request.services, proposal, request.person.name)
    return approval_json(proposal, approved=True)


async def reject(request: ApiRequest) -> Object:
    """Rejects `descriptors`, which are given as for `approve`."""
    choices = request.read(Choices).descriptors
    words = require_digests([each.descriptor for each in choices])
    seen = [(each.descriptor, each.seen) for each in choices if each.seen is not None]
    rejected = await withdrawal.reject(
        request.services,
        request.name,
        words,
        by=request.person.name,
        release=request.decided_on(),
        seen=seen,
    )
    return {"rejected": mentions(rejected)}


async def held_calls(request: ApiRequest) -> Object:
    """Returns `approvals`, `denials`, `allowances` and `people`, as `approvals list --json` does.
    Each request also has its `origins` in words, its target's `description`, and as `objections`
    why you can't give a consent that it needs.
    """
    found = await approvals.overview(request.services, request.access.sees_approval)
    for name in ("approvals", "denials"):
        found[name] = [card(each, request.release, request.person) for each in found[name]]
    return found


async def held_call(request: ApiRequest) -> Object:
    """Returns one `approval` in whatever state it is, until it expires, and its `people`."""
    found = await approvals.details(request.services, request.name)
    if not request.access.sees_approval(found["approval"]):
        raise approvals.no_such_approval(request.name)
    return {**found, "approval": card(found["approval"], request.release, request.person)}


async def _require_decider(request: ApiRequest) -> None:
    """Refuse unless the person may decide the approval. One that they can't see does not exist."""
    entry = await approvals.entry_with(request.services, request.name)
    if entry is None or not request.access.sees_approval(entry):
        raise approvals.no_such_approval(request.name)
    if not request.access.decides(entry):
        message = "Only its caller, an approver of its escalation or a maintainer can decide this."
        raise Refusal(RefusalType.DENIED, message)


async def grant(request: ApiRequest) -> Object:
    """Grants the call. Takes `seen`. With `seconds` or `always: true`, it also gives an allowance
    for the reasons shown. Returns what the call still `needs`, and its `allowances`.
    """
    await _require_decider(request)
    consent = request.read(Consent)
    if consent.always and consent.seconds is not None:
        raise UsageError('Give either "seconds" or "always".')
    period: Period | None = ALWAYS if consent.always else consent.seconds
    return await approvals.grant(
        request.services, request.name, request.person, period, seen=consent.seen
    )


async def deny(request: ApiRequest) -> Object:
    """Denies the call and ends its allowance. Takes `seen`. In the answer, `only_allowance` says
    that no call was left to refuse.
    """
    await _require_decider(request)
    was_open = await approvals.deny(
        request.services, request.name, request.person, seen=request.read(SeenVersion).seen
    )
    return {"denied": request.name, "only_allowance": not was_open}


async def end(request: ApiRequest) -> Object:
    """Ends the allowance, and denies nothing. Returns it as `ended`."""
    await _require_decider(request)
    return {"ended": await approvals.end_allowance(request.services, request.name, request.person)}


async def lift(request: ApiRequest) -> Object:
    """Withdraws a denial, so that the call is pending again. Needs `seen`."""
    await _require_decider(request)
    seen = request.read(SeenVersion).seen
    if not seen:
        raise UsageError('To lift a denial, give as "seen" its "version" from GET /approvals.')
    await approvals.lift(request.services, request.name, request.person, seen=seen)
    return {"lifted": request.name}


async def activity(request: ApiRequest) -> Object:
    """Returns `records`, newest first, their `people`, and the `count` of all matches, which is a
    lower bound unless `is_count_exact`. Takes the filters and `limit`. For the following page, give
    this page's `next` as `before`.
    """
    return await find(request.services, request.read(Search), request.access)


async def operation(request: ApiRequest) -> Object:
    """Returns one operation's records, as `log show --json` does."""
    account = await account_of(request.services, request.name)
    if not any(request.access.sees(record.fields) for record in account.records):
        raise no_such_operation(request.name)
    return account.to_json()


async def explain_operation(request: ApiRequest) -> Object:
    """Explains a recorded decision, as `policy explain ID --json` does."""
    return {
        **await tools(request),
        "explained": await explain_recorded(request.services, request.release, request.name),
    }


async def tools(request: ApiRequest) -> Object:
    """Returns the approved `tools` of each upstream, the `issuers` that a caller can have, and as
    `not_serving` why the newest files or publication are not what serves.
    """
    return {
        "tools": {
            name: [key.name for key in pins if key.kind is Kind.TOOL]
            for name, pins in request.release.registry.items()
        },
        "issuers": trial.issuers_of(request.release.settings),
        "not_serving": await request.runtime.why_behind(),
    }


async def try_call(request: ApiRequest) -> Object:
    """Returns the gate's answer to a made-up call as `explained`. Takes `upstream`, `tool`,
    `arguments`, `issuer`, `subject`, `tenant`, `groups`, `roles`, `scopes`, `history` and `time`.
    """
    call = request.read(trial.Trial)
    loaded = request.runtime.loaded(call.caller(request.release.settings))
    with loaded.gates:
        explained = await trial.try_call(request.services, loaded.release, loaded.policy, call)
    return {**await tools(request), "explained": explained}


async def draft(request: ApiRequest) -> Object:
    """Returns what `policy suggest --json` does, for at most the newest 20,000 records. Takes
    `since` and `deny`. `is_partial` says that older ones were left out.
    """
    asked, services = request.read(Drafting), request.services
    wanted = queries.Filter(since=time_in("since", asked.since))
    async with request.runtime.drafting:
        after = await queries.position_before(services.store, wanted, MAX_DRAFTED)
        found = await suggest(services, request.release, wanted, deny=asked.deny, after=after)
    return {**found, "is_partial": after > 0}


async def releases(request: ApiRequest) -> Object:
    """Returns what `release status --json` does, and the `changes` that a canary brings."""
    stable, *candidate = (gates.release for gates in request.runtime.deployment.every)
    return {
        **await release_status(request.services),
        "changes": [line for each in candidate for line in differences(stable, each)],
    }


async def _nothing(request: ApiRequest) -> Object:
    return {}


@dataclass(frozen=True)
class ApiRoute:
    """Describes one endpoint: where it is, the least role that may use it, and its page."""

    method: str
    path: str
    role: Role
    answer: Callable[[ApiRequest], Awaitable[Object]]
    template: str | None = None
    """If there is no template, a browser is sent back to the page that the form was on."""
    on_mistake: Callable[[ApiRequest], Awaitable[Object]] | None = None
    """If the request fails, its page is shown with this answer, so that what was typed stays."""

    @property
    def section(self) -> str:
        return self.path.split("/")[1]


ENDPOINTS = [
    ApiRoute("GET", "/overview", Role.VIEWER, overview, "overview.html"),
    ApiRoute("GET", "/review", Role.VIEWER, all_reviews, "reviews.html"),
    ApiRoute("GET", "/review/NAME", Role.VIEWER, one_review, "review.html"),
    ApiRoute("POST", "/review/NAME/survey", Role.MAINTAINER, survey),
    ApiRoute("POST", "/review/NAME/approve", Role.MAINTAINER, approve),
    ApiRoute("POST", "/review/NAME/reject", Role.MAINTAINER, reject),
    ApiRoute("GET", "/approvals", Role.VIEWER, held_calls, "approvals.html"),
    ApiRoute("GET", "/approvals/ID", Role.VIEWER, held_call, "approval.html"),
    ApiRoute("POST", "/approvals/ID/grant", Role.APPROVER, grant),
    ApiRoute("POST", "/approvals/ID/deny", Role.APPROVER, deny),
    ApiRoute("POST", "/approvals/ID/end", Role.APPROVER, end),
    ApiRoute("POST", "/approvals/ID/lift", Role.APPROVER, lift),
    ApiRoute("GET", "/activity", Role.VIEWER, activity, "activity.html", on_mistake=_nothing),
    ApiRoute("GET", "/activity/ID", Role.VIEWER, operation, "operation.html"),
    ApiRoute("GET", "/policy", Role.VIEWER, tools, "policy.html"),
    ApiRoute("POST", "/policy", Role.VIEWER, try_call, "policy.html", on_mistake=tools),
    ApiRoute("GET", "/policy/draft", Role.VIEWER, draft, "draft.html", on_mistake=_nothing),
    ApiRoute("GET", "/policy/ID", Role.VIEWER, explain_operation, "policy.html"),
    ApiRoute("GET", "/releases", Role.VIEWER, releases, "releases.html"),
]
