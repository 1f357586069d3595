"""What the steps of one upstream's gate work with."""

from collections.abc import Collection
from dataclasses import dataclass

from pratique.core.exchange import Back, Credential, Viewer
from pratique.credentials.credentials import Credentials
from pratique.evidence.ledger import Ledger
from pratique.policy.engine import Engine
from pratique.registry.findings import Findings
from pratique.registry.ownership import Ownership
from pratique.registry.revocations import Revocations
from pratique.workspace.release import Release
from pratique.workspace.settings import Upstream


@dataclass(frozen=True)
class Parts:
    name: str
    upstream: Upstream
    release: Release
    back: Back
    policy: Engine
    credentials: Credentials
    ledger: Ledger
    findings: Findings
    revocations: Revocations
    ownership: Ownership


class Visit:
    """One viewer's approach to the upstream. It remembers the secrets that it handed out, so that they are masked."""

    def __init__(self, parts: Parts, viewer: Viewer, revisions: Collection[str]) -> None:
        self._parts = parts
        self.viewer = viewer
        self.revisions = revisions
        self.secrets: set[str] = set()

    async def credential(self) -> Credential:
        parts = self._parts
        credential = await parts.credentials.issue(parts.name, parts.upstream, self.viewer.caller)
        self.secrets.update(credential.secrets)
        return credential

    def credential_failed(self) -> None:
        self._parts.credentials.forget(self._parts.name, self._parts.upstream, self.viewer.caller)
