"""Finds and counts the records that match a search, among those that a person may see."""

from datetime import datetime
from functools import partial
from typing import Annotated

import msgspec

from pratique.console.access import Access
from pratique.core.errors import UsageError
from pratique.core.strictjson import Object
from pratique.evidence import queries
from pratique.evidence.queries import Filter, StoredRecord
from pratique.runtime.services import Services
from pratique.store import records
from pratique.workspace.quantities import moment_of

MAX_SEARCHED_PAGES = 5
"""One search reads at most this many pages of records to find those that a viewer may see."""
MAX_COUNTED = 100_000


class Search(msgspec.Struct, forbid_unknown_fields=True):
    kind: str | None = None
    outcome: str | None = None
    upstream: str | None = None
    subject: str | None = None
    target: str | None = None
    since: str | None = None
    until: str | None = None
    before: Annotated[int, msgspec.Meta(ge=0, le=1 << 62)] | None = None
    limit: Annotated[int, msgspec.Meta(ge=1, le=queries.MAX_PAGE)] = 50

    async def wanted(self, services: Services) -> Filter:
        since, until = time_in("since", self.since), time_in("until", self.until)
        if since and until and since >= until:
            raise UsageError('"since" must be earlier than "until".')
        subjects = await services.people.subjects_for(self.subject)
        return Filter(self.kind, self.outcome, self.upstream, subjects, self.target, since, until)


def time_in(field: str, text: str | None) -> datetime | None:
    try:
        return moment_of(text.strip()) if text else None
    except UsageError as error:
        raise UsageError(f'"{field}" can\'t be read. {error}') from None


async def find(services: Services, search: Search, access: Access) -> Object:
    wanted = await search.wanted(services)
    found, following = await _walk(services, wanted, access, search.limit, search.before)
    if len(found) >= search.limit:
        following = found[search.limit - 1].position
    shown = [record.to_json() for record in found[: search.limit]]
    count, is_exact = await _count(services, wanted, access)
    return {
        "records": shown,
        "next": following,
        "count": count,
        "is_count_exact": is_exact,
        "people": (await services.people.named_in(shown)).people,
    }


async def _count(services: Services, wanted: Filter, access: Access) -> tuple[int, bool]:
    if access.views is None:
        count = await services.store.read(
            partial(records.count_matches, wanted, MAX_COUNTED + 1), searching=True
        )
        return min(count, MAX_COUNTED), count <= MAX_COUNTED
    # No column has the tenant, so the records themselves must be read.
    found, following = await _walk(services, wanted, access, MAX_COUNTED, None)
    return len(found), following is None


async def _walk(
    services: Services, wanted: Filter, access: Access, enough: int, before: int | None
) -> tuple[list[StoredRecord], int | None]:
    """Return the newest matches that the person sees, and the position from which to search on."""
    at_once = enough if access.views is None else queries.MAX_PAGE
    found: list[StoredRecord] = []
    for _ in range(MAX_SEARCHED_PAGES):
        page = await queries.newest(services.store, wanted, at_once, before)
        found += [record for record in page if access.sees(record.fields)]
        before = page[-1].position if len(page) == at_once else None
        if before is None or len(found) >= enough:
            break
    return found, before
