"""The endpoints of the management API.

A page of the console is the answer of one endpoint put into a template, so the API can do all that
the pages do. Each endpoint's docstring is copied into the manual.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from pratique.console import overview, review, review_form
from pratique.console.cards import card
from pratique.console.passes import Role
from pratique.console.request import ApiRequest, Fields
from pratique.console.search import Search, find, time_in
from pratique.core.approvals import ALWAYS, Period
from pratique.core.descriptors import Kind
from pratique.core.errors import UsageError
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.evidence import queries
from pratique.manage.access import approvals
from pratique.manage.diagnose.audit import account_of, no_such_operation
from pratique.manage.policy import trial
from pratique.manage.policy.explain import explain_recorded
from pratique.manage.policy.suggest import suggest

MAX_DRAFTED = 20_000
"""The console drafts a policy from at most this many of the newest records."""


class Drafting(Fields):
    since: str | None = None
    deny: bool = False


class SeenVersion(Fields):
    seen: str | None = None
    """The version of the approval that the person was shown."""


class Consent(SeenVersion):
    seconds: float | None = None
    always: bool = False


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
    notice: Callable[[Object], str] | None = None
    """Puts the answer into words for that page, where no fixed text would do."""

    @property
    def section(self) -> str:
        return self.path.split("/")[1]


ENDPOINTS = [
    ApiRoute("GET", "/overview", Role.VIEWER, overview.overview, "overview.html"),
    ApiRoute("GET", "/review", Role.VIEWER, review.all_reviews, "reviews.html"),
    ApiRoute("GET", "/review/NAME", Role.VIEWER, review.one_review, "review.html"),
    ApiRoute(
        "POST",
        "/review/NAME/survey",
        Role.MAINTAINER,
        review.survey,
        notice=review_form.survey_in_words,
    ),
    ApiRoute(
        "POST",
        "/review/NAME/decide",
        Role.MAINTAINER,
        review.decide,
        notice=review_form.decided_in_words,
    ),
    ApiRoute("POST", "/review/NAME/approve", Role.MAINTAINER, review.approve),
    ApiRoute("POST", "/review/NAME/reject", Role.MAINTAINER, review.reject),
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
    ApiRoute("GET", "/releases", Role.VIEWER, overview.releases, "releases.html"),
]
