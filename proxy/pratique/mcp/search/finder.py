"""Answers one search: it ranks a set's tools, and keeps the best that the caller may see."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from pratique.core.descriptors import Key, Kind
from pratique.core.exchange import ClientContext
from pratique.core.jsonrpc import only
from pratique.core.strictjson import Object
from pratique.gate.gateway import Gateway
from pratique.mcp import methods
from pratique.mcp.bridge import Bridge
from pratique.mcp.catalog import Names
from pratique.mcp.search.index import IndexedTool
from pratique.normalize.messages import completed
from pratique.workspace.release import Release
from pratique.workspace.toolsets import SEARCH_TOOL

_LIST = methods.LISTINGS[Kind.TOOL].method
"""Policy sees a search as a list, so that one `hide` rule covers both."""


@dataclass(frozen=True)
class Finder:
    gateway: Gateway
    release: Release
    client: ClientContext
    names: Names

    async def find(self, query: str, limit: int) -> list[Object]:
        """The index only ranks. The gate says for every search what may be shown, and its text."""
        self.gateway.throttles.charge_list(self.client.caller, f"/{SEARCH_TOOL}")
        ranked = (await asyncio.shield(self.names.index)).ranked(query)
        hits: list[Object] = []
        size = limit
        while len(hits) < limit and (candidates := list(islice(ranked, size))):
            hits += await self._visible(candidates)
            size *= 4
        return hits[:limit]

    async def _visible(self, candidates: Sequence[IndexedTool]) -> list[Object]:
        keys: dict[str, list[Key]] = defaultdict(list)
        for each in candidates:
            keys[each.upstream].append(each.descriptor.key)
        asking = (self.gateway.recall(name, _LIST, self.client, its) for name, its in keys.items())
        offers = dict(zip(keys, await asyncio.gather(*asking), strict=True))
        hits = []
        for each in candidates:
            offer, key = offers[each.upstream], each.descriptor.key
            accepted = self.release.settings.upstreams[each.upstream].accept_lossy
            bridge = Bridge(self.client.revision, offer.survey.revision, accepted)
            if key in offer.served and (tool := bridge.tool(offer.served[key].body)):
                effect = self.release.registry[each.upstream][key].effect
                shown = only(
                    completed(tool, key), "title", "description", "inputSchema", "outputSchema"
                )
                hits.append({"name": each.name, "call_with": f"call_{effect}_tool", **shown})
        return hits
