"""The exchange: what every front gives the gate, and what the gate gives every back.

Bodies are JSON in the newest revision's shape. Wire ids, progress tokens and session ids never cross.
Cancellation is task cancellation.
"""

import secrets
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias

from pratique.core.caller import Caller
from pratique.core.descriptors import Descriptor, Effect, Key, Kind, Survey
from pratique.core.refusals import Refusal
from pratique.core.strictjson import Object


def new_operation_id() -> str:
    """Unguessable, and in order of time so that the store's index grows at one end."""
    return f"{time.time_ns() // 1_000_000:012x}{secrets.token_hex(10)}"


@dataclass(frozen=True, slots=True)
class Target:
    """What an operation acts on, as policy sees it."""

    kind: str
    name: str
    effect: Effect
    digest: str | None = None
    labels: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Decision:
    """What the policy's rules said, one field a rule."""

    allow: bool
    hide: bool = False
    deny: tuple[str, ...] = ()
    confirm: tuple[str, ...] = ()
    escalate: tuple[str, ...] = ()
    approvers: tuple[str, ...] = ()
    redact: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Credential:
    """What proves the proxy, or its caller, to one upstream."""

    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    secrets: tuple[str, ...] = field(default=(), repr=False)
    """The secret values among those, bare, to be masked wherever they come back."""
    audience: str | None = None
    expires_at: float | None = None


@dataclass(frozen=True, slots=True)
class Method:
    """A row of a protocol's method table. A method without a row is refused."""

    protocol: str
    name: str
    target: str
    """The `target.kind` that policy sees."""
    effect: Effect = Effect.READ
    """The effect when no pin gives one."""
    content: tuple[str, ...] = ()
    """The fields of a result that hold content."""
    lasting: bool = False
    """It is a stream of events that ends when either side leaves."""


@dataclass(frozen=True, slots=True)
class Viewer:
    """Who is looking at an upstream. What it offers may depend on any of this."""

    caller: Caller
    revision: str
    capabilities: Object = field(default_factory=dict)
    info: Object | None = None
    session: str | None = None
    """Stands for the host's session, if it has one. It is not the id on the wire."""


@dataclass(frozen=True, slots=True)
class Operation:
    method: Method
    viewer: Viewer
    upstream: str
    name: str = ""
    """The name, URI or id of the target."""
    arguments: Object = field(default_factory=dict)
    """What policy sees of `params`."""
    params: Object = field(default_factory=dict)
    pin: Key | None = None
    """The descriptor that must be approved, and still offered, for this to go ahead."""
    trace_id: str | None = None
    id: str = field(default_factory=new_operation_id)

    @property
    def caller(self) -> Caller:
        return self.viewer.caller


@dataclass(frozen=True, slots=True)
class Clearance:
    """The gate's word that an operation may be sent."""

    operation: Operation
    target: Target
    decision: Decision
    credential: Credential
    survey: Survey
    """What the upstream offered when the pin was checked. A back sends only where that still holds."""
    descriptor: Descriptor | None


@dataclass(frozen=True, slots=True)
class Result:
    body: Object


@dataclass(frozen=True, slots=True)
class UpstreamError:
    body: Object
    """The protocol's error object."""


@dataclass(frozen=True, slots=True)
class Unknown:
    """The request may have been sent, and no answer will come."""

    cause: str


Outcome: TypeAlias = Result | UpstreamError | Refusal


@dataclass(frozen=True, slots=True)
class Event:
    method: str
    params: Object = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Question:
    method: Method
    params: Object


Questions: TypeAlias = Mapping[str, Question]
Answers: TypeAlias = Mapping[str, Object]


@dataclass(eq=False)
class Unanswered(Exception):
    """The host answered a question with an error, or could not be asked."""

    error: Object


class Host(Protocol):
    async def notify(self, event: Event) -> None:
        """Awaiting it is the backpressure."""

    async def ask(self, questions: Questions) -> Answers:
        """Put elicitation, sampling or roots questions to the host. Raises `Unanswered`."""


CredentialSource: TypeAlias = Callable[[], Awaitable[Credential]]


class Back(Protocol):
    """A `Refusal` raised by either method says, in `sent`, whether the request may have left."""

    async def survey(self, viewer: Viewer, credential: CredentialSource, kind: Kind | None, max_age: float) -> Survey:
        """What the upstream offers this viewer of one kind, or of none but its introduction."""

    async def send(self, clearance: Clearance, host: Host) -> Result | UpstreamError | Unknown: ...
