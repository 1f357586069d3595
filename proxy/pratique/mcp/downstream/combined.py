"""`/mcp`: every upstream on one route, with their tools and prompts under prefixed names."""

from collections import Counter

from pratique.core.caller import Caller
from pratique.core.descriptors import Kind
from pratique.core.exchange import ClientContext, Host, Operation
from pratique.core.jsonrpc import member, without
from pratique.core.refusals import Refusal
from pratique.core.strictjson import Object
from pratique.mcp import apps, methods
from pratique.mcp.bridge import Bridge
from pratique.mcp.catalog import Catalog, servers, shown
from pratique.mcp.downstream.endpoint import (
    PROXY,
    Endpoint,
    Introduction,
    Listed,
    RoutedAnswer,
    bridge_for,
    capabilities_of,
    entries_of,
    instructions_of,
)
from pratique.mcp.methods import Listing
from pratique.mcp.revisions import by_preference
from pratique.normalize.messages import completed

_ALWAYS: Object = {
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
    "completions": {},
    "logging": {},
}


class Combined(Endpoint):
    def __init__(self, catalog: Catalog, caller: Caller) -> None:
        super().__init__(catalog.gateway, caller)
        self._catalog = catalog

    def declarable(self, capabilities: Object) -> Object:
        """A host's own tasks are left out, because they would be within reach of every upstream."""
        return apps.without_extension(without(capabilities, "tasks"))

    async def introduce(self, client: ClientContext) -> Introduction:
        """Answer from the pins, so that no upstream has to start first."""
        capabilities, instructions = dict(_ALWAYS), []
        for name, upstream in servers(self.release).items():
            approved = await self.gateway.approved(name, self.caller)
            if not approved:
                advice = f"A maintainer can run: pratique review {name}"
                instructions.append(f"# {name}\n\nIt has no tools until it is approved. {advice}")
            pinned = [key.name for key in approved if key.kind is Kind.REVISION]
            if not (preferred := by_preference(client.revision, pinned)):
                continue
            bridge = Bridge(client.revision, preferred[0], upstream.accept_lossy)
            its = apps.without_extension(capabilities_of(approved, bridge))
            if "tasks" in its:
                capabilities["tasks"] = without(member(its, "tasks"), "list")
            if extensions := member(its, "extensions"):
                capabilities["extensions"] = {**extensions, **member(capabilities, "extensions")}
            if text := instructions_of(approved):
                instructions.append(f"# {name}\n\n{text}")
        return Introduction(capabilities, PROXY, "\n\n".join(instructions) or None)

    async def listed(self, client: ClientContext, listing: Listing) -> Listed:
        """Join the upstreams' lists. MCP Apps, and a name that two of them claim, are left out."""
        release, found = self.release, []
        for name, offer in await self._catalog.offers(release, client, listing, fresh=True):
            entries = entries_of(offer, listing.kind, bridge_for(release, name, client, offer))
            found += [(shown(release, name, key), entry) for key, entry in entries.items()]
        names, counts = self._catalog.names(release), Counter(key for key, _ in found)
        left_out = names.app_only | names.collisions.keys()
        offered = [
            {**completed(apps.without_page(entry), key), listing.key: key.name}
            for key, entry in found
            if counts[key] == 1 and key not in left_out and not methods.is_page(key.name)
        ]
        return Listed(offered, PROXY)

    async def run(self, operation: Operation, host: Host, upstream: str = "") -> RoutedAnswer:
        if not upstream:
            try:
                upstream, operation = await self._catalog.route(operation)
            except Refusal as refusal:
                method, client = operation.method.name, operation.client
                raise await self.turn_away(method, client, refusal) from None
        routed = await super().run(operation, host, upstream)
        self._catalog.note_links(upstream, operation.caller, routed.answer.body)
        return routed
