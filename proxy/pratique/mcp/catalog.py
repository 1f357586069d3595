"""Which upstream a request to a tool set is for. `/mcp` is the set of everything.

A name is looked up in a table, and never split.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from msgspec import structs

from pratique.core.cache import Cache
from pratique.core.caller import Caller
from pratique.core.descriptors import RESOURCES, Descriptor, Key, Kind, Pin
from pratique.core.digests import bytes_digest
from pratique.core.exchange import ClientContext, Offer, Operation
from pratique.core.jsonrpc import member
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.core.tasks import TaskSet
from pratique.gate.gateway import Gateway
from pratique.gate.toolsets import not_in_set
from pratique.mcp import apps, methods
from pratique.mcp.methods import Listing
from pratique.mcp.search.index import IndexedTool, ToolIndex
from pratique.workspace.release import Release
from pratique.workspace.settings import UpstreamSettings
from pratique.workspace.toolsets import matches

PREFIXED = (Kind.TOOL, Kind.PROMPT)
BRIEF_WAIT = 0.25
"""The seconds for which a list waits for an upstream that is known to be late."""
MAX_LATE = 256
"""The most fetches from one upstream that are left running after their list was answered."""
MAX_REMEMBERED = 20_000
"""The most URIs of one upstream that are remembered for when it does not answer."""


@dataclass(frozen=True)
class Names:
    claims: Mapping[Key, list[tuple[str, str]]]
    """For each name that a host sees, the upstreams that have it and their own names for it."""
    app_only: frozenset[Key]
    """The tools that only an MCP App's page may call."""
    listing_tools: frozenset[str]
    """The upstreams that are asked for their tools when a host lists them."""
    tools: Sequence[IndexedTool]
    """The newest approved form of each tool whose name is its own."""

    @classmethod
    def of(cls, release: Release, toolset: str | None) -> "Names":
        claims: dict[Key, list[tuple[str, str]]] = {}
        app_only = set()
        its = release.toolset(toolset)
        listing_tools = set() if its.search else set(release.behind(toolset))
        for upstream in release.behind(toolset):
            for key, pin in release.registry[upstream].items():
                if not its.has(upstream, key):
                    continue
                if key.kind is Kind.TOOL and matches(its.favourites, upstream, key.name):
                    listing_tools.add(upstream)
                name = shown(release, toolset, upstream, key)
                if any(apps.is_app_only(form.descriptor.body) for form in pin.forms.values()):
                    app_only.add(name)
                else:
                    claims.setdefault(name, []).append((upstream, key.name))
        tools = [
            IndexedTool(key.name, upstream, _newest(release.registry[upstream][Key(key.kind, own)]))
            for key, [(upstream, own), *others] in claims.items()
            if key.kind is Kind.TOOL and not others
        ]
        return cls(claims, frozenset(app_only - claims.keys()), frozenset(listing_tools), tools)

    @cached_property
    def index(self) -> asyncio.Future[ToolIndex]:
        """The index of the tools, which the first search has built on a thread."""
        return asyncio.get_running_loop().run_in_executor(None, ToolIndex, self.tools)

    @property
    def collisions(self) -> dict[Key, list[str]]:
        """The names that several upstreams claim. Such a name belongs to none of them."""
        several = {key: claims for key, claims in self.claims.items() if len(claims) > 1}
        return {key: [upstream for upstream, _ in claims] for key, claims in several.items()}


class Catalog:
    """Lists and routes for all callers. An upstream that is dead or slow hides only itself."""

    def __init__(self, gateway: Gateway, background: TaskSet) -> None:
        self.gateway = gateway
        self._names: Cache[str, dict[str | None, Names]] = Cache(4)
        self._late: Counter[str] = Counter()
        self._background = background
        self._linked: Cache[tuple[str, str], str] = Cache(50_000)
        """For a caller and the digest of a URI, the upstream whose result gave them that URI."""
        self._listed: dict[str, Cache[str, bool]] = defaultdict(lambda: Cache(MAX_REMEMBERED))
        """For each upstream, the digests of the URIs that it has listed to any caller."""

    def names(self, release: Release, toolset: str | None) -> Names:
        if (known := self._names.get(release.digest)) is None:
            self._names.put(release.digest, known := {})
        if toolset not in known:
            known[toolset] = Names.of(release, toolset)
        return known[toolset]

    async def route(self, operation: Operation) -> tuple[str, Operation]:
        """Return an operation's upstream, and the operation under that upstream's own name."""
        release, target = self.gateway.release(operation.caller), operation.method.target
        toolset = operation.client.toolset
        if operation.pin is not None:
            return _renamed(operation, operation.pin, self.names(release, toolset))
        if target == "resource":
            owners = await self._resource_owners(release, operation.client, operation.name)
        elif operation.held:
            caller, task = operation.caller, operation.held[0]
            behind = release.behind(toolset)
            owners = {name for name in behind if await self.gateway.owns(name, caller, task)}
        else:
            message = f"{operation.method.name} needs an upstream's own endpoint."
            raise Refusal(RefusalType.UNSUPPORTED, message)
        if len(owners) > 1:
            advice = "Use one upstream's own endpoint, /mcp/NAME."
            raise Refusal(
                RefusalType.NOT_FOUND, f"Several upstreams have such a {target}. {advice}"
            )
        if not owners:
            raise Refusal(RefusalType.NOT_FOUND, f"There is no such {target}.")
        return owners.pop(), operation

    def note_links(self, upstream: str, caller: Caller, result: Object) -> None:
        """Remember the resources that a result links to, since no list need have them."""
        content = result.get("content")
        for block in content if isinstance(content, list) else ():
            uri = member(block).get("uri") or member(block, "resource").get("uri")
            if isinstance(uri, str) and len(uri) <= methods.MAX_NAME:
                self._linked.put((caller.key, _digest(uri)), upstream)

    async def offers(
        self, release: Release, client: ClientContext, listing: Listing, *, fresh: bool
    ) -> list[tuple[str, Offer]]:
        """Return one list of each upstream that answers in time."""
        names = self.asked_for(release, client.toolset, listing.kind)
        names = [name for name in names if _may_list(release, name, listing)]
        fetching = (self._offer(release, name, client, listing, fresh) for name in names)
        offers = zip(names, await asyncio.gather(*fetching), strict=True)
        return [(name, offer) for name, offer in offers if isinstance(offer, Offer)]

    def asked_for(self, release: Release, toolset: str | None, kind: Kind) -> list[str]:
        """Return the upstreams of which a set may list something of one kind."""
        its, behind = release.toolset(toolset), release.behind(toolset)
        if kind is Kind.TOOL:
            return [name for name in behind if name in self.names(release, toolset).listing_tools]
        if kind is Kind.PROMPT:
            return behind if its.prompts else []
        return [name for name in behind if its.has_resources_of(name)]

    async def _resource_owners(self, release: Release, client: ClientContext, uri: str) -> set[str]:
        """Return every upstream that claims a URI, so that none can take another's reads.

        An upstream whose list is missing or incomplete still claims what it has listed before.
        """
        if methods.is_page(uri):
            raise Refusal(RefusalType.UNSUPPORTED, apps.ADVICE)
        claims = self.names(release, client.toolset).claims
        in_set = self.asked_for(release, client.toolset, Kind.RESOURCE)
        capable = {name for name in in_set if RESOURCES in release.registry[name]}
        if len(capable) < 2:
            return capable
        templates = [key for key in claims if key.kind is Kind.TEMPLATE and _fits(uri, key.name)]
        offers = await self.offers(release, client, methods.LISTINGS[Kind.RESOURCE], fresh=False)
        owners = {name for key in templates for name, _ in claims[key]}
        owners |= {name for name, offer in offers if Key(Kind.RESOURCE, uri) in offer.served}
        silent = capable - {name for name, offer in offers if not offer.survey.gaps}
        owners |= {name for name in silent if self._listed[name].get(_digest(uri))}
        linked = self._linked.get((client.caller.key, _digest(uri)))
        return owners or ({linked} if linked and linked in in_set else set())

    async def _offer(
        self, release: Release, name: str, client: ClientContext, listing: Listing, fresh: bool
    ) -> Offer | Refusal | None:
        is_late = self._late[name] > 0
        wait = BRIEF_WAIT if is_late else release.settings.limits.list_wait
        max_age = 0 if fresh and not is_late else release.settings.upstreams[name].recheck
        fetch = self._background.start(self._fetch(name, client, listing, max_age))
        await asyncio.wait([fetch], timeout=wait)
        if fetch.done():
            return fetch.result()
        if self._late[name] >= MAX_LATE:
            fetch.cancel()
        self._late[name] += 1

        def arrived(_: object) -> None:
            has_arrived = not fetch.cancelled() and isinstance(fetch.result(), Offer)
            if has_arrived:
                self.gateway.announce(name, client.caller, listing.kind)
            # It stays late for a while, so the lists that the announcement causes use this fetch.
            asyncio.get_running_loop().call_later(2 * has_arrived, self._late.subtract, [name])

        fetch.add_done_callback(arrived)
        return None

    async def _fetch(
        self, name: str, client: ClientContext, listing: Listing, max_age: float
    ) -> Offer | Refusal:
        offer = await self.gateway.offer(name, listing.method, client, listing.kind, max_age)
        if isinstance(offer, Offer) and listing.kind is Kind.RESOURCE:
            for key in offer.served:
                if key.kind is Kind.RESOURCE:
                    self._listed[name].put(_digest(key.name), True)
        return offer


def _digest(uri: str) -> str:
    """A URI may be thousands of characters long, and many are remembered."""
    return bytes_digest(uri.encode())


def servers(release: Release) -> dict[str, UpstreamSettings]:
    """Return the upstreams that speak MCP."""
    upstreams = release.settings.upstreams
    return {name: upstream for name, upstream in upstreams.items() if upstream.protocol == "mcp"}


def shown(release: Release, toolset: str | None, upstream: str, key: Key) -> Key:
    """Return the name under which a tool set lists a descriptor."""
    if key.kind not in PREFIXED:
        return key
    renamed = release.toolset(toolset).rename.get(f"{upstream}/{key.name}")
    if renamed and key.kind is Kind.TOOL:
        return Key(key.kind, renamed)
    prefix = release.settings.upstreams[upstream].prefix
    if prefix is None:
        prefix = upstream.replace(".", "_") + "_"  # Some hosts reject a name with a dot.
    return Key(key.kind, prefix + key.name)


def _newest(pin: Pin) -> Descriptor:
    *_, form = pin.forms.values()
    return form.descriptor


def _renamed(operation: Operation, key: Key, names: Names) -> tuple[str, Operation]:
    if key in names.app_only:
        raise Refusal(RefusalType.UNSUPPORTED, apps.ADVICE)
    claims = names.claims.get(key, [])
    if not claims and operation.client.toolset:
        raise not_in_set(operation.client.toolset, key.kind)
    if len(claims) != 1:
        cause = f"No single upstream has an approved {key.kind} of this name."
        raise Refusal(RefusalType.UNAPPROVED, f"{cause} A maintainer can run: pratique check")
    [(upstream, name)], params = claims, operation.params
    if operation.method.invokes:
        params = {**params, "name": name}
    elif key.kind is Kind.PROMPT:
        params = {**params, "ref": {**params["ref"], "name": name}}
    return upstream, structs.replace(operation, name=name, params=params, pin=Key(key.kind, name))


def _may_list(release: Release, name: str, listing: Listing) -> bool:
    """An upstream is not started for a list in which nothing of its own could be served."""
    pins, capability = release.registry[name], Key(Kind.CAPABILITY, listing.method.capability or "")
    return capability in pins or any(key.kind is listing.kind for key in pins)


def _fits(uri: str, template: str) -> bool:
    """Return whether the fixed parts of a URI template are in the URI, in their order."""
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
