"""What a host is pointed at: one upstream, or all of them. An endpoint outlasts releases."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from msgspec import Struct

from pratique.core.descriptors import Descriptor, Kind
from pratique.core.exchange import Host, Offer, Operation, Result, UpstreamError, Viewer
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.gate.gate import Gate
from pratique.gate.gates import Gates
from pratique.mcp import methods, revisions
from pratique.mcp.bridge import Bridge
from pratique.mcp.front.errors import REFUSAL
from pratique.mcp.front.introduction import PROXY, Introduction, capabilities_of, instructions_of, server_of
from pratique.mcp.methods import Listing

WITHHELD = (RefusalType.UNAPPROVED, RefusalType.QUARANTINED, RefusalType.REVOKED)
"""These leave a host connected with empty lists, so that an approval reaches it as a change."""


class Delivery(Struct, frozen=True):
    answer: Result | UpstreamError
    bridge: Bridge
    server: Object


class Listed(Struct, frozen=True):
    entries: list[Object]
    server: Object
    ttl_ms: int = 0
    meta: Object | None = None


class Endpoint(ABC):
    """Its methods raise refusals, which have been recorded."""

    name: str | None = None

    def __init__(self, current: Callable[[], Gates]) -> None:
        self._current = current

    @property
    def gates(self) -> Gates:
        return self._current()

    @property
    def host_revisions(self) -> Sequence[str]:
        allowed = self.gates.release.settings.host_revisions
        return [revision for revision in revisions.ALL if revision in allowed] if allowed else revisions.ALL

    @abstractmethod
    def members(self) -> dict[str, Gate]: ...

    @abstractmethod
    async def introduce(self, viewer: Viewer) -> Introduction: ...

    @abstractmethod
    async def listed(self, viewer: Viewer, listing: Listing) -> Listed: ...

    @abstractmethod
    async def run(self, operation: Operation, host: Host) -> Delivery: ...

    def declarable(self, capabilities: Object) -> Object:
        """The host's capabilities that can be honoured here."""
        return capabilities

    def leave(self, session: str) -> None:
        for gate in self.members().values():
            gate.parts.back.leave(session)

    async def turn_away(self, method: str, viewer: Viewer, why: Refusal) -> Refusal:
        return await self.gates.turn_away("mcp", method, viewer, self.name, why)

    async def run_at(self, name: str, operation: Operation, host: Host) -> Delivery:
        gate = self._gate(name)
        outcome = await gate.run(operation, host)
        if isinstance(outcome, Refusal):
            raise outcome
        bridge = bridge_for(gate, operation.viewer, outcome.offer)
        return Delivery(outcome, bridge, server_of(outcome.offer, name) if self.name else PROXY)

    def _gate(self, name: str) -> Gate:
        gate = self.gates.servers.get(name)
        if gate is None:
            raise Refusal(RefusalType.NOT_FOUND, f"{name} has been removed from the configuration.")
        return gate


class Single(Endpoint):
    name: str

    def __init__(self, current: Callable[[], Gates], name: str) -> None:
        super().__init__(current)
        self.name = name

    def members(self) -> dict[str, Gate]:
        gate = self.gates.servers.get(self.name)
        return {self.name: gate} if gate else {}

    async def introduce(self, viewer: Viewer) -> Introduction:
        gate = self._gate(self.name)
        offer = await gate.offer(methods.INTRODUCE, viewer, None)
        if isinstance(offer, Refusal):
            if offer.type not in WITHHELD:
                raise offer
            return Introduction({"tools": {"listChanged": True}}, PROXY, meta={REFUSAL: offer.to_json()})
        capabilities = capabilities_of(offer.served, bridge_for(gate, viewer, offer))
        return Introduction(capabilities, server_of(offer, self.name), instructions_of(offer.served), _ttl(offer))

    async def listed(self, viewer: Viewer, listing: Listing) -> Listed:
        gate = self._gate(self.name)
        offer = await gate.offer(listing.method, viewer, listing.kind)
        if isinstance(offer, Refusal):
            if offer.type not in WITHHELD:
                raise offer
            return Listed([], PROXY, meta={REFUSAL: offer.to_json()})
        if offer.survey.absent:
            raise Refusal(RefusalType.UNSUPPORTED, f"{self.name} does not have {listing.method.name}.")
        entries = [entry for _, entry in entries_of(gate, viewer, offer, listing.kind)]
        return Listed(entries, server_of(offer, self.name), _ttl(offer))

    async def run(self, operation: Operation, host: Host) -> Delivery:
        return await self.run_at(self.name, operation, host)


def bridge_for(gate: Gate, viewer: Viewer, offer: Offer) -> Bridge:
    return Bridge(viewer.revision, offer.survey.revision, gate.parts.upstream.accept_lossy)


def entries_of(gate: Gate, viewer: Viewer, offer: Offer, kind: Kind) -> list[tuple[Descriptor, Object]]:
    bridge = bridge_for(gate, viewer, offer)
    listed = [descriptor for descriptor in offer.served.values() if descriptor.kind is kind]
    shaped = [(one, bridge.tool(one.body) if kind is Kind.TOOL else one.body) for one in listed]
    return [(descriptor, entry) for descriptor, entry in shaped if entry is not None]


def _ttl(offer: Offer) -> int:
    """What has something withheld may change with the next approval."""
    return offer.survey.ttl_ms if len(offer.served) == len(offer.survey.descriptors) else 0
