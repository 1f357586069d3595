"""The values that pass between the side that faces hosts, the gate, and an upstream's client.

Bodies are JSON in the newest revision's shape. Request ids, progress tokens and session ids never
cross. An operation is cancelled by cancelling its task. Values that are made for every call are
`Struct`s, which are quick to build.
"""

import math
import secrets
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, Protocol, TypeAlias

from msgspec import Struct, field, structs

from pratique.core.caller import Caller
from pratique.core.descriptors import Descriptor, Effect, Key, Kind, Survey
from pratique.core.digests import parsed_digest
from pratique.core.jsonrpc import METHOD_NOT_FOUND
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.core.tracing import Trace


def new_operation_id() -> str:
    """Return an unguessable id. Ids sort by time, so that the store's index grows at one end."""
    return f"{time.time_ns() // 1_000_000:012x}{secrets.token_hex(10)}"


def first_operation_id(moment: float) -> str:
    """Return a text that sorts before the id of every operation since a moment."""
    return f"{int(max(moment, 0) * 1000):012x}"


def moment_of_operation(operation_id: str) -> float:
    """Return a moment just before an operation began, or 0 if that is no operation's id."""
    try:
        return (int(operation_id[:12], 16) - 1) / 1000
    except ValueError:
        return 0


class Target(Struct, frozen=True):
    """What an operation acts on, as policy sees it."""

    kind: str
    name: str
    effect: Effect
    digest: str | None = None
    labels: tuple[str, ...] = ()


SET_RULES = ("deny", "confirm", "escalate", "approvers", "redact", "observed")
"""The rules whose value is a set of strings."""


class Decision(Struct, frozen=True):
    """The values of the policy's rules, with one field for each rule."""

    allow: bool
    hide: bool = False
    deny: tuple[str, ...] = ()
    confirm: tuple[str, ...] = ()
    escalate: tuple[str, ...] = ()
    approvers: tuple[str, ...] = ()
    redact: tuple[str, ...] = ()
    observed: tuple[str, ...] = ()
    """The reasons for which containment would hold the call, if it did not only observe."""

    @property
    def verdict(self) -> str:
        """One of `allow`, `deny`, `confirm`, `escalate` and `confirm and escalate`."""
        if self.hide or self.deny or not self.allow:
            return "deny"
        return (
            " and ".join(rule for rule in ("confirm", "escalate") if getattr(self, rule)) or "allow"
        )

    def narrowed_by(self, other: "Decision") -> "Decision":
        """Return this decision, with the holds and the redactions of another as well.

        Only a group that both name may approve. If there is none, raise a refusal.
        """
        rules = {
            rule: tuple(sorted({*getattr(self, rule), *getattr(other, rule)}))
            for rule in ("confirm", "escalate", "redact")
        }
        named = [{*each.approvers} for each in (self, other) if each.escalate and each.approvers]
        approvers = set.intersection(*named) if named else set()
        if named and not approvers:
            raise Refusal(RefusalType.NOT_OFFERED, "No group may approve it at both upstreams.")
        return structs.replace(self, **rules, approvers=tuple(sorted(approvers)))

    def summary(self) -> Object:
        """Return the rules that fired, cut short for a record.

        `Decision(**summary)` has the same verdict.
        """
        summary: Object = (
            {"allow": self.allow, "hide": True} if self.hide else {"allow": self.allow}
        )
        for rule in SET_RULES:
            if texts := getattr(self, rule):
                summary[rule] = [text[:2048] for text in texts[:20]]
        return summary


class Credential(Struct, frozen=True):
    """The headers and variables that prove the proxy, or its caller, to one upstream."""

    headers: Mapping[str, str] = {}
    env: Mapping[str, str] = {}
    secrets: tuple[str, ...] = ()
    """The bare secrets in the headers and variables, which are masked wherever they come back."""
    audience: str | None = None
    expires_at: float | None = None
    scopes: tuple[str, ...] = ()
    """The scopes that were requested for the token."""

    def __repr__(self) -> str:
        return f"Credential(audience={self.audience!r})"


@dataclass(frozen=True, slots=True)
class Method:
    """A row of a protocol's method table. A method without a row is refused."""

    protocol: str
    name: str
    target: str
    """The `target.kind` that policy sees."""
    effect: Effect = Effect.READ
    """The effect of an operation whose target has no pin that gives one."""
    capability: str | None = None
    """The capability that an upstream must have for this method."""
    invokes: bool = False
    """Whether its arguments are those of a pinned descriptor, and so must fit that schema."""
    lasting: bool = False
    """Whether it is a stream of events, which ends when either side leaves."""
    winds_down: bool = False
    """Whether it only ends work that was begun earlier, and so may pass during a quarantine."""
    cancels: bool = False
    """Whether it asks for a task to be cancelled, so that a result acknowledges that."""
    inbound: bool = False
    """Whether it carries to a host what the upstream sent by itself, and calls no upstream."""
    lists: tuple[str, str] | None = None
    """For a method that lists things which callers own, the list's field and each entry's id field.
    """
    result_in: Callable[[Object], Object | None] | None = None
    """Returns the part of its result that is a tool's own result, if there is one."""


class OwnedId(NamedTuple):
    """Something that an upstream keeps for one caller, such as a task."""

    kind: str
    id: str
    sole: bool = False
    """Whether all callers share the upstream's ids, so that the first to be handed one keeps it."""


class ClientContext(Struct, frozen=True):
    """A caller and what their host has declared.

    What an upstream offers may depend on any of it.
    """

    caller: Caller
    revision: str
    capabilities: Object = {}
    info: Object | None = None
    session: str | None = None
    """A name for the host's session, if it has one. It is not the id that the host knows."""
    toolset: str | None = None
    """The tool set at whose route the host is, if it is at one."""


class FollowUp(Struct, frozen=True):
    """Ties a probe or a fallback, which the proxy makes itself, to the operation that led to it."""

    kind: Literal["probe", "fallback"]
    upstream: str
    operation_id: str
    require: Callable[[Target, Descriptor], None]
    """Raises a refusal unless the pinned tool may serve as this probe or fallback."""
    decision: Decision | None = None
    """For a fallback, what policy says of the same call to the primary."""


class Operation(Struct, frozen=True, dict=True):
    """One request of a host, in a form that does not depend on its protocol's revision."""

    method: Method
    client: ClientContext
    name: str = ""
    """The name, URI or id of the target."""
    arguments: Object = {}
    """The part of `params` that policy sees as `input.arguments`."""
    params: Object = {}
    """What is sent upstream. It holds nothing that is not in the name, arguments or metadata."""
    pin: Key | None = None
    """The descriptor that must be approved, and still offered, for this to go ahead."""
    held: tuple[OwnedId, ...] = ()
    """The tasks and contexts that the caller must own."""
    progress: bool = False
    """Whether the host asked for progress."""
    trace: Trace = {}
    deadline: float = math.inf
    """When the host stops waiting for the answer, in seconds since the epoch."""
    verify: Callable[[Descriptor], None] | None = None
    """A check of the request's headers against the pinned descriptor. It raises a refusal."""
    idempotency_key: str | None = None
    follows: FollowUp | None = None
    content: Object | None = None
    """What a repeat with the same key must match, if that is not the method, name and arguments."""
    metadata: Object = {}
    """Whatever reaches the upstream beside the arguments, other than tracing and progress."""
    identity: Object | None = None
    """The part of the arguments that a repeat has in common with this call, if that is not all."""
    as_approved: Callable[["Operation", Object, Object], "Operation"] | None = None
    """Makes a repeat carry what was approved. It takes the approved arguments and metadata."""
    host_is_there: Callable[[], bool] = lambda: True
    """Whether an answer given now would reach the host."""
    highest_effect: Effect = Effect.IRREVERSIBLE
    """The highest effect that the host expects, when it calls one tool through another."""
    id: str = field(default_factory=new_operation_id)

    @property
    def caller(self) -> Caller:
        return self.client.caller

    @property
    def is_probe(self) -> bool:
        """Whether it is a probe, whose answer no host is given."""
        return self.follows is not None and self.follows.kind == "probe"

    @property
    def shown_metadata(self) -> Object:
        """The metadata and the trace context, as policy and approvers see them."""
        return {**self.metadata, "trace": self.trace} if self.trace else self.metadata

    def with_arguments(self, arguments: Object) -> "Operation":
        """Return this call of a tool with other arguments, both for policy and for the upstream."""
        params = {**self.params, "arguments": arguments}
        return structs.replace(self, arguments=arguments, params=params)

    @property
    def chosen_values(self) -> Object:
        """What the host has chosen to send: the arguments, and a resource's URI."""
        is_resource = self.method.target == "resource"
        return {**self.arguments, "uri": self.name} if is_resource else self.arguments

    @cached_property
    def arguments_digest(self) -> str:
        return parsed_digest(self.arguments)


class UpstreamAuth(Protocol):
    """What an upstream's client needs in order to connect on behalf of one caller."""

    client: ClientContext
    revisions: Collection[str]
    """The protocol revisions that are pinned for the upstream."""

    async def credential(self) -> Credential: ...

    def credential_failed(self, status: int) -> str | None:
        """Note an HTTP status that refused the credential. Return advice, if there is any."""


class Offer(Struct, frozen=True):
    """The approved part of what an upstream offers."""

    survey: Survey
    served: Mapping[Key, Descriptor]
    """The approved descriptors and the ordinary resources, in the upstream's order."""
    refused: Mapping[Key, RefusalType]
    is_fresh: bool = False
    """Whether the upstream has just been asked for it."""


class Clearance(Struct, frozen=True):
    """An operation that has passed every check, with all that is needed to send it."""

    operation: Operation
    auth: UpstreamAuth
    offer: Offer
    """What the upstream offered when the pin was checked.

    It is sent only while that still holds.
    """
    descriptor: Descriptor | None
    credential: Credential
    deadline: float
    """The time at which the operation is given up, in seconds since the epoch."""
    trace: Trace
    rechecked: bool = False
    """Whether the offer was fetched again after `Outdated`.

    Further news of changes then need not hold the operation back.
    """


class Question(Struct, frozen=True):
    """A request from an upstream to the host."""

    method: Method
    params: Object


Questions: TypeAlias = Mapping[str, Question]
Answers: TypeAlias = Mapping[str, Object]


class Answer(Struct, frozen=True):
    """An upstream's final answer to an operation, with the parts that the gate must look at."""

    body: Object
    offer: Offer
    descriptors: tuple[Descriptor, ...] = ()
    questions: tuple[Question, ...] = ()
    grants: tuple[OwnedId, ...] = ()
    """The tasks and contexts that this answer hands to the caller."""
    state_lost: bool = False
    """Whether an earlier connection has ended, so that the upstream has forgotten the caller."""
    is_masked: bool = False
    """For a probe's answer, whether the screen has masked a part of the body."""
    given_by: str | None = None
    """The upstream that answered, where that may be another than the host called."""


class Result(Answer, frozen=True):
    """An upstream's result, which may still report that a tool failed."""


class UpstreamError(Answer, frozen=True):
    """An upstream's error. Its body is the protocol's error object."""


Outcome: TypeAlias = Result | UpstreamError | Refusal


def ending_of(outcome: Answer | Refusal) -> str:
    """Return how an operation ended, as the `outcome` of its record spells it."""
    if isinstance(outcome, Refusal):
        return "refused"
    if isinstance(outcome, UpstreamError):
        return "error"
    return "tool-error" if outcome.body.get("isError") is True else "ok"


@dataclass(eq=False)
class Unknown(Exception):
    """The request may have been sent, and no answer that can be used will come."""

    cause: str
    type: RefusalType = RefusalType.UPSTREAM_UNAVAILABLE
    """The type of the refusal, if the request has no effect."""


class Outdated(Exception):
    """The upstream has not acted on the request, and what it offers must be checked again."""


@dataclass(eq=False)
class Unanswered(Exception):
    """The host answered a question with an error, or could not be asked."""

    error: Object


class Event(Struct, frozen=True):
    """A notification from an upstream, or one event of a stream."""

    method: str
    params: Object = {}
    about: OwnedId | None = None
    """The task that the event is about. Only its owner may hear of it."""
    questions: tuple[Question, ...] = ()
    is_part_of_answer: bool = False
    """If such an event is withheld, its operation is refused. Any other is just dropped."""
    number: int | None = None
    """Identifies the stored push that this event is, so that its delivery can be acknowledged."""


class Host(Protocol):
    """The host of an operation, which may be told of events and asked questions."""

    async def notify(self, event: Event) -> None:
        """Send the host an event. A slow host holds the sender back."""

    async def ask(self, questions: Questions) -> Answers:
        """Return the host's answers, or raise `Unanswered` or a refusal."""


UNDECLARED = {"code": METHOD_NOT_FOUND, "message": "The host has not declared that capability."}


class SilentHost:
    """A host that answers no questions. It drops events too, unless a subclass takes them."""

    __slots__ = ()

    async def notify(self, event: Event) -> None: ...

    async def ask(self, questions: Questions) -> Answers:
        raise Unanswered(UNDECLARED)


class Screened(Host, Protocol):
    """A host behind the gate's screen.

    The screen sees one message at a time, so a client needs these methods for text that comes in
    pieces.
    """

    def masked(self, text: str) -> str: ...

    def may_continue(self, text: str) -> bool:
        """Return whether the end of a text could be the start of something to mask."""

    async def so_far(self, answer: Result) -> None:
        """Report that the upstream has acted, with the answer that stands unless a later one comes.

        This raises a refusal if the answer must be withheld.
        """


@dataclass(frozen=True, eq=False)
class Listener:
    """A host that waits for what belongs to no operation."""

    host: Host
    changed: Callable[[Kind], None]
    """Is called when one of an upstream's lists has changed."""
    connects: bool = True
    """Whether the upstream is started for it. If not, it hears what a call's connection brings."""


class UpstreamClient(Protocol):
    """The code that speaks to one upstream in its own protocol and revision."""

    async def survey(self, auth: UpstreamAuth, kind: Kind | None, max_age: float) -> Survey:
        """Return one list that the upstream offers, or with no `kind` only its introduction.

        An outage raises a refusal.
        """

    async def send(self, clearance: Clearance, host: Screened) -> Result | UpstreamError:
        """Send an operation and return its answer.

        This may raise `Outdated`, `Unknown`, or a refusal that says whether the request was sent.
        """

    def attending(self, auth: UpstreamAuth, listener: Listener) -> AbstractContextManager[None]: ...

    def leave(self, session: str) -> None:
        """Close whatever was kept for a host's session, which has ended."""

    async def close(self) -> None: ...
