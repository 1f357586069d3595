"""A tool set's route, on which several upstreams' tools and prompts have prefixed names.

`/mcp` is the route of the set that has everything.
"""

from collections import Counter

from pratique.core.caller import Caller
from pratique.core.descriptors import Key, Kind
from pratique.core.exchange import ClientContext, Host, Operation, Result
from pratique.core.jsonrpc import member, without
from pratique.core.refusals import Refusal
from pratique.core.strictjson import Object
from pratique.mcp import apps, methods
from pratique.mcp.bridge import Bridge
from pratique.mcp.catalog import Catalog, shown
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
from pratique.mcp.revisions import SESSION, by_preference
from pratique.mcp.search import tools as own
from pratique.mcp.search.finder import Finder
from pratique.normalize.messages import completed
from pratique.workspace.toolsets import (
    CALL_TOOLS,
    OWN_TOOLS,
    SEARCH_TOOL,
    ToolsetSettings,
    matches,
)


class Combined(Endpoint):
    def __init__(self, catalog: Catalog, caller: Caller, toolset: str | None) -> None:
        super().__init__(catalog.gateway, caller, toolset=toolset)
        self._catalog = catalog
        self._used: set[str] = set()

    def in_use(self) -> list[str]:
        return [name for name in self.upstreams() if name in self._used or not self.has_search]

    def declarable(self, capabilities: Object) -> Object:
        """A host's own tasks are left out, because they would be within reach of every upstream."""
        return apps.without_extension(without(capabilities, "tasks"))

    async def introduce(self, client: ClientContext) -> Introduction:
        """Answer from the pins, so that no upstream has to start first."""
        release = self.release
        toolset, behind = release.toolset(self.toolset), release.behind(self.toolset)
        capabilities, instructions = _capabilities(toolset), []
        for name in behind:
            approved = await self.gateway.approved(name, self.caller)
            if not approved:
                advice = f"A maintainer can run: pratique review {name}"
                instructions.append(f"# {name}\n\nIt has no tools until it is approved. {advice}")
            pinned = [key.name for key in approved if key.kind is Kind.REVISION]
            if not (preferred := by_preference(client.revision, pinned)):
                continue
            accepted = release.settings.upstreams[name].accept_lossy
            bridge = Bridge(client.revision, preferred[0], accepted)
            its = apps.without_extension(capabilities_of(approved, bridge))
            if "tasks" in its:
                capabilities["tasks"] = without(member(its, "tasks"), "list")
            if extensions := member(its, "extensions"):
                capabilities["extensions"] = {**extensions, **member(capabilities, "extensions")}
            # Dozens of servers' instructions would fill the context that a search is to spare.
            if not toolset.search and (text := instructions_of(approved)):
                instructions.append(f"# {name}\n\n{text}")
        if toolset.search:
            instructions.insert(0, own.instructions(behind))
        return Introduction(capabilities, PROXY, "\n\n".join(instructions) or None)

    async def listed(self, client: ClientContext, listing: Listing) -> Listed:
        """Join the upstreams' lists. MCP Apps, and a name that two of them claim, are left out."""
        release = self.release
        toolset = release.toolset(self.toolset)
        is_searched = toolset.search and listing.kind is Kind.TOOL
        self._used.update(self._catalog.asked_for(release, self.toolset, listing.kind))
        found = [
            (shown(release, self.toolset, name, key), entry)
            for name, offer in await self._catalog.offers(release, client, listing, fresh=True)
            for key, entry in entries_of(
                offer, listing.kind, bridge_for(release, name, client, offer)
            ).items()
            if toolset.has(name, key)
            and (not is_searched or matches(toolset.favourites, name, key.name))
        ]
        names, counts = self._catalog.names(release, self.toolset), Counter(key for key, _ in found)
        left_out = names.app_only | names.collisions.keys()
        if is_searched:
            left_out |= {Key(Kind.TOOL, name) for name in OWN_TOOLS}
        offered = [
            {**completed(apps.without_page(entry), key), listing.key: key.name}
            for key, entry in found
            if counts[key] == 1 and key not in left_out and not methods.is_page(key.name)
        ]
        return Listed([*own.LISTED, *offered] if is_searched else offered, PROXY)

    async def run(self, operation: Operation, host: Host, upstream: str = "") -> RoutedAnswer:
        if not upstream:
            try:
                if operation.method is methods.CALL.method and self.has_search:
                    if operation.name == SEARCH_TOOL:
                        return await self._search(operation)
                    if operation.name in CALL_TOOLS:
                        operation = own.inner_call(operation)
                upstream, operation = await self._catalog.route(operation)
            except Refusal as refusal:
                method, client = operation.method.name, operation.client
                raise await self.turn_away(method, client, refusal) from None
        self._used.add(upstream)
        routed = await super().run(operation, host, upstream)
        self._catalog.note_links(upstream, operation.caller, routed.answer.body)
        return routed

    async def _search(self, operation: Operation) -> RoutedAnswer:
        release, client = self.release, operation.client
        query, limit = own.search_arguments(operation)
        finder = Finder(self.gateway, release, client, self._catalog.names(release, self.toolset))
        body = own.search_result(await finder.find(query, limit))
        # The result has the form that every revision with sessions shares.
        bridge = Bridge(client.revision, SESSION[0], ())
        return RoutedAnswer(Result(body, own.NO_OFFER), bridge, PROXY)


def _capabilities(toolset: ToolsetSettings) -> Object:
    capabilities: Object = {"tools": {"listChanged": True}}
    if toolset.prompts:
        capabilities["prompts"] = {"listChanged": True}
    if toolset.resources:
        capabilities["resources"] = {"listChanged": True, "subscribe": True}
    if toolset.prompts or toolset.resources:
        capabilities["completions"] = {}
    return {**capabilities, "logging": {}}
