"""An immutable snapshot of a workspace."""

from collections.abc import Mapping
from dataclasses import dataclass

from pratique.core.descriptors import Pins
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
    settings: Settings
    policies: Policies
    registry: Mapping[str, Pins]
    """By upstream. Every configured upstream has an entry, empty until something is approved."""
