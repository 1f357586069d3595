"""A release, which is an immutable snapshot of a workspace's settings, pins and policies."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from pratique.core.descriptors import Pins
from pratique.core.digests import value_digest
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.workspace.settings import Settings
from pratique.workspace.toolsets import ToolsetSettings, everything


@dataclass(frozen=True)
class Policies:
    modules: Mapping[str, str]
    """The Rego source of each module except tests, by a path such as `policies/main.rego`."""
    data: Object
    """The data files merged as `opa test policies` merges them."""
    containment: str = "confirm"
    """The value of the setting `containment`, which pratique's own Rego reads."""

    @cached_property
    def digest(self) -> str:
        return value_digest([self.modules, self.data, self.containment])


@dataclass(frozen=True)
class Release:
    digest: str
    """The digest of the release's bundle."""
    settings: Settings
    policies: Policies
    registry: Mapping[str, Pins]
    """The pins of every configured upstream, which are empty until something is approved."""
    written: Object
    """The settings as written, so that new defaults in a later version don't change the digest."""
    expires_at: float = math.inf

    @cached_property
    def labels(self) -> frozenset[str]:
        """Return every label that a pin or an upstream has."""
        pinned = (pin.labels for pins in self.registry.values() for pin in pins.values())
        return frozenset().union(
            *pinned, *(upstream.labels for upstream in self.settings.upstreams.values())
        )

    def toolset(self, name: str | None) -> ToolsetSettings:
        """Return a tool set, or with no name that of `/mcp`. One that was removed is empty."""
        return self._toolsets.get(name) or ToolsetSettings(tools=())

    def behind(self, toolset: str | None) -> list[str]:
        """Return the upstreams that a tool set has anything of."""
        if toolset not in self._behind:
            self._behind[toolset] = [
                name
                for name, upstream in self.settings.upstreams.items()
                if upstream.protocol == "mcp"
                and self.toolset(toolset).reaches(name, self.registry[name])
            ]
        return self._behind[toolset]

    @cached_property
    def _toolsets(self) -> dict[str | None, ToolsetSettings]:
        return {None: everything()} | dict(self.settings.toolsets)

    @cached_property
    def _behind(self) -> dict[str | None, list[str]]:
        return {}

    def require_unexpired(self) -> None:
        if time.time() >= self.expires_at:
            raise Refusal(
                RefusalType.RELEASE_EXPIRED,
                "The proxy's release has expired. A maintainer must publish one.",
            )
