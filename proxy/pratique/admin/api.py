"""The management API. A page is one of these answers put into a template, so the API does all that the pages do."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Literal, TypeVar

import msgspec

from pratique.core.descriptors import Kind
from pratique.core.strictjson import Object
from pratique.effects.approvals import State
from pratique.evidence import queries
from pratique.evidence.traffic import traffic
from pratique.gate.history import origins_in_words
from pratique.manage import consents, withdrawal
from pratique.manage.acts import mentions, record_act
from pratique.manage.approval import admit, patch_for, propose_exactly
from pratique.manage.audit import account_of
from pratique.manage.consents import Person
from pratique.manage.mistake import Mistake
from pratique.manage.naming import require_digests
from pratique.manage.passes import Role
from pratique.manage.proposal import Choice
from pratique.manage.releases.differences import differences
from pratique.manage.releases.standing import standing
from pratique.manage.reports import approval_json, pins_json, review_json, status_json
from pratique.manage.review import reviews, stored_review, surveyed_review
from pratique.manage.status import status
from pratique.manage.workbench.explaining import Trial, explain_recorded, explain_trial
from pratique.runtime.runtime import Runtime
from pratique.runtime.services import Services
from pratique.workspace.release import Release

T = TypeVar("T")


@dataclass(frozen=True)
class Ask:
    runtime: Runtime
    person: Person
    name: str
    """The part of the path that varies."""
    fields: Object
    """The query, or the body."""

    @property
    def services(self) -> Services:
        return self.runtime.services

    @property
    def release(self) -> Release:
        return self.runtime.gates().release

    def read(self, shape: type[T]) -> T:
        try:
            return msgspec.convert(self.fields, shape, strict=False)
        except msgspec.ValidationError as error:
            raise Mistake(f"The request can't be read: {error}") from None


class _Fields(msgspec.Struct, forbid_unknown_fields=True):
    pass


class Span(_Fields):
    span: Literal["hour", "day", "week"] = "hour"


class Search(_Fields):
    kind: str | None = None
    outcome: str | None = None
    upstream: str | None = None
    subject: str | None = None
    target: str | None = None
    since: datetime | None = None
    before: Annotated[int, msgspec.Meta(ge=0, le=1 << 62)] | None = None
    limit: Annotated[int, msgspec.Meta(ge=1, le=queries.MAX_PAGE)] = 50

    @property
    def wanted(self) -> queries.Filter:
        since = self.since and self.since.replace(tzinfo=self.since.tzinfo or UTC)
        return queries.Filter(self.kind, self.outcome, self.upstream, self.subject, self.target, since)


class Choices(_Fields):
    descriptors: list[Choice]


class Consent(_Fields):
    seconds: float | None = None


async def overview(ask: Ask) -> Object:
    """What `status --json` gives, this server's `health` of each upstream, and `traffic`. It takes `span`."""
    span = ask.read(Span).span
    health = {name: gate.parts.health.state for name, gate in ask.runtime.gates().by_name.items()}
    counted = await traffic(ask.services.store, span)
    return {**status_json(await status(ask.services)), "health": health, "span": span, "traffic": counted}


async def all_reviews(ask: Ask) -> Object:
    """The stored findings, as `review --json` gives them."""
    found = await reviews(ask.services, ask.release, ask.release.settings.upstreams, survey=False)
    return {"upstreams": [{**review_json(review), "pins": pins_json(review)} for review in found]}


async def one_review(ask: Ask) -> Object:
    """One upstream's findings, and its `pins`."""
    review = await stored_review(ask.services, ask.release, ask.name)
    return {**review_json(review), "pins": pins_json(review)}


async def survey(ask: Ask) -> Object:
    """Asks the upstream what it offers now."""
    await record_act(ask.services, "survey", ask.person.name, ask.name, [])
    review = await surveyed_review(ask.services, ask.release, ask.name)
    if review.outage:
        raise review.outage
    return review_json(review)


async def approve(ask: Ask) -> Object:
    """Takes `descriptors`: each a `descriptor` by its digest, with `effect` and `labels`. It may give a `patch`."""
    proposal = await propose_exactly(ask.services, ask.release, ask.name, ask.read(Choices).descriptors)
    if ask.runtime.follower:
        return {
            **approval_json(proposal, approved=False),
            "patch": await patch_for(ask.services, proposal, ask.person.name),
        }
    await admit(ask.services, proposal, ask.person.name)
    return approval_json(proposal, approved=True)


async def reject(ask: Ask) -> Object:
    """Takes `descriptors`, as `approve` does."""
    words = require_digests([each.descriptor for each in ask.read(Choices).descriptors])
    return {
        "rejected": mentions(
            await withdrawal.reject(ask.services, ask.name, words, by=ask.person.name, release=ask.release)
        )
    }


async def approvals(ask: Ask) -> Object:
    """As `approvals list --json`, each with its `origins` in words."""
    listed = await ask.services.approvals.listed(State.PENDING, State.GRANTED)
    return {
        "approvals": [
            {**consents.approval_json(each), "origins": origins_in_words(each.request["provenance"])} for each in listed
        ]
    }


async def grant(ask: Ask) -> Object:
    """With `seconds`, this also confirms the caller's next calls of the tool."""
    approval = await consents.find_approval(ask.services, ask.name)
    await consents.grant(ask.services, approval, ask.person, ask.read(Consent).seconds)
    return {"granted": approval.id}


async def deny(ask: Ask) -> Object:
    """Refuses the call."""
    await consents.deny(ask.services, ask.name, ask.person)
    return {"denied": ask.name}


async def activity(ask: Ask) -> Object:
    """`records`, newest first. It takes the filters, `limit`, and as `before` the `next` of the page before."""
    search = ask.read(Search)
    page = await queries.newest(ask.services.store, search.wanted, search.limit, search.before)
    following = page[-1].position if len(page) == search.limit else None
    return {"records": [record.to_json() for record in page], "next": following}


async def operation(ask: Ask) -> Object:
    """As `log show --json`."""
    return (await account_of(ask.services, ask.name)).to_json()


async def explain_operation(ask: Ask) -> Object:
    """As `policy explain ID --json`."""
    return {**await tools(ask), "explained": await explain_recorded(ask.services, ask.release, ask.name)}


async def tools(ask: Ask) -> Object:
    """The approved `tools` of each upstream."""
    return {
        "tools": {
            name: [key.name for key in pins if key.kind is Kind.TOOL] for name, pins in ask.release.registry.items()
        }
    }


async def try_call(ask: Ask) -> Object:
    """Takes `upstream`, `tool`, `arguments`, `subject`, `tenant`, `groups`, `roles`, `scopes`, `history`, `time`."""
    return {**await tools(ask), "explained": await explain_trial(ask.release, ask.read(Trial))}


async def releases(ask: Ask) -> Object:
    """As `release status --json`, with the `changes` that a canary brings."""
    stable, *candidate = (gates.release for gates in ask.runtime.lineup.every)
    return {
        **await standing(ask.services),
        "changes": [line for each in candidate for line in differences(stable, each)],
    }


@dataclass(frozen=True)
class Endpoint:
    method: str
    path: str
    role: Role
    answer: Callable[[Ask], Awaitable[Object]]
    template: str | None = None
    """Without one, a browser is sent back to the page that the form was on."""


ENDPOINTS = [
    Endpoint("GET", "/overview", Role.VIEWER, overview, "overview.html"),
    Endpoint("GET", "/review", Role.VIEWER, all_reviews, "reviews.html"),
    Endpoint("GET", "/review/NAME", Role.VIEWER, one_review, "review.html"),
    Endpoint("POST", "/review/NAME/survey", Role.MAINTAINER, survey),
    Endpoint("POST", "/review/NAME/approve", Role.MAINTAINER, approve),
    Endpoint("POST", "/review/NAME/reject", Role.MAINTAINER, reject),
    Endpoint("GET", "/approvals", Role.VIEWER, approvals, "approvals.html"),
    Endpoint("POST", "/approvals/ID/grant", Role.APPROVER, grant),
    Endpoint("POST", "/approvals/ID/deny", Role.APPROVER, deny),
    Endpoint("GET", "/activity", Role.VIEWER, activity, "activity.html"),
    Endpoint("GET", "/activity/ID", Role.VIEWER, operation, "operation.html"),
    Endpoint("GET", "/policy", Role.VIEWER, tools, "policy.html"),
    Endpoint("POST", "/policy", Role.VIEWER, try_call, "policy.html"),
    Endpoint("GET", "/policy/ID", Role.VIEWER, explain_operation, "policy.html"),
    Endpoint("GET", "/releases", Role.VIEWER, releases, "releases.html"),
]
