"""The gates of one release."""

import asyncio
import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

from pratique.core.caller import Caller
from pratique.core.exchange import Viewer, new_operation_id
from pratique.core.refusals import Refusal
from pratique.evidence.ledger import Ledger
from pratique.gate.gate import Gate
from pratique.gate.record import MAX_TEXT
from pratique.workspace.release import Release

log = logging.getLogger(__name__)


class Current(Protocol):
    def __call__(self, caller: Caller | None = None) -> "Gates":
        """The gates that serve this caller now. With no caller, the stable release's."""


@dataclass(frozen=True, eq=False)
class Gates:
    release: Release
    by_name: Mapping[str, Gate]
    ledger: Ledger
    succeeded: asyncio.Future[Collection[str]] = field(
        default_factory=lambda: asyncio.get_running_loop().create_future()
    )
    """Done once another release serves: the upstreams whose lists may differ there."""

    @cached_property
    def servers(self) -> dict[str, Gate]:
        return self._speaking("mcp")

    @cached_property
    def agents(self) -> dict[str, Gate]:
        return self._speaking("a2a")

    def _speaking(self, protocol: str) -> dict[str, Gate]:
        return {name: gate for name, gate in self.by_name.items() if gate.parts.upstream.protocol == protocol}

    def end(self, following: "Gates", changed: Collection[str]) -> None:
        """Streams move to the next release. Other operations end on this one."""
        self.succeeded.set_result(changed)
        for name, gate in self.by_name.items():
            peers = following.agents if name in self.agents else following.servers
            gate.successor = peers.get(name)
            gate.shift.end()

    async def drained(self) -> None:
        for gate in self.by_name.values():
            await gate.shift.drained()

    async def turn_away(self, protocol: str, method: str, viewer: Viewer, name: str | None, why: Refusal) -> Refusal:
        """Record a request that is refused before any gate, because it is no operation on any upstream."""
        operation_id = new_operation_id()
        fields = {
            "caller": viewer.caller.summary(),
            "protocol": protocol,
            "method": method[:MAX_TEXT],
            "upstream": name,
            "release": self.release.digest,
            "revision": viewer.revision,
            "outcome": "refused",
            "refusal": why.type.slug,
            "reason": why.message[:MAX_TEXT],
        }
        try:
            await self.ledger.append("refusal", operation_id, fields, sync=False)
        except Refusal:
            log.warning("the refusal of operation %s could not be recorded", operation_id)
        return replace(why, operation_id=operation_id)
