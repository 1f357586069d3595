"""An immutable snapshot of a workspace."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from pratique.core.descriptors import Pins
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.workspace.settings import Settings


@dataclass(frozen=True)
class Policies:
    modules: Mapping[str, str]
    """Rego source by its path from the workspace, such as `policies/main.rego`. Tests are left out."""
    data: Object
    """The data files merged as `opa test policies` merges them."""
    digest: str


@dataclass(frozen=True)
class Release:
    digest: str
    """Of its bundle."""
    settings: Settings
    policies: Policies
    registry: Mapping[str, Pins]
    """By upstream. Every configured upstream has an entry, empty until something is approved."""
    written: Object
    """The settings as they were written, so that a later version's new defaults rename no release."""
    expires_at: float = math.inf

    @cached_property
    def labels(self) -> frozenset[str]:
        """All that any pin or upstream has."""
        pinned = (pin.labels for pins in self.registry.values() for pin in pins.values())
        return frozenset().union(*pinned, *(upstream.labels for upstream in self.settings.upstreams.values()))

    def require_unexpired(self) -> None:
        if time.time() >= self.expires_at:
            raise Refusal(
                RefusalType.RELEASE_EXPIRED, "The proxy's release has expired. A maintainer must publish one."
            )
