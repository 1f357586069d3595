"""Builds the capability statement, which says what each host revision gets from an upstream."""

from collections.abc import Callable, Mapping

from pratique.a2a import card
from pratique.a2a.methods import BY_VERSION
from pratique.core.descriptors import Kind
from pratique.core.strictjson import Object
from pratique.core.support import Level, Support
from pratique.mcp.bridge import Bridge
from pratique.mcp.features import statement
from pratique.mcp.revisions import ALL, by_preference
from pratique.workspace.release import Release


def pairings(release: Release, name: str) -> list[Object]:
    """Return, for each host revision, the revision used upstream and the support for each feature.

    The list is empty until a revision of the upstream is approved. A lossy feature `works` only if
    the configuration accepts it.
    """
    upstream = release.settings.upstreams[name]
    pinned = [key.name for key in release.registry[name] if key.kind is Kind.REVISION]
    if upstream.protocol == "a2a":
        return [_agent_pairing(version) for version in BY_VERSION if version in pinned]
    spoken = [revision for revision in pinned if revision in (upstream.revisions or ALL)]
    hosts = [revision for revision in ALL if revision in (release.settings.host_revisions or ALL)]
    bridges = [
        Bridge(host, by_preference(host, spoken)[0], upstream.accept_lossy)
        for host in hosts
        if spoken
    ]
    return [
        _pairing(each.host, each.upstream, statement(each.host, each.upstream), each.allows)
        for each in bridges
    ]


def _agent_pairing(version: str) -> Object:
    supports = card.statement(version)
    return _pairing(
        version, version, supports, lambda name: supports[name].level is not Level.UNSUPPORTED
    )


def _pairing(
    host: str, upstream: str, supports: Mapping[str, Support], works: Callable[[str], bool]
) -> Object:
    features = {name: {**each._asdict(), "works": works(name)} for name, each in supports.items()}
    return {"host_revision": host, "upstream_revision": upstream, "features": features}
