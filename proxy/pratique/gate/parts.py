"""What the steps of one upstream's gate work with."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias, TypeVar

from pratique.core.exchange import Back, Credential, Target, Viewer
from pratique.core.masking import ends_within, scrub
from pratique.core.strictjson import Object
from pratique.credentials.credentials import Credentials
from pratique.credentials.held import HeldSecrets
from pratique.effects.approvals import Approvals
from pratique.effects.claims import Claims
from pratique.effects.history import History
from pratique.evidence.ledger import Ledger
from pratique.gate.health import Health
from pratique.gate.limits import Throttles
from pratique.gate.webhook import Announcer
from pratique.policy.engine import Engine
from pratique.registry.findings import Findings
from pratique.registry.ownership import Ownership
from pratique.registry.revocations import Revocations
from pratique.store.payloads import Payloads
from pratique.telemetry import Telemetry
from pratique.workspace.release import Release
from pratique.workspace.settings import Upstream

T = TypeVar("T")
OnEnd: TypeAlias = Callable[[Object, bytes | None], None]
"""Is told each operation's last record, and what policy was asked."""


@dataclass(frozen=True)
class Stores:
    ledger: Ledger
    payloads: Payloads
    findings: Findings
    revocations: Revocations
    ownership: Ownership
    approvals: Approvals
    claims: Claims
    history: History


@dataclass(frozen=True)
class Parts:
    name: str
    release: Release
    back: Back
    health: Health
    policy: Engine
    credentials: Credentials
    secrets: HeldSecrets
    throttles: Throttles
    webhook: Announcer
    stores: Stores
    telemetry: Telemetry
    on_end: OnEnd

    @cached_property
    def upstream(self) -> Upstream:
        return self.release.settings.upstreams[self.name]


class Visit:
    """One viewer's approach to the upstream."""

    def __init__(self, parts: Parts, viewer: Viewer, revisions: Collection[str]) -> None:
        self._parts = parts
        self.viewer = viewer
        self.revisions = revisions
        self._last_target: Target | None = None
        self._secrets = {viewer.caller.token} if viewer.caller.token else set()

    async def credential(self, target: Target | None = None) -> Credential:
        """With a `target`, it is for that call. Without, it is for surveys and connections."""
        parts, self._last_target = self._parts, target
        credential = await parts.credentials.issue(parts.name, parts.upstream, self.viewer.caller, target)
        self._secrets.update(credential.secrets)
        return credential

    def credential_failed(self) -> None:
        self._parts.credentials.forget(self._parts.name, self._parts.upstream, self.viewer.caller, self._last_target)

    def may_begin_secret(self, text: str) -> bool:
        return any(ends_within(text, secret) for secret in self._secrets)

    def scrub(self, value: T, encoded: bytes = b"") -> T:
        """Take out this visit's secrets, and any other that the proxy holds or has issued."""
        return scrub(value, self._secrets, self._parts.secrets.found_in, encoded)
