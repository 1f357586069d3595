"""Finding records."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import Select, exists, func, select

from pratique.core.strictjson import Object
from pratique.evidence.records import column_text, parse
from pratique.store.statements import timestamp
from pratique.store.store import Store
from pratique.store.tables import IS_UNKNOWN, records

MAX_PAGE = 1000

_RECORDS = select(records.c.position, records.c.digest, records.c.body)


@dataclass(frozen=True)
class Record:
    position: int
    """Its place in this store, over all chains. Paging goes by it."""
    digest: str
    fields: Object
    """Empty if the stored body is damaged."""

    def to_json(self) -> Object:
        return {**self.fields, "digest": self.digest}


@dataclass(frozen=True)
class Filter:
    kind: str | None = None
    outcome: str | None = None
    upstream: str | None = None
    subject: str | None = None
    """A caller's subject, or who did an act."""
    target: str | None = None
    since: datetime | None = None


async def operation_records(store: Store, operation_id: str) -> list[Record]:
    """Oldest first."""
    query = _RECORDS.where(records.c.operation_id == column_text(operation_id)).order_by(records.c.position)
    return await _fetch(store, query.limit(MAX_PAGE))


async def newest(store: Store, wanted: Filter, limit: int, before: int | None = None) -> list[Record]:
    """One page, newest first. For the next, give the last record's position as `before`."""
    positions = _positions(wanted, limit).order_by(records.c.position.desc())
    if before is not None:
        positions = positions.where(records.c.position < before)
    return await _fetch(store, _RECORDS.where(records.c.position.in_(positions)).order_by(records.c.position.desc()))


async def between(store: Store, wanted: Filter, after: int, until: int) -> list[Record]:
    """One page, oldest first, of the positions above `after` up to and including `until`."""
    positions = _positions(wanted, MAX_PAGE).where(records.c.position.between(after + 1, until))
    page = records.c.position.in_(positions.order_by(records.c.position))
    return await _fetch(store, _RECORDS.where(page).order_by(records.c.position))


async def pages(store: Store, wanted: Filter, after: int = 0) -> AsyncIterator[list[Record]]:
    """Oldest first, of what was there when this began."""
    until = await last_position(store)
    while page := await between(store, wanted, after, until):
        yield page
        after = page[-1].position


async def every(store: Store, wanted: Filter) -> AsyncIterator[Record]:
    async for page in pages(store, wanted):
        for record in page:
            yield record


async def position_before(store: Store, wanted: Filter, count: int, until: int) -> int:
    """The position that only the newest `count` matches, up to `until`, come after."""
    query = _positions(wanted, 1).where(records.c.position <= until).order_by(records.c.position.desc())
    return await store.read(lambda connection: connection.scalar(query.offset(min(count, until)))) or 0


async def last_position(store: Store) -> int:
    return await store.read(lambda connection: connection.scalar(select(func.max(records.c.position)))) or 0


async def unknown_outcomes(store: Store, limit: int) -> list[Record]:
    """Receipts that say `unknown`, newest first, unless a later record of the operation gives an outcome."""
    later = records.alias()
    superseded = exists().where(
        later.c.operation_id == records.c.operation_id,
        later.c.position > records.c.position,
        later.c.outcome.is_not(None),
    )
    query = _RECORDS.where(IS_UNKNOWN, ~superseded).order_by(records.c.position.desc())
    return await _fetch(store, query.limit(min(limit, MAX_PAGE)))


def _positions(wanted: Filter, limit: int) -> Select[Any]:
    """Asks for nothing outside the filters' index, so that a rare match is found without reading any body."""
    query = select(records.c.position).limit(min(limit, MAX_PAGE)).correlate(None)
    for name in ("kind", "outcome", "upstream", "subject", "target"):
        if (value := getattr(wanted, name)) is not None:
            query = query.where(records.c[name] == column_text(value))
    return query.where(records.c.time >= timestamp(wanted.since)) if wanted.since else query


async def _fetch(store: Store, query: Select[*tuple[Any, ...]]) -> list[Record]:
    return await store.read(lambda connection: [_record(*row) for row in connection.execute(query)], searching=True)


def _record(position: int, digest: str, body: str) -> Record:
    try:
        return Record(position, digest, parse(body))
    except ValueError:
        return Record(position, digest, {})
