"""The capability statement: what each host revision gets from one upstream."""

from dataclasses import dataclass

from pratique.a2a import card
from pratique.a2a.methods import BY_VERSION
from pratique.core.descriptors import Kind
from pratique.core.support import Level, Support
from pratique.mcp.bridge import Bridge
from pratique.mcp.features import statement
from pratique.mcp.revisions import ALL, by_preference
from pratique.workspace.release import Release


@dataclass(frozen=True)
class Feature:
    name: str
    support: Support
    works: bool
    """A lossy feature works only where the configuration accepts it."""


@dataclass(frozen=True)
class Pairing:
    host_revision: str
    upstream_revision: str
    features: tuple[Feature, ...]


def pairings(release: Release, name: str) -> list[Pairing]:
    """Empty until a revision is pinned."""
    upstream = release.settings.upstreams[name]
    pinned = [key.name for key in release.registry[name] if key.kind is Kind.REVISION]
    if upstream.protocol == "a2a":
        return [_agent_pairing(version) for version in BY_VERSION if version in pinned]
    spoken = [revision for revision in pinned if revision in (upstream.revisions or ALL)]
    hosts = [revision for revision in ALL if revision in (release.settings.host_revisions or ALL)]
    return [_pairing(Bridge(host, by_preference(host, spoken)[0], upstream.accept_lossy)) for host in hosts if spoken]


def _pairing(bridge: Bridge) -> Pairing:
    supports = statement(bridge.host, bridge.upstream)
    features = tuple(Feature(name, support, bridge.allows(name)) for name, support in supports.items())
    return Pairing(bridge.host, bridge.upstream, features)


def _agent_pairing(version: str) -> Pairing:
    features = card.statement(version).items()
    return Pairing(
        version, version, tuple(Feature(name, each, each.level is not Level.UNSUPPORTED) for name, each in features)
    )
