"""`/mcp`: every upstream on one endpoint. One that is dead or slow hides only itself."""

import asyncio
import copy
from collections import Counter
from collections.abc import Callable
from weakref import WeakKeyDictionary

from msgspec import structs

from pratique.core.cache import Cache
from pratique.core.descriptors import Key, Kind
from pratique.core.exchange import Host, Offer, Operation, Viewer
from pratique.core.jsonrpc import member, without
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.core.tasks import Background
from pratique.gate.gate import Gate
from pratique.gate.gates import Gates
from pratique.mcp import methods
from pratique.mcp.bridge import Bridge
from pratique.mcp.front.endpoint import Delivery, Endpoint, Listed, entries_of
from pratique.mcp.front.introduction import PROXY, Introduction, capabilities_of, instructions_of
from pratique.mcp.methods import Listing
from pratique.mcp.names import Names, shown
from pratique.mcp.revisions import by_preference

BRIEF_WAIT = 0.25
"""Seconds for an upstream that is known to be late."""
MAX_LATE = 256
"""Surveys of one upstream that are left running after their list was answered."""

_ALWAYS: Object = {
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
    "completions": {},
    "logging": {},
}


class Combined(Endpoint):
    def __init__(self, current: Callable[[], Gates]) -> None:
        super().__init__(current)
        self._names: WeakKeyDictionary[Gates, Names] = WeakKeyDictionary()
        self._late: Counter[str] = Counter()
        self._surveys = Background()
        self._linked: Cache[tuple[str, str], str] = Cache(50_000)
        """The upstream whose result gave a caller a URI."""

    def seen_by(self, current: Callable[[], Gates]) -> "Combined":
        """The same endpoint, on one caller's gates."""
        view = copy.copy(self)
        view._current = current
        return view

    def members(self) -> dict[str, Gate]:
        return dict(self.gates.servers)

    def declarable(self, capabilities: Object) -> Object:
        """A host's own tasks would be within reach of every upstream."""
        return without(capabilities, "tasks")

    async def close(self) -> None:
        await self._surveys.close()

    async def introduce(self, viewer: Viewer) -> Introduction:
        """From the pins, so that no upstream has to start first."""
        capabilities = dict(_ALWAYS)
        instructions = []
        for name, gate in self.members().items():
            approved = await gate.approved()
            pinned = by_preference(viewer.revision, [key.name for key in approved if key.kind is Kind.REVISION])
            if not pinned:
                continue
            its = capabilities_of(approved, Bridge(viewer.revision, pinned[0], gate.parts.upstream.accept_lossy))
            if "tasks" in its:
                capabilities["tasks"] = without(member(its, "tasks"), "list")
            if extensions := member(its, "extensions"):
                capabilities["extensions"] = {**extensions, **member(capabilities, "extensions")}
            if text := instructions_of(approved):
                instructions.append(f"# {name}\n\n{text}")
        return Introduction(capabilities, PROXY, "\n\n".join(instructions) or None)

    async def listed(self, viewer: Viewer, listing: Listing) -> Listed:
        release, names = self.gates.release, self._table()
        found = [
            (shown(release, gate.parts.name, descriptor.key), entry)
            for gate, offer in await self._offers(viewer, listing, fresh=True)
            for descriptor, entry in entries_of(gate, viewer, offer, listing.kind)
        ]
        claims = Counter(key for key, _ in found)
        unique = [(key, entry) for key, entry in found if claims[key] == 1 and len(names.claims.get(key, ())) < 2]
        return Listed([{**entry, listing.key: key.name} for key, entry in unique], PROXY)

    async def run(self, operation: Operation, host: Host) -> Delivery:
        try:
            name, routed = await self._route(operation)
        except Refusal as refusal:
            raise await self.turn_away(operation.method.name, operation.viewer, refusal) from None
        delivery = await self.run_at(name, routed, host)
        content = delivery.answer.body.get("content")
        for block in content if isinstance(content, list) else ():
            uri = member(block).get("uri") or member(block, "resource").get("uri")
            if isinstance(uri, str) and len(uri) <= methods.MAX_NAME:
                self._linked.put((operation.caller.key, uri), name)
        return delivery

    def _table(self) -> Names:
        gates = self.gates
        if gates not in self._names:
            self._names[gates] = Names.of(gates.release)
        return self._names[gates]

    async def _route(self, operation: Operation) -> tuple[str, Operation]:
        if operation.pin is not None:
            return self._route_pinned(operation, operation.pin)
        if operation.method.target == "resource":
            owners = await self._resource_owners(operation.viewer, operation.name)
        elif operation.held:
            held = operation.held[0]
            owners = {name for name, gate in self.members().items() if await gate.owns(operation.viewer, held)}
        else:
            raise Refusal(RefusalType.UNSUPPORTED, f"{operation.method.name} needs an upstream's own endpoint.")
        if len(owners) > 1:
            advice = "Use one upstream's own endpoint, /mcp/NAME."
            raise Refusal(RefusalType.NOT_FOUND, f"Several upstreams have such a {operation.method.target}. {advice}")
        if not owners:
            raise Refusal(RefusalType.NOT_FOUND, f"There is no such {operation.method.target}.")
        return owners.pop(), operation

    def _route_pinned(self, operation: Operation, key: Key) -> tuple[str, Operation]:
        resolved = self._table().resolve(key)
        if resolved is None:
            message = (
                f"No single upstream has an approved {key.kind} of this name. A maintainer can run: pratique check"
            )
            raise Refusal(RefusalType.UNAPPROVED, message)
        upstream, name = resolved
        params = operation.params
        if operation.method.invokes:
            params = {**params, "name": name}
        elif key.kind is Kind.PROMPT:
            params = {**params, "ref": {**params["ref"], "name": name}}
        return upstream, structs.replace(operation, name=name, params=params, pin=Key(key.kind, name))

    async def _resource_owners(self, viewer: Viewer, uri: str) -> set[str]:
        """Every claim counts, so that one upstream can't take another's reads by listing its URIs."""
        registry, claims = self.gates.release.registry, self._table().claims
        capable = {name for name, pins in registry.items() if Key(Kind.CAPABILITY, "resources") in pins}
        if len(capable) < 2:
            return capable
        if methods.is_page(uri):
            return {name for name, _ in claims.get(Key(Kind.PAGE, uri), ())}
        templates = [found for key, found in claims.items() if key.kind is Kind.TEMPLATE and _fits(uri, key.name)]
        offers = await self._offers(viewer, methods.LISTINGS[Kind.RESOURCE], fresh=False)
        owners = {name for found in templates for name, _ in found}
        owners |= {gate.parts.name for gate, offer in offers if Key(Kind.RESOURCE, uri) in offer.served}
        linked = self._linked.get((viewer.caller.key, uri))
        return owners or ({linked} if linked else set())

    async def _offers(self, viewer: Viewer, listing: Listing, *, fresh: bool) -> list[tuple[Gate, Offer]]:
        gates = [gate for gate in self.members().values() if _may_list(gate, listing)]
        offers = await asyncio.gather(*(self._offer(gate, viewer, listing, fresh) for gate in gates))
        return [(gate, offer) for gate, offer in zip(gates, offers, strict=True) if isinstance(offer, Offer)]

    async def _offer(self, gate: Gate, viewer: Viewer, listing: Listing, fresh: bool) -> Offer | Refusal | None:
        name, recheck = gate.parts.name, gate.parts.upstream.recheck
        is_late = self._late[name] > 0
        wait = BRIEF_WAIT if is_late else gate.parts.release.settings.limits.list_wait
        max_age = 0 if fresh and not is_late else recheck
        survey = self._surveys.start(gate.offer(listing.method, viewer, listing.kind, max_age))
        await asyncio.wait([survey], timeout=wait)
        if survey.done():
            return survey.result()
        if self._late[name] >= MAX_LATE:
            survey.cancel()
        self._late[name] += 1
        survey.add_done_callback(lambda _: self._arrived(name, listing.kind, survey))
        return None

    def _arrived(self, name: str, kind: Kind, survey: asyncio.Task[Offer | Refusal]) -> None:
        """It stays late for a while, so that the list which this announcement causes is served from the survey."""
        gate = self.gates.servers.get(name)
        if gate and not survey.cancelled() and isinstance(survey.result(), Offer):
            gate.announce(kind)
            asyncio.get_running_loop().call_later(2, self._late.subtract, [name])
        else:
            self._late.subtract([name])


def _may_list(gate: Gate, listing: Listing) -> bool:
    """An upstream is not started for a list in which nothing of its own could be served."""
    pins = gate.parts.release.registry[gate.parts.name]
    capability = Key(Kind.CAPABILITY, listing.method.capability or "")
    return capability in pins or any(key.kind is listing.kind for key in pins)


def _fits(uri: str, template: str) -> bool:
    """Whether the template's fixed parts are in the URI, in order."""
    start, *rest = (part.rpartition("}")[2] for part in template.split("{"))
    if not uri.startswith(start):
        return False
    place = len(start)
    for fixed in rest:
        found = uri.find(fixed, place)
        if found < 0:
            return False
        place = found + len(fixed)
    return uri.endswith(rest[-1]) if rest else uri == start
