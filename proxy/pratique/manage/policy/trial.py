"""Takes a made-up call through the gate's own checks. It sends and records nothing.

Only the call's surroundings are stood in for: the upstream, the clock, and a history that is given.
"""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime

from msgspec import Struct

from pratique.a2a import shapes
from pratique.a2a.downstream.operations import operation_for
from pratique.a2a.methods import SEND
from pratique.approvals.check import require_not_denied
from pratique.containment.history import History, Seen, Sightings
from pratique.containment.protection import PathCheck, ProtectedFiles
from pratique.containment.provenance import HistoryCheck
from pratique.containment.roots import HostRoots
from pratique.core.caller import BUILT_IN_ISSUER, CLIENT_ISSUER, LOCAL_CALLER, Caller
from pratique.core.descriptors import Key, Kind, Survey
from pratique.core.errors import UsageError
from pratique.core.exchange import ClientContext, Credential, Operation, UpstreamAuth
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import MalformedJson, Object, loads
from pratique.credentials.held import HeldSecrets, UpstreamTokens
from pratique.gate.gate import Judge
from pratique.gate.ownership import OwnershipCheck
from pratique.gate.pins import PinCheck
from pratique.gate.policy import PolicyCheck
from pratique.gate.state import Attempt, CallState
from pratique.gate.toolsets import ToolsetCheck
from pratique.manage.lookup import did_you_mean, find_upstream, require_toolset
from pratique.manage.policy.explain import explain_input
from pratique.mcp.methods import CALL
from pratique.policy.engine import Engine, local_engine
from pratique.registry.compare import is_revoked, standing
from pratique.runtime.services import Services
from pratique.workspace.release import Release
from pratique.workspace.settings import Settings


class Trial(Struct, frozen=True, forbid_unknown_fields=True):
    """Describes a made-up call."""

    upstream: str
    tool: str = ""
    """The tool's name. It is empty for an A2A agent, where the call is `SendMessage`."""
    arguments: Object = {}
    issuer: str | None = None
    subject: str = LOCAL_CALLER.subject
    tenant: str | None = None
    groups: tuple[str, ...] = ()
    roles: tuple[str, ...] = ()
    scopes: tuple[str, ...] = ()
    history: tuple[str, ...] = ()
    """The labels of what the caller has been given. With none, their real history counts."""
    time: datetime | None = None
    toolset: str | None = None

    def caller(self, settings: Settings) -> Caller:
        known = issuers_of(settings)
        if self.issuer and self.issuer not in known:
            raise UsageError(f"No caller can have that issuer. Use one of: {', '.join(known)}")
        claimed: Object = {"scopes": self.scopes, "groups": self.groups, "roles": self.roles}
        caller = Caller(self.issuer or known[0], self.subject, self.tenant, **claimed)
        return LOCAL_CALLER if caller == LOCAL_CALLER else caller


def issuers_of(settings: Settings) -> list[str]:
    """Return the issuers that a caller can have. The first is a trial's default."""
    if (auth := settings.auth) is None:
        return [LOCAL_CALLER.issuer]
    own = [BUILT_IN_ISSUER] * auth.tokens + [CLIENT_ISSUER] * bool(auth.clients)
    return [each.issuer for each in auth.issuers] + own


def typed_arguments(text: str) -> Object:
    """Parse a tool's arguments, which a person typed as a JSON object."""
    try:
        if isinstance(arguments := loads(text.encode(errors="replace") or b"{}"), dict):
            return arguments
    except MalformedJson as error:
        raise UsageError(f"The arguments are not JSON: {error}") from None
    raise UsageError('The arguments must be a JSON object, such as {"path": "/srv"}.')


async def try_on_files(services: Services, release: Release, trial: Trial) -> Object:
    """Try a call under a release that no server need have loaded."""
    async with local_engine(release.policies, release.settings.policy.timeout) as engine:
        return await try_call(services, release, engine, trial)


async def try_call(services: Services, release: Release, engine: Engine, trial: Trial) -> Object:
    """Return the gate's `verdict` and `refusal`, with the explanation of policy's part in it."""
    operation = _operation(release, trial)
    call = CallState(trial.upstream, operation, Attempt(release), {})
    offered, doubt = await _last_offer(services, release, trial.upstream, operation.pin)
    upstream, refusal = _AbsentUpstream(operation.client, offered), None
    try:
        pinned, *_ = await _judge(services, release, engine, trial, upstream).judge(call, upstream)
        tied = trial.upstream, *release.settings.rivals_of(trial.upstream)
        await require_not_denied(services.approvals, tied, call.operation, pinned.target)
    except Refusal as refused:
        refusal = refused

    explained: Object = {"decision": None, "rules": [], "input": None}
    answer, notes = "refuse", [doubt]
    if verdict := call.attempt.verdict:
        explained = await explain_input(release.policies, loads(verdict.policy_input))
        answer = "deny" if refusal else verdict.decision.verdict if verdict.is_enforced else "allow"
        if verdict.observed:
            notes.append(f"Policy would {verdict.observed}, but that is only observed.")
    if waived := call.attempt.waived:
        notes.append(f"The schema would refuse this, but that is only observed. {waived.message}")
    if call.operation is not operation:
        notes.append("The arguments were converted to the types that the schema asks for.")
    return {
        **explained,
        "verdict": answer,
        "refusal": refusal and {"type": refusal.type.slug, "message": refusal.message},
        "recorded": None,
        "note": " ".join(filter(None, notes)) or None,
    }


def _operation(release: Release, trial: Trial) -> Operation:
    name, caller = trial.upstream, trial.caller(release.settings)
    if trial.toolset is not None:
        require_toolset(release.settings, trial.toolset)
    if find_upstream(release.settings, name).protocol == "a2a":
        if trial.toolset is not None:
            raise UsageError(f"{name} is an A2A agent, and a tool set has only MCP servers.")
        try:
            params = shapes.read(trial.arguments, SEND.takes)
        except shapes.Malformed as error:
            raise UsageError(f"The arguments must be the params of SendMessage: {error}.") from None
        return operation_for(SEND, params, name, ClientContext(caller, "1.0"), {}, lambda: True)
    tools = [key.name for key in release.registry[name] if key.kind is Kind.TOOL]
    if trial.tool not in tools:
        hint = did_you_mean(trial.tool, tools)
        raise UsageError(f'{name} has no approved tool "{trial.tool}".{hint}')
    params = {"name": trial.tool, "arguments": trial.arguments}
    client = ClientContext(caller, "2026-07-28", toolset=trial.toolset)
    return CALL.operation(CALL.method, client, params)


async def _last_offer(
    services: Services, release: Release, name: str, key: Key | None
) -> tuple[Survey, str | None]:
    """Return the target as its upstream was last seen to offer it, and any doubt about that."""
    pins, revoked = release.registry[name], await services.revocations.current(name)
    origin = release.settings.upstreams[name].origin.digest
    stored = await services.findings.waiting(name), await services.findings.rejected(name)
    waiting, rejected = (
        [
            each.descriptor
            for each in findings
            if (each.origin, each.descriptor.key) == (origin, key)
            and standing(pins, each.descriptor, revoked) is RefusalType.QUARANTINED
        ]
        for findings in stored
    )
    forms = [form.descriptor for form in pins[key].forms.values()] if key and key in pins else []
    usable = [each for each in forms if not is_revoked(each, revoked)]
    revision = max((each.name for each in pins if each.kind is Kind.REVISION), default="")
    doubt = None
    if waiting:
        doubt = (
            "A changed version waits for review. This assumes that the upstream still offers it."
        )
    elif rejected:
        doubt = (
            "A changed version was rejected. This assumes that the upstream no longer offers it."
        )
    return Survey(revision, tuple((waiting or usable or forms)[-1:])), doubt


@dataclass
class _AbsentUpstream:
    """Stands in for the upstream and for the caller's credential, so that nothing is contacted."""

    client: ClientContext
    offered: Survey
    revisions: Collection[str] = ()

    async def survey(self, auth: UpstreamAuth, kind: Kind | None, max_age: float) -> Survey:
        return self.offered

    async def credential(self) -> Credential:
        return Credential()

    def credential_failed(self, status: int) -> None:
        return None


class _GivenHistory(History):
    """Counts each label as given by another upstream, and no value as seen before."""

    def __init__(self, labels: Collection[str]) -> None:
        self._labels = labels

    async def look_up(self, caller: Caller, values: Collection[str], window: float) -> Sightings:
        source: Object = {"operation_id": None, "upstream": "", "name": "", "time": ""}
        labels = {each: {**source, "earlier": [], "labels": [each]} for each in self._labels}
        return {kind: labels if kind is Seen.LABEL else {} for kind in Seen}


def _judge(
    services: Services, release: Release, engine: Engine, trial: Trial, upstream: _AbsentUpstream
) -> Judge:
    name, settings = trial.upstream, release.settings
    history = _GivenHistory(trial.history) if trial.history else services.history
    secrets = HeldSecrets(settings, services.references, UpstreamTokens())
    moment = trial.time or datetime.now(UTC)
    clock = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp
    files = ProtectedFiles(services.workspace)
    return Judge(
        PinCheck(name, release, upstream.survey, services.revocations, services.findings, None),
        OwnershipCheck(name, release, services.ownership),
        ToolsetCheck(name, release),
        PathCheck(name, settings.upstreams[name], files, HostRoots(), None),
        PolicyCheck(name, release, engine, HistoryCheck(name, release, history), secrets, clock),
    )
