"""The routes that a host can be pointed at. An endpoint outlasts releases.

Only approved descriptors go into what an endpoint tells a host.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from msgspec import Struct

from pratique import VERSION
from pratique.core.caller import Caller
from pratique.core.descriptors import INSTRUCTIONS, SERVER, Descriptor, Key, Kind
from pratique.core.exchange import ClientContext, Host, Offer, Operation, Result, UpstreamError
from pratique.core.jsonrpc import member
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.gate.gateway import Gateway
from pratique.mcp import methods, revisions
from pratique.mcp.bridge import Bridge
from pratique.mcp.downstream.errors import NOTICE, REFUSAL
from pratique.mcp.methods import Listing
from pratique.workspace.release import Release

PROXY = {"name": "pratique", "version": VERSION}

_VERSION = re.compile(r"(?:v?[0-9][0-9A-Za-z.+-]{0,31})?")


@dataclass(frozen=True)
class Introduction:
    capabilities: Object
    server: Object
    instructions: str | None = None
    ttl_ms: int = 0
    meta: Object = field(default_factory=dict)

    @property
    def fields(self) -> Object:
        """The fields that the results of `initialize` and `server/discover` have in common."""
        instructions = {"instructions": self.instructions} if self.instructions else {}
        return {
            "capabilities": self.capabilities,
            **instructions,
            **({"_meta": self.meta} if self.meta else {}),
        }


class RoutedAnswer(Struct, frozen=True):
    """An upstream's answer, with what is needed to put it into the host's revision."""

    answer: Result | UpstreamError
    bridge: Bridge
    server: Object


class Listed(Struct, frozen=True):
    entries: list[Object]
    server: Object
    ttl_ms: int = 0
    meta: Object | None = None


class Endpoint(ABC):
    """One caller's view of a route. The refusals that its methods raise have been recorded."""

    def __init__(
        self, gateway: Gateway, caller: Caller, name: str | None = None, toolset: str | None = None
    ) -> None:
        self.gateway = gateway
        self.caller = caller
        self.name = name
        """The upstream, if the route is for only one."""
        self.toolset = toolset
        """The tool set, if the route is for a named one."""

    @property
    def route(self) -> str | None:
        """The NAME in `/mcp/NAME`."""
        return self.name or self.toolset

    @property
    def release(self) -> Release:
        return self.gateway.release(self.caller)

    @property
    def host_revisions(self) -> Sequence[str]:
        allowed = self.release.settings.host_revisions
        return [each for each in revisions.ALL if each in allowed] if allowed else revisions.ALL

    @property
    def has_search(self) -> bool:
        """Whether it offers a search. Such a route starts an upstream only in order to use it."""
        return self.release.toolset(self.toolset).search

    def in_use(self) -> list[str]:
        """Return the upstreams that may have asked for the host's roots."""
        return self.upstreams()

    def upstreams(self) -> list[str]:
        """Return the names of the upstreams that are behind the route now."""
        return [name for name in self.release.behind(self.toolset) if self.name in (None, name)]

    def client(
        self,
        caller: Caller,
        revision: str,
        capabilities: Object,
        info: Object | None = None,
        session: str | None = None,
    ) -> ClientContext:
        """Return the context of a host on this route."""
        declared = self.declarable(capabilities)
        return ClientContext(caller, revision, declared, info, session, self.toolset)

    @abstractmethod
    async def introduce(self, client: ClientContext) -> Introduction: ...

    @abstractmethod
    async def listed(self, client: ClientContext, listing: Listing) -> Listed: ...

    def declarable(self, capabilities: Object) -> Object:
        """Return those of a host's capabilities that can be honoured on this route."""
        return capabilities

    async def run(self, operation: Operation, host: Host, upstream: str = "") -> RoutedAnswer:
        upstream = upstream or self.name or ""
        release = self.release
        outcome = await self.gateway.run(upstream, operation, host)
        if isinstance(outcome, Refusal):
            raise outcome
        bridge = bridge_for(release, upstream, operation.client, outcome.offer)
        server = server_of(outcome.offer, upstream) if self.name else PROXY
        return RoutedAnswer(outcome, bridge, server)

    async def turn_away(self, method: str, client: ClientContext, why: Refusal) -> Refusal:
        recorder = self.gateway.recorder
        return await recorder.turned_away("mcp", method, client, self.name, self.release, why)


class Single(Endpoint):
    """`/mcp/NAME`: one upstream, under its own names."""

    name: str

    async def introduce(self, client: ClientContext) -> Introduction:
        release = self.release
        offer = await self.gateway.offer(self.name, methods.INTRODUCE, client, None)
        if isinstance(offer, Refusal):
            why = f"pratique offers no tools of this server now. {offer.message}"
            return Introduction({"tools": {"listChanged": True}}, PROXY, why, meta=_withheld(offer))
        capabilities = capabilities_of(offer.served, bridge_for(release, self.name, client, offer))
        server = server_of(offer, self.name)
        return Introduction(capabilities, server, instructions_of(offer.served), _ttl(offer))

    async def listed(self, client: ClientContext, listing: Listing) -> Listed:
        release = self.release
        offer = await self.gateway.offer(self.name, listing.method, client, listing.kind)
        if isinstance(offer, Refusal):
            return Listed([], PROXY, meta=_withheld(offer))
        if offer.survey.absent:
            message = f"{self.name} does not have {listing.method.name}."
            raise Refusal(RefusalType.UNSUPPORTED, message)
        entries = entries_of(offer, listing.kind, bridge_for(release, self.name, client, offer))
        server = server_of(offer, self.name)
        meta = _incomplete(offer)
        if not entries and any(key.kind is listing.kind for key in offer.refused):
            message = (
                f"Every {listing.kind} of {self.name} is withheld until it is approved. "
                f"A maintainer can run: pratique review {self.name}"
            )
            meta = {NOTICE: {"type": "withheld", "message": message}}
        return Listed(list(entries.values()), server, _ttl(offer), meta)


def bridge_for(release: Release, upstream: str, client: ClientContext, offer: Offer) -> Bridge:
    accepted = release.settings.upstreams[upstream].accept_lossy
    return Bridge(client.revision, offer.survey.revision, accepted)


def capabilities_of(served: Mapping[Key, Descriptor], bridge: Bridge) -> Object:
    capabilities: Object = {}
    for key, descriptor in served.items():
        if key.kind is Kind.CAPABILITY:
            group, nested, name = key.name.partition("/")
            capabilities[group] = (
                {**member(capabilities, group), name: descriptor.body}
                if nested
                else descriptor.body
            )
    # Approval and quarantine change a list, even where its upstream never does.
    for name in capabilities.keys() & {"tools", "prompts", "resources"}:
        capabilities[name] = {**member(capabilities, name), "listChanged": True}
    return bridge.capabilities(capabilities)


def instructions_of(served: Mapping[Key, Descriptor]) -> str | None:
    return served[INSTRUCTIONS].body if INSTRUCTIONS in served else None


def server_of(offer: Offer, name: str) -> Object:
    """Return the approved `serverInfo`.

    The version is not pinned, so it passes only if it looks like a version.
    """
    version = offer.survey.version or ""
    approved = member(offer.served[SERVER].body) if SERVER in offer.served else {}
    return {
        "name": name,
        **approved,
        "version": version if _VERSION.fullmatch(version) else "unknown",
    }


def entries_of(offer: Offer, kind: Kind, bridge: Bridge) -> dict[Key, Object]:
    """Return the entries of one list in the host's revision, less those it has no form for."""
    listed = {key: each.body for key, each in offer.served.items() if key.kind is kind}
    if kind is not Kind.TOOL:
        return listed
    return {key: tool for key, body in listed.items() if (tool := bridge.tool(body)) is not None}


def _withheld(refusal: Refusal) -> Object:
    """Return the `_meta` of an empty list, or raise a refusal that no approval would end.

    A host stays connected with empty lists, so that an approval reaches it as a change.
    """
    if refusal.type not in (RefusalType.UNAPPROVED, RefusalType.QUARANTINED, RefusalType.REVOKED):
        raise refusal
    return {REFUSAL: refusal.to_json()}


def _incomplete(offer: Offer) -> Object | None:
    """Return the `_meta` of a list that the upstream gave only in part."""
    message = " ".join(map(str, offer.survey.gaps))
    return {NOTICE: {"type": "incomplete", "message": message}} if message else None


def _ttl(offer: Offer) -> int:
    """Return how long a list may be cached. One with anything withheld may change at any time."""
    return offer.survey.ttl_ms if len(offer.served) == len(offer.survey.descriptors) else 0
