"""The settings in `pratique.yaml`. References stay unexpanded, so these hold no secrets."""

import math
from typing import Annotated, Any, Literal, Self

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
from pratique.workspace.access import (
    AuthSettings,
    ConsoleSettings,
    CredentialSettings,
    ScopeSettings,
    StaticCredentialSettings,
)
from pratique.workspace.probes import ProbeSettings
from pratique.workspace.quantities import Amount, Duration, Rate, Size
from pratique.workspace.section import Section
from pratique.workspace.toolsets import ToolsetSettings

DEFAULT_PORT = 8750
LOGIN_PORT = 8752
DEFAULT_URL = f"http://127.0.0.1:{DEFAULT_PORT}"

OBSERVING = (
    "OBSERVE ONLY: policy and schemas stop nothing. Authentication and pins are still enforced."
)

NAME = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$"
HOST = r"^([A-Za-z0-9_.-]+|\[[0-9A-Fa-f:]+\])(:[0-9]{1,5})?$"
Name = Annotated[str, StringConstraints(pattern=NAME)]
Origin = Annotated[str, AfterValidator(lambda url: url.removesuffix("/").lower())]
Revision = Literal["2026-07-28", "2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"]
LossyFeature = Literal["roots", "url-elicitation", "newer-content", "non-object-output"]


class ThrottleSettings(Section):
    rate: Rate | None = None
    """The highest rate of requests, such as `10/s` or `600/m`. By default there is no limit."""
    burst: PositiveInt | None = None
    """How many requests may arrive at once. The default is the number in `rate`."""
    concurrency: PositiveInt | None = None
    """How many requests may run at once. The default is 1024 for a caller, and otherwise no limit.
    """
    queue: NonNegativeInt = 128
    """How many more requests may wait for their turn."""
    queue_wait: Duration = 10
    """How long a request may wait for its turn."""


class BreakerSettings(Section):
    failures: NonNegativeInt = 5
    """After this many outages in a row, calls are refused untried. 0 switches the breaker off."""
    pause: Duration = 5
    """How long calls are refused before one is tried again."""


class UpstreamTlsSettings(Section):
    ca: str | None = None
    """A PEM file of authorities to trust instead of the system's. Paths start at the workspace."""
    certificate: str | None = None
    """A PEM file with the proxy's client certificate."""
    key: str | None = None
    """A PEM file with the certificate's key, unless the certificate's own file holds it."""


class ListenerTlsSettings(Section):
    certificate: str
    """A PEM file with the certificate and its chain. Paths start at the workspace."""
    key: str | None = None
    """A PEM file with the certificate's key, unless the certificate's own file holds it."""


class SandboxSettings(Section):
    read: tuple[str, ...] = ()
    """Paths that the command may read, besides the system's programs, libraries and certificates.
    """
    write: tuple[str, ...] = ()
    """Paths that the command may also change. It always has an empty `/tmp` as its home."""
    network: Literal["off", "on"] | tuple[Annotated[str, StringConstraints(pattern=HOST)], ...] = (
        "off"
    )
    """Network access: `off`, `on`, or a list of `HOST` and `HOST:PORT`. A host without a port may
    be reached on ports 80 and 443.
    """
    processes: PositiveInt | None = None
    """How many processes and threads the command may have at once."""
    memory: Size | None = None
    """The limit on each process's data, and on the size of `/tmp`."""
    cpu_time: Duration | None = None
    """The processor time that each process may use."""
    lifetime: Duration | None = None
    """How long the command may run before it is killed. The next call starts it again."""


class AgentSettings(Section):
    keys: str | None = None
    """A reference, such as `${file:PATH}`, to the JSON Web Key Set that must sign the card."""
    keys_url: str | None = None
    """The URL of that key set, instead of `keys`. A URL inside the card is never followed."""
    origins: tuple[Origin, ...] = ()
    """Origins, besides that of `url`, at which the agent's card may place its endpoints."""
    card: Literal["public", "authenticated"] = "public"
    """With `public`, the proxy serves the agent's card without a token, as most clients expect."""
    follow: Duration = 86400
    """How long the proxy polls a task that no host watches, in order to record how it ends."""


class UpstreamSettings(Section):
    protocol: Literal["mcp", "a2a"] = "mcp"
    """The upstream's protocol. With `a2a` it is an agent, which is served at `/a2a/NAME`."""
    command: tuple[str, ...] | None = Field(default=None, min_length=1)
    """The program to start and its arguments. They don't pass through a shell."""
    url: str | None = None
    """The URL of a Streamable HTTP or HTTP+SSE server, instead of `command`. For an agent, it is
    where the card is found.
    """
    agent: AgentSettings = AgentSettings()
    """The settings that apply only with `protocol: a2a`."""
    cwd: str | None = None
    """The folder in which the command starts. The default is an empty private folder, or the host's
    folder under `pratique stdio`.
    """
    env: dict[str, str] = {}
    """Environment variables for the command. It inherits only `PATH`, `HOME`, and the locale,
    certificate and proxy settings.
    """
    sandbox: SandboxSettings | None = None
    """Confines the command. If that is not possible on this system, the command does not start."""
    confine: bool = True
    """Whether a command with no `sandbox` is kept from pratique's own files, where bubblewrap
    works. Turn it off for a server that needs `sudo` or another setuid program.
    """
    credential: CredentialSettings | None = None
    """The credential with which the proxy, or the caller, is identified to the upstream."""
    survey_credential: StaticCredentialSettings | None = None
    """The credential for surveys that no caller asked for, if `credential` needs a caller."""
    require_scopes: ScopeSettings | None = None
    """The scopes that the host's token must have. A host that lacks them is told to request them.
    """
    tls: UpstreamTlsSettings | None = None
    """TLS settings for a `url` that has a private authority or requires a client certificate."""
    proxy: str | None = None
    """An HTTP proxy through which `url` and the credential's provider are reached, in place of the
    environment's. Give a password in it as a reference.
    """
    labels: tuple[str, ...] = ()
    """Labels that policy sees as `input.upstream.labels`."""
    requires: tuple[str, ...] = ()
    """Features or capabilities that `pratique check` requires, such as `cancellation` or
    `resources.subscribe`.
    """
    revisions: tuple[Revision, ...] | None = Field(default=None, min_length=1)
    """The protocol revisions to use. The default is the newest with sessions and the newest
    without, of those that the upstream supports.
    """
    recheck: Duration = 60
    """If the upstream's list was fetched longer ago than this, it is checked again before a call.
    """
    on_change: Literal["quarantine", "hold"] = "quarantine"
    """What happens when a descriptor changes. With `hold`, the approved copy is still served, as
    long as the input schema is unchanged apart from its descriptions.
    """
    shared: bool = False
    """Whether all callers share one connection. Use it only if the upstream has no state or
    credential for each caller.
    """
    idle: Duration = 600
    """A connection unused for this long is closed."""
    startup: Duration = 120
    """How long the upstream may take to start and complete its handshake."""
    deadline: Duration = 600
    """How long one operation may take, including the upstream's questions to the host.

    Time that was spent waiting for an approval or a sign-in is given back.
    """
    max_connections: PositiveInt | None = None
    """The limit on open connections. The default is 64 for a command, and 4096 for a URL."""
    accept_lossy: tuple[LossyFeature, ...] = ()
    """Features to relay even though part of their meaning is lost between the host's revision and
    the upstream's.
    """
    prefix: Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_.-]{0,65}$")] | None = None
    """The text that `/mcp` and tool sets put before this upstream's tool and prompt names. The
    default is the upstream's name and `_`, with `_` in place of each dot.
    """

    limits: ThrottleSettings = ThrottleSettings()
    """The limits on requests to this upstream from all callers together."""
    breaker: BreakerSettings = BreakerSettings()
    """When to stop calling an upstream that keeps failing."""
    retries: int = Field(default=2, ge=0, le=5)
    """How often to retry a request that was never sent, or a read whose pin is `repeatable`."""
    fallback: tuple[Name, ...] = ()
    """Other upstreams that may answer a tool call while this one is down, in the order to try."""
    probes: dict[str, ProbeSettings] = {}
    """For a tool with an effect, by its name, how to find out whether a call had that effect."""
    prices: dict[str, Amount] = {}
    """The price of one call, by the name of the tool, prompt or agent. `"*"` covers all others."""
    currency: (
        Annotated[str, StringConstraints(pattern=r"^[A-Za-z]{1,16}$", to_upper=True)] | None
    ) = None
    """The currency of `prices`, such as `USD`, or another unit, such as `CREDITS`."""

    @model_validator(mode="before")
    @classmethod
    def _with_blank_sandbox(cls, fields: Any) -> Any:
        """A `sandbox` whose lines are all commented out is the strictest one, and not none."""
        is_blank = isinstance(fields, dict) and fields.get("sandbox", {}) is None
        return {**fields, "sandbox": {}} if is_blank and fields.get("command") else fields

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
        return Descriptor(
            *ORIGIN, {name: value for name, value in fields.items() if value is not None}
        )


class PolicySettings(Section):
    url: str | None = None
    """The URL of an OPA server that you run. By default pratique runs its own."""
    token: str | None = None
    """The bearer token for that server."""
    timeout: Duration = 5
    """How long a decision may take. After that, the call is refused."""


class LimitSettings(Section):
    request_size: Size = 16 << 20
    """The largest message that a host may send."""
    result_size: Size = 16 << 20
    """The largest message, or whole list, that an upstream may send."""
    descriptors: PositiveInt = 5000
    """How many entries each of an upstream's lists may have."""
    sessions: PositiveInt = 10000
    """How many HTTP sessions may be open. At the limit, the caller with the most loses one."""
    session_idle: Duration = 86400
    """A session unused for this long ends."""
    rounds: PositiveInt = 32
    """How many times one operation may go back to its host with questions."""
    list_wait: Duration = 8
    """How long `/mcp` or a tool set waits for a slow upstream before it lists the others."""
    caller: ThrottleSettings = ThrottleSettings()
    """The limits on each caller's requests, across all upstreams."""
    tenant: ThrottleSettings = ThrottleSettings()
    """The limits on each tenant's requests, across all its callers."""


class ApprovalSettings(Section):
    wait: Duration = 45
    """How long a call waits for approval before it is refused as `approval-pending`. Hosts give up
    after about 60 seconds.
    """
    expiry: Duration = 3600
    """How long an approval request can be granted and used, from when it is made."""
    elicit: bool = True
    """Whether a `confirm` rule may ask the user through the host."""


class IdempotencySettings(Section):
    keys: Duration = 86400
    """How long an idempotency key is remembered. A key whose outcome is unknown is kept until a
    person resolves it.
    """
    window: Duration = 600
    """How long an irreversible call with no key is refused, after an identical call whose outcome
    is unknown or whose result was not delivered.
    """


class BudgetSettings(Section):
    per: Literal["caller", "tenant", "trace"]
    """Whether each `caller`, each `tenant` or each `trace` of one caller gets the budget."""
    period: Literal["hour", "day", "week", "month"]
    """The calendar period, in UTC, that the budget is for: `hour`, `day`, `week` or `month`."""
    amount: Amount | None = None
    """How much may be spent in each period, in the currency of the prices that it counts."""
    calls: NonNegativeInt | None = None
    """How many calls may be sent in each period, whatever their price."""
    upstreams: tuple[str, ...] = ()
    """The upstreams whose calls count against the budget. The default is all of them."""
    tenants: tuple[str, ...] = ()
    """The tenants that the budget applies to. The default is all of them."""

    @model_validator(mode="after")
    def _has_limit(self) -> Self:
        if self.amount is None and self.calls is None:
            raise ValueError("needs amount, calls or both")
        return self


class RetentionSettings(Section):
    arguments: Duration = 30 * 86400
    """How long arguments are kept, encrypted. With `0s` they are never stored."""
    results: Duration = 86400
    """How long results are kept, encrypted, so that an idempotency key can return them again."""
    records: Duration = math.inf
    """How long records are kept. The remaining records can still be verified."""
    names: Duration = 365 * 86400
    """How long a person's name and address are kept, encrypted, after they were last seen. With
    `0s` they are never stored.
    """


class HistorySettings(Section):
    window: Duration = 3600
    """How long policy is told what a caller has received. With `0s` no history is kept."""


class WebhookSettings(Section):
    url: str
    """The URL that is notified of approval requests, their decisions and new findings."""
    secret: str
    """The secret with which each delivery is signed."""


class SinkSettings(Section):
    url: str
    """The URL to which events are posted, such as `http://collector:4318/v1/logs`."""
    format: Literal["ndjson", "json", "otlp"] = "ndjson"
    """`ndjson` has one event on each line, `json` an array of them, and `otlp` is OTLP/HTTP."""
    headers: dict[str, str] = {}
    """HTTP headers to send with the events. Give any secret as a reference."""
    arguments: bool = False
    """Whether the events of calls have their arguments."""


class NotificationSettings(Section):
    type: Literal["slack", "teams", "webhook"]
    """What receives the messages: `slack`, `teams`, or a `webhook` of your own."""
    url: str
    """The URL to post to. For Slack and Teams it is a secret, so give its path as a reference."""
    secret: str | None = None
    """The secret with which each delivery is signed. A `webhook` needs one."""
    approvers: tuple[str, ...] | None = Field(default=None, min_length=1)
    """Send only the escalations for which policy names one of these groups. The default is to send
    every request.
    """
    tenants: tuple[str, ...] | None = Field(default=None, min_length=1)
    """Send only the requests of these tenants' callers. The default is all tenants."""

    @model_validator(mode="after")
    def _is_signed(self) -> Self:
        if (self.type == "webhook") != (self.secret is not None):
            raise ValueError("needs a secret if its type is webhook, and otherwise takes none")
        return self


class EgressSettings(Section):
    allow: tuple[IPvAnyNetwork, ...] = ()
    """Private addresses or ranges, such as `10.1.0.0/16`, that the proxy may reach anyway."""


class StoreSettings(Section):
    url: str | None = None
    """A PostgreSQL URL. The default is SQLite, in `.pratique/`. A change needs a restart."""


class ReleaseSettings(Section):
    trusted_keys: tuple[
        Annotated[str, StringConstraints(pattern=r"^ed25519:[0-9a-f]{64}$")], ...
    ] = ()
    """The keys that may sign a release. If any is listed, the server serves the published release
    instead of the files. Each server uses the list in its own file.
    """
    owners: tuple[str, ...] = ()
    """The people who are responsible for a release, as its signed statement names them."""
    known_gaps: tuple[str, ...] = ()
    """What a release is known not to cover, as its signed statement lists it."""
    lifetime: Duration = 90 * 86400
    """How long a release is valid after it is signed. The statement records its expiry."""


class TelemetrySettings(Section):
    otlp: str | None = None
    """The OTLP/HTTP URL that spans are sent to, such as `http://collector:4318/v1/traces`."""
    headers: dict[str, str] = {}
    """HTTP headers to send with the spans. Give any secret as a reference."""
    sample: float = Field(default=1, ge=0, le=1)
    """The share of traces that are kept, whatever a host asks for."""
    baggage: tuple[str, ...] = ()
    """The keys in a host's baggage that are forwarded to upstreams."""
    metrics: bool = False
    """Whether to serve `/metrics` on the management listener. It needs no credential."""


class Settings(Section):
    version: Literal[1]
    mode: Literal["enforce", "observe"] = "enforce"
    """With `observe`, what policy or a schema would refuse or hold is recorded and allowed."""
    containment: Literal["confirm", "observe", "off"] = "confirm"
    """Whether a call that a prompt injection could have caused is held, or only recorded."""
    public_url: Origin | None = None
    """The URL at which hosts reach the proxy. The default is the loopback port that it serves."""
    tls: ListenerTlsSettings | None = None
    """Serves both listeners over HTTPS. A change needs a restart."""
    allowed_origins: tuple[Origin, ...] = ()
    """Browser origins that may call the proxy, with CORS."""
    auth: AuthSettings | None = None
    """How callers are authenticated. Without it, the proxy runs in local mode."""
    console: ConsoleSettings | None = None
    """Lets a team sign in to the console."""
    host_revisions: tuple[Revision, ...] | None = Field(default=None, min_length=1)
    """The protocol revisions that hosts may use. The default is all of them."""
    upstreams: dict[Name, UpstreamSettings] = {}
    """The upstreams, by name. A name has up to 64 letters, digits and `_.-`."""
    toolsets: dict[Name, ToolsetSettings] = {}
    """Named selections of the upstreams' tools. Each is served at `/mcp/NAME`."""
    policy: PolicySettings = PolicySettings()
    """Where and how policy is evaluated."""
    limits: LimitSettings = LimitSettings()
    """Limits on sizes, counts and rates."""
    approvals: ApprovalSettings = ApprovalSettings()
    """How calls wait for approval."""
    idempotency: IdempotencySettings = IdempotencySettings()
    """How long repeated calls are recognised."""
    budgets: dict[Name, BudgetSettings] = {}
    """Limits on spending and on the number of calls, each under a name of your choice."""
    detectors: dict[Name, str] = {}
    """Regular expressions, by the names with which a `redact` rule refers to them."""
    history: HistorySettings = HistorySettings()
    """How long policy remembers what each caller has received."""
    retention: RetentionSettings = RetentionSettings()
    """How long arguments, results, records and names are kept."""
    sinks: dict[Name, SinkSettings] = {}
    """Where the evidence is streamed as OCSF events, each under a name of your choice."""
    webhook: WebhookSettings | None = None
    """Where to announce approval requests and findings."""
    notifications: dict[Name, NotificationSettings] = {}
    """The channels in which approvers are told of requests, each under a name of your choice."""
    egress: EgressSettings = EgressSettings()
    """Which private addresses may be reached through URLs that hosts or upstreams supply."""
    store: StoreSettings = StoreSettings()
    """Where evidence and other state are kept."""
    releases: ReleaseSettings = ReleaseSettings()
    """How releases are signed, and whose signatures are trusted."""
    telemetry: TelemetrySettings = TelemetrySettings()
    """Traces and metrics. A change needs a restart."""

    def rivals_of(self, name: str) -> list[str]:
        """Return the other upstreams that could answer one of the calls that this one answers."""
        groups = ({primary, *its.fallback} for primary, its in self.upstreams.items())
        return sorted({other for group in groups if name in group for other in group} - {name})
