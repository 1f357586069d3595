"""Builds everything that one release needs in order to serve, and wires up its gates."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

from pratique.a2a.upstream.agent import Agent
from pratique.approvals.check import ApprovalCheck
from pratique.containment.protection import PathCheck, ProtectedFiles
from pratique.containment.provenance import HistoryCheck
from pratique.core.caller import CLIENT_ISSUER
from pratique.core.descriptors import Descriptor, Survey
from pratique.core.tasks import TaskSet
from pratique.credentials.credentials import Credentials
from pratique.credentials.held import HeldSecrets
from pratique.credentials.oauth import OAuth
from pratique.gate.admission import Admission
from pratique.gate.auth import UpstreamCredentials
from pratique.gate.gate import Gate
from pratique.gate.gateway import Gates, Gateway
from pratique.gate.known import KnownTools
from pratique.gate.ownership import OwnershipCheck
from pratique.gate.pins import PinCheck
from pratique.gate.policy import PolicyCheck
from pratique.gate.screen import Screening
from pratique.gate.sender import Sender
from pratique.gate.toolsets import ToolsetCheck
from pratique.idempotency.check import IdempotencyCheck
from pratique.identity.authenticator import Authenticator
from pratique.identity.perimeter import Perimeter
from pratique.limits.breaker import CircuitBreaker
from pratique.mcp.upstream.confinement import exposure_warnings
from pratique.mcp.upstream.pool import Pool
from pratique.net.egress import Egress
from pratique.outbox.announcer import Announcer
from pratique.outbox.channels import Channels
from pratique.outbox.desktop import Desktop
from pratique.policy.engine import Engine, open_policy
from pratique.runtime.package_check import PackageCheck
from pratique.runtime.packages import Launch
from pratique.runtime.services import Services
from pratique.store.relays import Relays
from pratique.workspace.context import UpstreamContext
from pratique.workspace.release import Release
from pratique.workspace.settings import DEFAULT_PORT, OBSERVING, Settings

T = TypeVar("T")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ListenConfig:
    """Where hosts reach this process: at an address, or else through relays."""

    bind: str = "127.0.0.1"
    port: int | None = None
    console: str | None = None
    desktop: Desktop | None = None
    peer: str | None = None
    """The URL at which other replicas reach this one."""
    has_workers: bool = False
    """Whether other processes accept connections on the same port."""


@dataclass(frozen=True)
class StdioHost:
    """A host that has launched `pratique stdio`."""

    route: str | None
    """The upstream or the tool set that it is served, or None for every upstream."""
    folder: Path
    has_lost_state: bool
    """Whether it made calls through an earlier proxy, whose children have gone."""


@dataclass(frozen=True, eq=False)
class LoadedRelease:
    """One release, with everything built for it."""

    gates: Gates
    perimeter: Perimeter
    authenticator: Authenticator
    oauth: OAuth
    egress: Egress
    policy: Engine
    uses: ExitStack
    """Closing it gives up the parts that this release shares with others."""

    @property
    def release(self) -> Release:
        return self.gates.release


class SharedParts:
    """Holds the parts that several releases share, such as a child process or OPA.

    Each part is kept under a key that says everything it was built from.
    """

    def __init__(self) -> None:
        self.parts: dict[Hashable, Any] = {}
        self._users: Counter[Hashable] = Counter()
        self._closing = TaskSet()

    def use(self, uses: ExitStack, key: Hashable, build: Callable[[], T]) -> T:
        """Return a part, building it if need be. It is closed when its last `uses` has been."""
        if key not in self.parts:
            self.parts[key] = build()
        self._users[key] += 1
        uses.callback(self._give_up, key)
        return cast(T, self.parts[key])

    async def close(self) -> None:
        closing = [part.close() for part in self.parts.values() if hasattr(part, "close")]
        await asyncio.gather(*closing, self._closing.wait())

    def _give_up(self, key: Hashable) -> None:
        self._users[key] -= 1
        if not self._users[key]:
            del self._users[key]
            if hasattr(part := self.parts.pop(key), "close"):
                self._closing.start(part.close())


class Builder:
    """Builds each release's gates.

    Parts whose settings are unchanged pass to the next release, so an edit ends no child.
    """

    def __init__(
        self,
        services: Services,
        listen: ListenConfig,
        gateway: Gateway,
        serving: Callable[[], Iterable[Gates]],
        host: StdioHost | None = None,
        common: SharedParts | None = None,
    ) -> None:
        self._services = services
        self._listen = listen
        self._gateway = gateway
        self._serving = serving
        self._host = host
        self.shared = SharedParts()
        self._common = common or self.shared
        """The parts that depend on no host's folder or variables."""

    def for_host(
        self, host: StdioHost, gateway: Gateway, serving: Callable[[], Iterable[Gates]]
    ) -> "Builder":
        return Builder(self._services, self._listen, gateway, serving, host, self.shared)

    async def build(self, release: Release) -> LoadedRelease:
        await self._services.references.preload(release.settings)
        engine = self.shared.parts.get(_policy_key(release)) or await open_policy(
            release, self._services.references, self._services.http
        )
        return self.assemble(release, engine)

    def assemble(self, release: Release, engine: Engine) -> LoadedRelease:
        """Build all the rest of a release whose policy is running."""
        services, settings = self._services, release.settings
        use, use_own = self._common.use, self.shared.use
        references, http, keyring = services.references, services.http, services.keyring
        with ExitStack() as uses:
            use(uses, _policy_key(release), lambda: engine)
            perimeter = Perimeter(settings, self._listen.bind, self._listen.port or DEFAULT_PORT)
            url = perimeter.public_url
            egress = use(uses, settings.egress, partial(Egress, http, settings.egress.allow))
            authenticator = use(
                uses,
                (settings.auth, egress),
                partial(
                    Authenticator,
                    settings.auth,
                    egress,
                    references,
                    services.tokens,
                    services.grants,
                ),
            )
            oauth = use_own(
                uses,
                (url, egress),
                partial(OAuth, references, egress, services.store, keyring, url),
            )
            issuer = use_own(
                uses, oauth, partial(Credentials, references, http, keyring, url, oauth)
            )
            channels = use(
                uses,
                ("channels", settings.webhook, *settings.notifications.items()),
                partial(
                    Channels, settings, references, http, services.store, keyring, services.people
                ),
            )
            announcer = self._announcer(settings, channels)
            secrets = HeldSecrets(settings, references, issuer.issued)
            files = ProtectedFiles(services.workspace)
            gates = {}
            served = settings.upstreams
            if self._host and (route := self._host.route):
                names = [route, *release.behind(route)]
                names += [rival for name in names for rival in settings.rivals_of(name)]
                served = {name: its for name, its in served.items() if name in names}
            for name, upstream in served.items():
                source = UpstreamCredentials(
                    name, upstream, issuer, secrets, settings.approvals.wait, settings.auth
                )
                gates[name] = self._gate(uses, release, url, source, engine, announcer, files)
            if self._host or self._listen.port:  # Each host of a background proxy gets its own.
                self._warn(settings.model_copy(update={"upstreams": served}))
            parts = perimeter, authenticator, oauth, egress, engine
            return LoadedRelease(Gates(release, gates), *parts, uses.pop_all())

    def _warn(self, settings: Settings) -> None:
        for warning in exposure_warnings(self._services.workspace, settings):
            log.warning("%s", warning)
        if settings.mode == "observe":
            log.warning(OBSERVING)

    @property
    def _host_folder(self) -> Path | None:
        return self._host.folder if self._host else None

    def _announcer(self, settings: Settings, channels: Channels) -> Announcer:
        """Return the announcer, which uses the desktop only in local mode.

        Only in local mode is the caller's person the one who sits at this machine.
        """
        if settings.auth is None:
            return Announcer(channels, self._listen.desktop, self._listen.console)
        return Announcer(channels, None, settings.console.url if settings.console else None)

    def _gate(
        self,
        uses: ExitStack,
        release: Release,
        url: str,
        credentials: UpstreamCredentials,
        engine: Engine,
        announcer: Announcer,
        files: ProtectedFiles,
    ) -> Gate:
        """Give each step of an upstream's gate what it uses, and nothing more."""
        services, settings = self._services, release.settings
        name, upstream = credentials.name, credentials.settings
        client = self._client(uses, release, name, url)
        breaker = self.shared.use(
            uses, (client, upstream.breaker), partial(CircuitBreaker, name, upstream.breaker)
        )
        pins = PinCheck(
            name, release, client.survey, services.revocations, services.findings, announcer
        )
        ownership = OwnershipCheck(name, release, services.ownership)
        toolsets = ToolsetCheck(name, release)
        history = HistoryCheck(name, release, services.history)
        policy = PolicyCheck(name, release, engine, history, credentials.secrets)
        longest_wait = min(settings.approvals.wait, upstream.deadline / 2)
        approvals = ApprovalCheck(
            name,
            settings.rivals_of(name),
            settings.approvals,
            longest_wait,
            services.approvals,
            announcer,
            _approver_issuers(settings),
            upstream.currency,
        )
        return Gate(
            pins,
            ownership,
            toolsets,
            PathCheck(name, upstream, files, self._gateway.questions.roots, self._host_folder),
            policy,
            KnownTools(name, release, pins, services.revocations, services.found_forms),
            Admission(name, settings, self._gateway.throttles, breaker),
            IdempotencyCheck(
                name,
                settings.rivals_of(name),
                settings.idempotency,
                services.store,
                services.proofs,
                services.payloads,
                services.ledger.writer_id,
            ),
            approvals,
            credentials,
            partial(self._gateway.probe_plan, name, release),
            self._gateway.recorder,
            Sender(name, client, pins, breaker, upstream.retries),
            Screening(
                name,
                pins,
                ownership,
                toolsets,
                self._gateway.questions,
                history,
                services.revocations,
                settings.detectors,
            ),
        )

    def _client(self, uses: ExitStack, release: Release, name: str, url: str) -> Pool | Agent:
        services, upstream = self._services, release.settings.upstreams[name]
        context = UpstreamContext(
            name,
            upstream,
            release.settings.limits,
            services.references,
            services.http,
            services.workspace.root,
            self._host_folder,
            has_lost_state=bool(self._host and self._host.has_lost_state),
        )
        if upstream.protocol == "a2a":
            relays = Relays(services.store, services.keyring)
            credential = upstream.model_dump_json(include={"survey_credential"})
            agent = partial(Agent, context, services.ownership, relays, url)
            return self.shared.use(
                uses, ("agent", name, url, context.fingerprint, credential), agent
            )

        async def inspect(survey: Survey) -> None:
            """Check a list that the pool has fetched by itself, on news of a change."""
            for gate in (gates.by_name.get(name) for gates in self._serving()):
                if gate and gate.sender.upstream is pool:
                    await gate.pins.inspect(survey)

        async def report(package: Descriptor) -> None:
            await inspect(Survey("", (package,)))

        launch = Launch.of(upstream, services.references, release.registry[name])
        check = PackageCheck(launch, services.revocations, report)
        context = replace(context, check_package=check.for_host)
        hashes = tuple(form.descriptor.digest for form in launch.approved)
        key = "pool", name, context.fingerprint, hashes
        pool: Pool = self.shared.use(uses, key, partial(Pool, context, inspect))
        return pool


def _approver_issuers(settings: Settings) -> dict[str, str]:
    """Map each issuer of workloads to the issuer of their approvers.

    A workload's escalation is granted by the people who sign in to the console.
    """
    if settings.auth is None or settings.console is None:
        return {}
    platforms = (each.issuer for each in settings.auth.issuers if each.workloads)
    return dict.fromkeys((CLIENT_ISSUER, *platforms), settings.console.issuer)


def _policy_key(release: Release) -> Hashable:
    return "policy", release.policies.digest, release.settings.policy
