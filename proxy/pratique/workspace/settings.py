"""The shape of `pratique.yaml`. References such as `${env:NAME}` stay unexpanded here, so no secret is held."""

import math
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    IPvAnyNetwork,
    NonNegativeInt,
    PositiveInt,
    StringConstraints,
    model_validator,
)

from pratique.core.descriptors import ORIGIN, Descriptor
from pratique.workspace.access import Auth, Console, CredentialSettings, ScopesFor, StaticCredential
from pratique.workspace.quantities import Amount, Duration, Rate, Size
from pratique.workspace.section import Section

DEFAULT_PORT = 8750
LOGIN_PORT = 8752
DEFAULT_URL = f"http://127.0.0.1:{DEFAULT_PORT}"

OBSERVING = "OBSERVE ONLY: policy refuses and holds nothing. Authentication and pins are still enforced."

NAME = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$"
HOST = r"^([A-Za-z0-9_.-]+|\[[0-9A-Fa-f:]+\])(:[0-9]{1,5})?$"
Name = Annotated[str, StringConstraints(pattern=NAME)]
Origin = Annotated[str, AfterValidator(lambda url: url.removesuffix("/").lower())]
Revision = Literal["2026-07-28", "2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"]
LossyFeature = Literal["roots", "url-elicitation", "newer-content", "non-object-output"]


class Throttle(Section):
    rate: Rate | None = None
    """Such as `10/s` or `600/m`. By default there is none."""
    burst: PositiveInt | None = None
    """How many may come together. By default the rate's own count."""
    concurrency: PositiveInt | None = None
    """How many may run at once. By default 1024 for a caller, and otherwise any number."""
    queue: NonNegativeInt = 128
    """How many more may wait for their turn."""
    queue_wait: Duration = 10
    """And for how long."""


class Breaker(Section):
    failures: NonNegativeInt = 5
    """After this many outages in a row, calls are refused without being tried. 0 switches it off."""
    pause: Duration = 5
    """Until one is tried again."""


class UpstreamTls(Section):
    ca: str | None = None
    """A PEM file of the authorities to trust, in place of the system's. Paths are taken from the workspace."""
    certificate: str | None = None
    """A PEM file with the proxy's client certificate."""
    key: str | None = None
    """A PEM file with its key, unless that is in the same file."""


class ListenerTls(Section):
    certificate: str
    """A PEM file with the certificate and its chain. Paths are taken from the workspace."""
    key: str | None = None
    """A PEM file with its key, unless that is in the same file."""


class Sandbox(Section):
    read: tuple[str, ...] = ()
    """Paths that it may read, besides the system's programs, libraries and certificates."""
    write: tuple[str, ...] = ()
    """Paths that it may also change. It has an empty `/tmp` of its own, which is its home."""
    network: Literal["off", "on"] | tuple[Annotated[str, StringConstraints(pattern=HOST)], ...] = "off"
    """`off`, `on`, or a list of `HOST` and `HOST:PORT`. A host with no port is reached on 80 and 443."""
    processes: PositiveInt | None = None
    """The most processes and threads at once."""
    memory: Size | None = None
    """Of each process's data, and of its `/tmp`."""
    cpu_time: Duration | None = None
    """Of each process."""
    lifetime: Duration | None = None
    """After this long it is killed. The next call starts another."""


class Agent(Section):
    keys: str | None = None
    """The JSON Web Key Set that must have signed its card, as a reference such as `${file:PATH}`."""
    keys_url: str | None = None
    """In place of `keys`: where that set is published. A URL inside the card is never followed."""
    origins: tuple[Origin, ...] = ()
    """Origins, besides that of `url`, at which its card may place its endpoints."""
    card: Literal["public", "authenticated"] = "public"
    """Whether the proxy serves its card without a token, as most clients expect."""
    follow: Duration = 86400
    """For how long the proxy asks after a task that no host watches, so that the evidence has its end."""


class Upstream(Section):
    protocol: Literal["mcp", "a2a"] = "mcp"
    """With `a2a` it is a peer agent, served at `/a2a/NAME`."""
    command: tuple[str, ...] | None = Field(default=None, min_length=1)
    """The program and its arguments. No shell reads them."""
    url: str | None = None
    """In place of a command: Streamable HTTP, or the old HTTP+SSE. For an agent, where its card is found."""
    agent: Agent = Agent()
    """Only with `protocol: a2a`."""
    cwd: str | None = None
    """Where the command starts. By default an empty private folder, or the host's under `pratique stdio`."""
    env: dict[str, str] = {}
    """Variables for the command. It inherits only `PATH`, `HOME`, locale, certificate and proxy settings."""
    sandbox: Sandbox | None = None
    """Confines the command. Where that is not possible, it does not start."""
    credential: CredentialSettings | None = None
    """What the upstream is given to prove the proxy or the caller."""
    survey_credential: StaticCredential | None = None
    """For surveys outside any caller's request, where `credential` needs a caller."""
    require_scopes: ScopesFor | None = None
    """What the host's token must have. Without it, the host is challenged to ask for more."""
    tls: UpstreamTls | None = None
    """For a `url` with a private authority, or that wants a client certificate."""
    proxy: str | None = None
    """An HTTP proxy through which `url` is reached. Give a password in it as a reference."""
    labels: tuple[str, ...] = ()
    """Shown to policy as `input.upstream.labels`."""
    requires: tuple[str, ...] = ()
    """Features or capabilities that `check` insists on, such as `cancellation` or `resources.subscribe`."""
    revisions: tuple[Revision, ...] | None = Field(default=None, min_length=1)
    """The revisions to survey and speak. By default, the newest that it takes in each era."""
    recheck: Duration = 60
    """A call first lists again when the last check is older than this."""
    on_change: Literal["quarantine", "hold"] = "quarantine"
    """With `hold`, the approved copy of a changed descriptor is served while its input schema is unchanged."""
    shared: bool = False
    """One connection serves every caller. Only for an upstream with no per-caller state or credential."""
    idle: Duration = 600
    """A connection unused for this long is closed."""
    startup: Duration = 120
    """How long it may take to start and introduce itself."""
    deadline: Duration = 600
    """How long one operation may take, over all its rounds."""
    max_connections: PositiveInt | None = None
    """The most at once: by default 64 children, or 4096 connections to a URL."""
    accept_lossy: tuple[LossyFeature, ...] = ()
    """Features to relay although part of their meaning is lost between the host's revision and the upstream's."""
    prefix: Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_.-]{0,65}$")] | None = None
    """What `/mcp` puts before the names of its tools and prompts. By default the upstream's name and `_`."""

    limits: Throttle = Throttle()
    """For all callers together."""
    breaker: Breaker = Breaker()
    """When to leave it alone."""
    retries: int = Field(default=2, ge=0, le=5)
    """For a request that was never sent, and for a read whose pin has the label `repeatable`."""
    prices: dict[str, Amount] = {}
    """What one call costs, by the name of the tool, prompt or agent. `"*"` is for all the others."""

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError("needs either command or url, and not both")
        if self.sandbox and not self.command:
            raise ValueError("has a sandbox, which only a command can be put in")
        return self

    @property
    def origin(self) -> Descriptor:
        fields = {"url": self.url, "command": self.command and list(self.command), "cwd": self.cwd}
        fields["protocol"] = None if self.protocol == "mcp" else self.protocol
        return Descriptor(*ORIGIN, {name: value for name, value in fields.items() if value is not None})


class Policy(Section):
    url: str | None = None
    """An OPA server that the organisation runs. By default pratique runs its own."""
    token: str | None = None
    """The bearer token for that server."""
    timeout: Duration = 5
    """A slower decision is a refusal."""


class Limits(Section):
    request_size: Size = 16 << 20
    """Of one message from a host."""
    result_size: Size = 16 << 20
    """Of one message, or one whole list, from an upstream."""
    descriptors: PositiveInt = 5000
    """The most entries in one of an upstream's lists."""
    sessions: PositiveInt = 10000
    """Host sessions over HTTP. When full, the caller with the most gives one up."""
    session_idle: Duration = 86400
    """A session unused for this long ends."""
    rounds: PositiveInt = 32
    """The most times that one operation may go back to its host with questions."""
    list_wait: Duration = 8
    """How long `/mcp` waits for a slow upstream before it lists the others without it."""
    caller: Throttle = Throttle()
    """For each caller, over all upstreams."""
    tenant: Throttle = Throttle()
    """For each tenant, over all its callers."""


class ApprovalTerms(Section):
    wait: Duration = 45
    """How long a held call waits before it is refused as `approval-pending`. Hosts give up at about 60 s."""
    expiry: Duration = 3600
    """From when an approval is asked for, until it can no longer be granted or used."""
    elicit: bool = True
    """Whether `confirm` may ask through the host."""


class Idempotency(Section):
    keys: Duration = 86400
    """How long a key is remembered. One whose outcome is unknown is kept until a person resolves it."""
    window: Duration = 600
    """How long an identical irreversible call with no key is refused after one that is unknown or undelivered."""


class Budget(Section):
    per: Literal["caller", "tenant"]
    """`caller` or `tenant`. Each has the whole amount."""
    period: Literal["hour", "day", "week", "month"]
    """`hour`, `day`, `week` or `month`, by the calendar in UTC."""
    amount: Amount
    """In the unit of the prices."""
    upstreams: tuple[str, ...] = ()
    """Only calls to these count. By default, all."""
    tenants: tuple[str, ...] = ()
    """Only these have the budget. By default, all."""


class Retention(Section):
    arguments: Duration = 30 * 86400
    """How long arguments are kept, encrypted. With `0s` they never are."""
    results: Duration = 86400
    """The same for the results that idempotency keys return."""
    records: Duration = math.inf
    """How long records are kept. What is left still verifies."""


class HistoryWindow(Section):
    window: Duration = 3600
    """For how long policy is told of what a caller was given. With `0s` nothing is kept."""


class Webhook(Section):
    url: str
    """Is told of pending approvals and new findings."""
    secret: str
    """Signs each delivery."""


class EgressRules(Section):
    allow: tuple[IPvAnyNetwork, ...] = ()
    """Addresses or ranges, such as `10.1.0.0/16`, that are not public and may be reached all the same."""


class StoreLocation(Section):
    url: str | None = None
    """A PostgreSQL URL. By default the store is SQLite, in `.pratique/`. A change needs a restart."""


class Releases(Section):
    trusted_keys: tuple[Annotated[str, StringConstraints(pattern=r"^ed25519:[0-9a-f]{64}$")], ...] = ()
    """With any, servers serve what is published and not the files. Each server goes by its own file's list."""
    owners: tuple[str, ...] = ()
    """Who answers for a release. This and the next two go into its statement."""
    known_gaps: tuple[str, ...] = ()
    """What it is known not to cover."""
    lifetime: Duration = 90 * 86400
    """From its signing until it expires."""


class Telemetry(Section):
    otlp: str | None = None
    """Where spans go over OTLP/HTTP, such as `http://collector:4318/v1/traces`."""
    headers: dict[str, str] = {}
    """For that URL. Give a secret as a reference."""
    sample: float = Field(default=1, ge=0, le=1)
    """The share of traces that are kept, whatever a host asks for."""
    baggage: tuple[str, ...] = ()
    """The keys of a host's baggage that go on to upstreams."""
    metrics: bool = False
    """Serves `/metrics` on the management listener, with no credential."""


class Settings(Section):
    version: Literal[1]
    mode: Literal["enforce", "observe"] = "enforce"
    """With `observe`, what policy would refuse or hold is recorded and let through."""
    public_url: Origin | None = None
    """Where hosts reach the proxy. By default the loopback port served."""
    tls: ListenerTls | None = None
    """Serves both listeners over HTTPS. A change needs a restart."""
    allowed_origins: tuple[Origin, ...] = ()
    """Browser origins that may call the proxy, with CORS."""
    auth: Auth | None = None
    """Absent means local mode."""
    console: Console | None = None
    """Lets a team sign in to the console."""
    host_revisions: tuple[Revision, ...] | None = Field(default=None, min_length=1)
    """The revisions that hosts may speak. By default, all."""
    upstreams: dict[Name, Upstream] = {}
    """By name: up to 64 letters, digits and `_.-`."""
    policy: Policy = Policy()
    """Where and how policy is evaluated."""
    limits: Limits = Limits()
    """Bounds on sizes and counts."""
    approvals: ApprovalTerms = ApprovalTerms()
    """How held calls wait."""
    idempotency: Idempotency = Idempotency()
    """How long repeats are known."""
    budgets: dict[Name, Budget] = {}
    """By a name of your choice."""
    detectors: dict[Name, str] = {}
    """Regular expressions, by the name that `redact` gives."""
    history: HistoryWindow = HistoryWindow()
    """What callers have been given."""
    retention: Retention = Retention()
    """How long payloads are kept."""
    webhook: Webhook | None = None
    """Where to announce what waits for a person."""
    egress: EgressRules = EgressRules()
    """For URLs that the operator didn't type."""
    store: StoreLocation = StoreLocation()
    """Where evidence and other state are kept."""
    releases: Releases = Releases()
    """Signed releases."""
    telemetry: Telemetry = Telemetry()
    """Traces and metrics. A change needs a restart."""
