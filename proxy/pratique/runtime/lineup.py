"""The releases that serve together: the stable one, and perhaps a candidate."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from pratique.core.caller import Caller
from pratique.gate.gates import Gates
from pratique.runtime.building import Live
from pratique.runtime.trial import Trial
from pratique.workspace.release import Release


@dataclass(frozen=True)
class Lineup:
    stable: Live
    trial: Trial | None = None
    sequence: int = 0
    """Of its publication."""
    begins_at: float = 0

    @property
    def lives(self) -> list[Live]:
        return [self.stable, *([self.trial.candidate] if self.trial else [])]

    @property
    def every(self) -> list[Gates]:
        return [live.gates for live in self.lives]

    def gates_for(self, caller: Caller | None) -> Gates:
        return (self.trial.candidate if self.trial and caller and self.trial.takes(caller) else self.stable).gates

    def without_candidate(self) -> "Lineup":
        return replace(self, trial=None)

    def give_way_to(self, following: "Lineup") -> Iterator[Live]:
        """End what has no place in it, and give those for draining."""
        for live in (live for live in self.lives if live not in following.lives):
            was_tried = live is not self.stable and following.trial and following.trial.canary.percent
            heir = following.lives[-1] if was_tried else following.stable
            changed = {name for gates in following.every for name in _changed(live.gates.release, gates.release)}
            live.gates.end(heir.gates, changed)
            yield live

    def discard(self) -> None:
        for live in self.lives:
            live.holding.release()


def _changed(old: Release, new: Release) -> set[str]:
    """The upstreams whose lists may differ between two releases."""
    return {
        name
        for name in old.registry.keys() | new.registry.keys()
        if old.policies.digest != new.policies.digest
        or old.settings.upstreams.get(name) != new.settings.upstreams.get(name)
        or old.registry.get(name) != new.registry.get(name)
    }
