"""Searches the evidence, and parses the records that it finds."""

from collections.abc import AsyncIterator, Callable, Collection
from dataclasses import dataclass

from pratique.core.strictjson import Object
from pratique.evidence.records import parse
from pratique.store import records
from pratique.store.records import MAX_PAGE as MAX_PAGE
from pratique.store.records import Filter as Filter
from pratique.store.store import Store
from pratique.store.transactions import Transaction


@dataclass(frozen=True)
class StoredRecord:
    position: int
    """This is the record's place among the records of all chains, by which pages are counted."""
    digest: str
    fields: Object
    """This is empty if the stored body is damaged."""

    @property
    def call_id(self) -> str | None:
        """The operation's id, if this is the record of a call."""
        is_call = self.fields.get("kind") in records.CALL_KINDS
        return records.column_text(self.fields.get("operation_id")) if is_call else None

    def to_json(self) -> Object:
        return {**self.fields, "digest": self.digest}


async def operation_records(store: Store, operation_id: str) -> list[StoredRecord]:
    """Return the records of one operation, oldest first."""
    return await _fetch(store, lambda tx: records.of_operation(tx, operation_id))


async def newest(
    store: Store, wanted: Filter, limit: int, before: int | None = None
) -> list[StoredRecord]:
    """Return one page, newest first. For the next, pass its last position as `before`."""
    return await _fetch(store, lambda tx: records.newest(tx, wanted, limit, before))


async def between(store: Store, wanted: Filter, after: int, until: int) -> list[StoredRecord]:
    """Return one page, oldest first, of the positions above `after` and not above `until`."""
    return await _fetch(store, lambda tx: records.between(tx, wanted, after, until))


async def following(store: Store, position: int, limit: int) -> list[StoredRecord]:
    """Return the next records after a position, oldest first."""
    return await _fetch(store, lambda tx: records.after(tx, position, limit))


async def finished(store: Store, operation_ids: Collection[str]) -> set[str]:
    """Return those of the operations that have a receipt."""
    return await store.read(lambda tx: records.with_receipt(tx, operation_ids), searching=True)


async def pages(store: Store, wanted: Filter, after: int = 0) -> AsyncIterator[list[StoredRecord]]:
    """Yield the matches that existed when the iteration began, oldest first."""
    until = await store.read(records.last_position)
    while page := await between(store, wanted, after, until):
        yield page
        after = page[-1].position


async def position_before(store: Store, wanted: Filter, count: int) -> int:
    """Return the position after which there are only `count` matches, or 0 if there are no more."""
    return await store.read(
        lambda tx: records.position_before(wanted, count, records.last_position(tx), tx),
        searching=True,
    )


async def unknown_outcomes(store: Store, limit: int) -> list[StoredRecord]:
    """Return the `unknown` receipts that nobody has resolved, newest first."""
    return await _fetch(store, lambda tx: records.unresolved(tx, limit))


async def _fetch(
    store: Store, query: Callable[[Transaction], list[records.RecordRow]]
) -> list[StoredRecord]:
    return await store.read(
        lambda tx: [StoredRecord(row.position, row.digest, parse(row.body)) for row in query(tx)],
        searching=True,
    )
