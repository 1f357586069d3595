"""Caches the lists that one connection offers, until they grow old or change."""

import time
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from pratique.core.descriptors import Kind, Survey
from pratique.core.exchange import Clearance, ClientContext, UpstreamAuth
from pratique.core.tasks import SingleFlight

MAX_ENTRIES = 64

_Key = tuple[Kind | None, bytes]
"""The kind of list, and the client capabilities with which it was requested."""


@dataclass(frozen=True, slots=True)
class _CachedSurvey:
    survey: Survey
    began: float
    generation: int
    auth: UpstreamAuth


class SurveyCache:
    def __init__(
        self,
        fetch: Callable[[UpstreamAuth, Kind | None], Awaitable[Survey]],
        variant: Callable[[ClientContext], bytes],
    ) -> None:
        """Clients for which `variant` returns the same key are offered the same lists."""
        self._variant = variant
        self._fetch = fetch
        self._entries: dict[_Key, _CachedSurvey] = {}
        self._generations: Counter[Kind | None] = Counter()
        self._fetching: SingleFlight[_Key, _CachedSurvey] = SingleFlight()

    async def survey(self, auth: UpstreamAuth, kind: Kind | None, max_age: float) -> Survey:
        key = kind, self._variant(auth.client)
        oldest, generation = time.monotonic() - max_age, self._generations[kind]
        entry = self._entries.get(key)
        # This is a loop because a survey that is already under way may have begun too early.
        while entry is None or entry.began < oldest or entry.generation < generation:
            entry = await self._fetching.run(key, lambda: self._refresh(key, auth))
        return entry.survey

    def holds(self, clearance: Clearance) -> bool:
        """Return whether the survey that the gate checked is still this connection's latest."""
        survey = clearance.offer.survey
        entry = self._entries.get((survey.kind, self._variant(clearance.operation.client)))
        if entry is None or entry.survey is not survey:
            return False
        return clearance.rechecked or entry.generation == self._generations[survey.kind]

    def invalidate(self, kind: Kind) -> None:
        self._generations[kind] += 1

    def fetched_with(self, kind: Kind) -> list[UpstreamAuth]:
        """Return the access with which each cached copy of this list was fetched."""
        return [entry.auth for (its_kind, _), entry in self._entries.items() if its_kind is kind]

    async def _refresh(self, key: _Key, auth: UpstreamAuth) -> _CachedSurvey:
        began, generation = time.monotonic(), self._generations[key[0]]
        survey = await self._fetch(auth, key[0])
        earlier = self._entries.pop(key, None)
        entry = self._entries[key] = _CachedSurvey(
            _reusing(earlier.survey, survey) if earlier else survey, began, generation, auth
        )
        if len(self._entries) > MAX_ENTRIES:
            del self._entries[next(iter(self._entries))]
        return entry


def _reusing(old: Survey, new: Survey) -> Survey:
    """Return `new` with the unchanged objects of `old`, which have cached their digests."""
    # The bytes are compared, because Python treats 1, 1.0 and True as equal.
    known = {(each.kind, each.name, each.encoded): each for each in old.descriptors}
    descriptors = tuple(
        known.get((each.kind, each.name, each.encoded), each) for each in new.descriptors
    )
    same_details = (old.version, old.absent, old.ttl_ms) == (new.version, new.absent, new.ttl_ms)
    same_entries = list(map(id, descriptors)) == list(map(id, old.descriptors))
    if same_details and same_entries and old.gaps == new.gaps:
        return old
    return replace(new, descriptors=descriptors)
