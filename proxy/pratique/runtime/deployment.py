"""The releases that serve together: the stable one, and perhaps a candidate."""

from collections.abc import Iterator
from dataclasses import dataclass

from pratique.gate.gateway import Gates
from pratique.runtime.building import LoadedRelease
from pratique.runtime.canary import CanaryRun
from pratique.workspace.release import Release


@dataclass(frozen=True)
class Deployment:
    stable: LoadedRelease
    canary_run: CanaryRun | None = None
    sequence: int = 0
    """The number of the publication that this comes from."""
    begins_at: float = 0

    @property
    def loaded(self) -> list[LoadedRelease]:
        return [self.stable, self.canary_run.candidate] if self.canary_run else [self.stable]

    @property
    def every(self) -> list[Gates]:
        return [each.gates for each in self.loaded]

    def give_way_to(self, following: "Deployment") -> Iterator[LoadedRelease]:
        """Retire the releases that the next deployment does not have, and yield each of them."""
        for old in self.loaded:
            if old not in following.loaded:
                changes = (_changed(old.release, new.release) for new in following.loaded)
                old.gates.retire(set().union(*changes))
                yield old

    def discard(self) -> None:
        for each in self.loaded:
            each.uses.close()


def _changed(old: Release, new: Release) -> set[str]:
    """Return the upstreams and tool sets whose lists may differ between two releases."""
    toolsets = old.settings.toolsets.keys() | new.settings.toolsets.keys()
    return {name for name in toolsets if old.toolset(name) != new.toolset(name)} | {
        name
        for name in old.registry.keys() | new.registry.keys()
        if old.policies.digest != new.policies.digest
        or old.settings.upstreams.get(name) != new.settings.upstreams.get(name)
        or old.registry.get(name) != new.registry.get(name)
    }
