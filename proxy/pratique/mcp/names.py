"""The names of tools and prompts on `/mcp`. A name is looked up in this table, and never split."""

from collections.abc import Mapping
from dataclasses import dataclass

from pratique.core.descriptors import Key, Kind
from pratique.workspace.release import Release

PREFIXED = (Kind.TOOL, Kind.PROMPT)


@dataclass(frozen=True)
class Names:
    claims: Mapping[Key, list[tuple[str, str]]]
    """For each name as a host sees it, the upstreams that have it pinned and their own names for it."""

    @classmethod
    def of(cls, release: Release) -> "Names":
        claims: dict[Key, list[tuple[str, str]]] = {}
        for upstream, pins in release.registry.items():
            for key in pins:
                if key.kind in (*PREFIXED, Kind.TEMPLATE, Kind.PAGE):
                    claims.setdefault(shown(release, upstream, key), []).append((upstream, key.name))
        return cls(claims)

    def resolve(self, key: Key) -> tuple[str, str] | None:
        """A name that two upstreams claim belongs to neither, so that none can take another's calls."""
        claims = self.claims.get(key, [])
        return claims[0] if len(claims) == 1 else None

    @property
    def collisions(self) -> dict[Key, list[str]]:
        return {key: [upstream for upstream, _ in claims] for key, claims in self.claims.items() if len(claims) > 1}


def shown(release: Release, upstream: str, key: Key) -> Key:
    if key.kind not in PREFIXED:
        return key
    prefix = release.settings.upstreams[upstream].prefix
    return Key(key.kind, (f"{upstream}_" if prefix is None else prefix) + key.name)
