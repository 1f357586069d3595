"""What one connection offers, as last surveyed, and whether that is still fresh."""

import time
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from pratique.core import strictjson
from pratique.core.descriptors import Descriptor, Kind, Survey
from pratique.core.exchange import Visit
from pratique.core.tasks import Shared

MAX_VIEWS = 64

_Key = tuple[Kind | None, bytes]
"""The list, and the capabilities that it was asked for with."""


@dataclass(frozen=True, slots=True)
class _View:
    survey: Survey
    began: float
    generation: int
    visit: Visit


class Views:
    def __init__(self, fetch: Callable[[Visit, Kind | None], Awaitable[Survey]]) -> None:
        self._fetch = fetch
        self._views: dict[_Key, _View] = {}
        self._generations: Counter[Kind | None] = Counter()
        self._fetching: Shared[_Key, _View] = Shared()

    async def survey(self, visit: Visit, kind: Kind | None, variant: bytes, max_age: float) -> Survey:
        key = kind, variant
        oldest, generation = time.monotonic() - max_age, self._generations[kind]
        view = self._views.get(key)
        # A loop, because the survey that is under way may itself have begun too early.
        while view is None or view.began < oldest or view.generation < generation:
            view = await self._fetching.run(key, lambda: self._refresh(key, visit))
        return view.survey

    def holds(self, survey: Survey, variant: bytes, *, despite_news: bool) -> bool:
        view = self._views.get((survey.kind, variant))
        if view is None or view.survey is not survey:
            return False
        return despite_news or view.generation == self._generations[survey.kind]

    def invalidate(self, kind: Kind) -> None:
        self._generations[kind] += 1

    def visits(self, kind: Kind) -> list[Visit]:
        """One for each way in which the list has been looked at."""
        return [view.visit for (its_kind, _), view in self._views.items() if its_kind is kind]

    async def _refresh(self, key: _Key, visit: Visit) -> _View:
        began, generation = time.monotonic(), self._generations[key[0]]
        survey = await self._fetch(visit, key[0])
        earlier = self._views.pop(key, None)
        view = self._views[key] = _View(
            _reusing(earlier.survey, survey) if earlier else survey, began, generation, visit
        )
        if len(self._views) > MAX_VIEWS:
            del self._views[next(iter(self._views))]
        return view


def _reusing(old: Survey, new: Survey) -> Survey:
    """Keep the objects that have not changed, and with them their digests and comparisons."""
    known = {descriptor.key: descriptor for descriptor in old.descriptors}

    def reused(descriptor: Descriptor) -> Descriptor:
        earlier = known.get(descriptor.key)
        # By bytes, because Python takes 1, 1.0 and true for equal.
        is_same = earlier and strictjson.dumps(earlier.body) == strictjson.dumps(descriptor.body)
        return earlier if earlier and is_same else descriptor

    descriptors = tuple(map(reused, new.descriptors))
    same_details = (old.version, old.absent, old.ttl_ms) == (new.version, new.absent, new.ttl_ms)
    if same_details and list(map(id, descriptors)) == list(map(id, old.descriptors)):
        return old
    return Survey(new.revision, descriptors, new.version, new.kind, new.absent, new.ttl_ms)
