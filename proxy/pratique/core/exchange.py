"""The exchange: what every front gives the gate, and what the gate gives every back.

Bodies are JSON in the newest revision's shape. Wire ids, progress tokens and session ids never cross.
Cancellation is task cancellation. What is made for every call is a `Struct`, which is built in C.
"""

import secrets
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeAlias

from msgspec import Struct, field

from pratique.core.caller import Caller
from pratique.core.descriptors import Descriptor, Effect, Key, Kind, Survey
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.core.tracing import Trace


def new_operation_id() -> str:
    """Unguessable, and in order of time so that the store's index grows at one end."""
    return f"{time.time_ns() // 1_000_000:012x}{secrets.token_hex(10)}"


def first_operation_id(moment: float) -> str:
    """It sorts before the id of every operation since then."""
    return f"{int(max(moment, 0) * 1000):012x}"


class Target(Struct, frozen=True):
    """What an operation acts on, as policy sees it."""

    kind: str
    name: str
    effect: Effect
    digest: str | None = None
    labels: tuple[str, ...] = ()


SET_RULES = ("deny", "confirm", "escalate", "approvers", "redact")
"""The rules whose value is a set of strings."""


class Decision(Struct, frozen=True):
    """What the policy's rules said, one field a rule."""

    allow: bool
    hide: bool = False
    deny: tuple[str, ...] = ()
    confirm: tuple[str, ...] = ()
    escalate: tuple[str, ...] = ()
    approvers: tuple[str, ...] = ()
    redact: tuple[str, ...] = ()

    @property
    def verdict(self) -> str:
        """`allow`, `deny`, `confirm`, `escalate` or `confirm and escalate`."""
        if self.hide or self.deny or not self.allow:
            return "deny"
        return " and ".join(rule for rule in ("confirm", "escalate") if getattr(self, rule)) or "allow"

    def summary(self) -> Object:
        """The rules that fired, short enough for a record. `Decision(**summary)` has the same verdict."""
        summary: Object = {"allow": self.allow, "hide": True} if self.hide else {"allow": self.allow}
        for rule in SET_RULES:
            if texts := getattr(self, rule):
                summary[rule] = [text[:2048] for text in texts[:20]]
        return summary


class Credential(Struct, frozen=True):
    """What proves the proxy, or its caller, to one upstream."""

    headers: Mapping[str, str] = {}
    env: Mapping[str, str] = {}
    secrets: tuple[str, ...] = ()
    """The secret values among those, bare, to be masked wherever they come back."""
    audience: str | None = None
    expires_at: float | None = None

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
    """The effect when no pin gives one."""
    capability: str | None = None
    """The upstream's capability that it belongs to."""
    invokes: bool = False
    """Its arguments are the pinned descriptor's own, so they must fit its schema."""
    lasting: bool = False
    """It is a stream of events, which ends when either side leaves."""
    winds_down: bool = False
    """It only ends what was begun under an approved descriptor, so it is let through during a quarantine."""
    inbound: bool = False
    """It carries to a host what the upstream sent by itself. The upstream is not called."""
    lists: tuple[str, str] | None = None
    """Its result lists things that callers own: the list's field, and the field of each entry's id."""
    result_in: Callable[[Object], Object | None] | None = None
    """Where in its result a tool's own result lies, if it has one."""


class Held(NamedTuple):
    """Something that an upstream keeps for one caller, such as a task."""

    kind: str
    id: str
    sole: bool = False
    """All callers reach the upstream in one place, so whoever is handed this id first keeps it."""


class Viewer(Struct, frozen=True):
    """Who is looking at an upstream. What it offers may depend on any of this."""

    caller: Caller
    revision: str
    capabilities: Object = {}
    info: Object | None = None
    session: str | None = None
    """Stands for the host's session, if it has one. It is not the id on the wire."""


class Operation(Struct, frozen=True):
    method: Method
    viewer: Viewer
    name: str = ""
    """The name, URI or id of the target."""
    arguments: Object = {}
    """What policy sees of `params`."""
    params: Object = {}
    pin: Key | None = None
    """The descriptor that must be approved, and still offered, for this to go ahead."""
    held: tuple[Held, ...] = ()
    """What the caller must own."""
    progress: bool = False
    """Whether the host asked for progress."""
    trace: Trace = {}
    verify: Callable[[Descriptor], None] | None = None
    """The front's own check, where it needs the pinned descriptor. It raises a refusal."""
    idempotency_key: str | None = None
    content: Object | None = None
    """What a repeat under the same key must match, if not the method, the name and the arguments."""
    host_is_there: Callable[[], bool] = lambda: True
    """Whether an answer given now would reach the host."""
    id: str = field(default_factory=new_operation_id)

    @property
    def caller(self) -> Caller:
        return self.viewer.caller


class Visit(Protocol):
    """What a back needs to approach an upstream for one viewer."""

    viewer: Viewer
    revisions: Collection[str]
    """The pinned ones."""

    async def credential(self) -> Credential: ...

    def credential_failed(self) -> None: ...


class Offer(Struct, frozen=True):
    """The approved part of a survey."""

    survey: Survey
    served: Mapping[Key, Descriptor]
    """Approved forms only, and ordinary resources, in the upstream's order."""
    refused: Mapping[Key, RefusalType]


class Clearance(Struct, frozen=True):
    """The gate's word that an operation may be sent."""

    operation: Operation
    visit: Visit
    offer: Offer
    """What the upstream offered when the pin was checked. A back sends only where that still holds."""
    descriptor: Descriptor | None
    credential: Credential
    deadline: float
    """In seconds since the epoch."""
    trace: Trace
    rechecked: bool = False
    """The offer was surveyed again after `Outdated`, so further news of changes need not hold the operation back."""


class Question(Struct, frozen=True):
    """What an upstream asks of the host."""

    method: Method
    params: Object


Questions: TypeAlias = Mapping[str, Question]
Answers: TypeAlias = Mapping[str, Object]


class Answer(Struct, frozen=True):
    """An upstream's last word on an operation, with whatever in it the gate must look at."""

    body: Object
    offer: Offer
    descriptors: tuple[Descriptor, ...] = ()
    questions: tuple[Question, ...] = ()
    grants: tuple[Held, ...] = ()
    """What the upstream now keeps for the caller."""
    state_lost: bool = False
    """The connection before this one ended, and with it whatever the upstream remembered of the caller."""


class Result(Answer, frozen=True):
    pass


class UpstreamError(Answer, frozen=True):
    """Its body is the protocol's error object."""


Outcome: TypeAlias = Result | UpstreamError | Refusal


@dataclass(eq=False)
class Unknown(Exception):
    """The request may have been sent, and no answer that can be used will come."""

    cause: str
    type: RefusalType = RefusalType.UPSTREAM_UNAVAILABLE
    """The refusal, where the request has no effect."""


class Outdated(Exception):
    """The upstream has not acted on the request, and what it offers must be checked again."""


@dataclass(eq=False)
class Unanswered(Exception):
    """The host answered a question with an error, or could not be asked."""

    error: Object


class Event(Struct, frozen=True):
    method: str
    params: Object = {}
    about: Held | None = None
    """Only its owner may hear of it."""
    questions: tuple[Question, ...] = ()


class Host(Protocol):
    async def notify(self, event: Event) -> None:
        """Awaiting it is the backpressure."""

    async def ask(self, questions: Questions) -> Answers:
        """Raises `Unanswered`, or a refusal."""


class Screened(Host, Protocol):
    """A host behind the gate's screen, which sees one message at a time. This is for text that comes in pieces."""

    def masked(self, text: str) -> str: ...

    def may_continue(self, text: str) -> bool:
        """Whether its end could be the start of something to mask."""

    async def so_far(self, answer: Result) -> None:
        """The upstream has acted, and this is its answer unless a later one comes. It raises a refusal."""


class Listener(Host, Protocol):
    """A host that waits for what belongs to no operation."""

    def changed(self, kind: Kind) -> None: ...


class Back(Protocol):
    async def survey(self, visit: Visit, kind: Kind | None, max_age: float) -> Survey:
        """What the upstream offers of one kind, or of none but its introduction. An outage is a refusal."""

    async def send(self, clearance: Clearance, host: Screened) -> Result | UpstreamError:
        """Raises `Outdated`, `Unknown`, or a refusal that says whether the request was sent."""

    def attending(self, visit: Visit, listener: Listener) -> AbstractContextManager[None]: ...

    def leave(self, session: str) -> None:
        """The host's session has ended."""

    async def close(self) -> None: ...
