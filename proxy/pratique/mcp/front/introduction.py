"""What a host is told of an endpoint, built from approved descriptors alone."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from pratique import VERSION
from pratique.core.descriptors import INSTRUCTIONS, SERVER, Descriptor, Key, Kind
from pratique.core.exchange import Offer
from pratique.core.jsonrpc import member
from pratique.core.strictjson import Object
from pratique.mcp.bridge import Bridge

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
        """What both eras' results have."""
        instructions = {"instructions": self.instructions} if self.instructions else {}
        return {"capabilities": self.capabilities, **instructions, **({"_meta": self.meta} if self.meta else {})}


def capabilities_of(served: Mapping[Key, Descriptor], bridge: Bridge) -> Object:
    capabilities: Object = {}
    for key, descriptor in served.items():
        if key.kind is Kind.CAPABILITY:
            group, nested, name = key.name.partition("/")
            capabilities[group] = {**member(capabilities, group), name: descriptor.body} if nested else descriptor.body
    # Approval and quarantine change a list, even where its upstream never does.
    for name in capabilities.keys() & {"tools", "prompts", "resources"}:
        capabilities[name] = {**member(capabilities, name), "listChanged": True}
    return bridge.capabilities(capabilities)


def instructions_of(served: Mapping[Key, Descriptor]) -> str | None:
    return served[INSTRUCTIONS].body if INSTRUCTIONS in served else None


def server_of(offer: Offer, name: str) -> Object:
    """The version is not pinned, so it passes only if it looks like one."""
    version = offer.survey.version or ""
    approved = member(offer.served[SERVER].body) if SERVER in offer.served else {}
    return {"name": name, **approved, "version": version if _VERSION.fullmatch(version) else "unknown"}
