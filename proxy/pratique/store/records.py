"""The table of evidence records. Nothing here checks a digest: `evidence/` does that."""

from collections.abc import Collection, Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Select,
    bindparam,
    delete,
    exists,
    func,
    select,
)

from pratique.core import strictjson
from pratique.store.statements import insert_rows, timestamp
from pratique.store.tables import IS_UNKNOWN, payloads, records
from pratique.store.transactions import Transaction

MAX_PAGE = 1000
CALL_KINDS = ("intent", "receipt", "refusal")
UNRESOLVED = "unresolved"
"""As a filter's outcome, this matches an `unknown` that no person and no probe has resolved."""


class RecordRow(NamedTuple):
    """A record as it is stored. After tampering, a field may not even have the type given here."""

    position: int
    writer: str
    sequence: int
    digest: str
    time: str
    kind: str
    operation_id: str | None
    outcome: str | None
    upstream: str | None
    subject: str | None
    target: str | None
    body: str


@dataclass(frozen=True)
class Filter:
    """Selects the records that match every field that is not None."""

    kind: str | None = None
    outcome: str | None = None
    upstream: str | None = None
    subject: str | tuple[str, ...] | None = None
    """This matches a caller's subject, or the person who did an act. Of several, any matches."""
    target: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    client: str | None = None
    """This matches a caller's OAuth client, or the name that their host gave."""


_position = records.c.position
_OLDEST_FIRST = select(records).order_by(_position)
_NEWEST_FIRST = select(records).order_by(_position.desc())
_other = records.alias()
_SAME_OPERATION = exists().where(_other.c.operation_id == records.c.operation_id)
_HAS_LATER_OUTCOME = _SAME_OPERATION.where(
    _other.c.position > _position, _other.c.outcome.is_not(None)
)


def column_text(value: Any) -> str | None:
    """Return a text as it is indexed: short, and without NUL, which PostgreSQL refuses."""
    return value[:200].replace("\0", " ") if isinstance(value, str) else None


def append(tx: Transaction, rows: Sequence[Sequence[Any]]) -> None:
    """Insert records. Each row has the fields of `RecordRow`, except for the position."""
    insert_rows(tx, records.name, RecordRow._fields[1:], rows)


def remove(tx: Transaction, positions: Collection[int]) -> None:
    if positions:
        one = delete(records).where(_position == bindparam("one"))
        tx.execute(one, [{"one": position} for position in positions])


def last_position(tx: Transaction) -> int:
    return tx.scalar(select(func.max(_position))) or 0


def scan(tx: Transaction) -> Generator[list[RecordRow], None, None]:
    """Yield all records in pages, oldest first. Close the iterator before the transaction ends."""
    with tx.execute(_OLDEST_FIRST.execution_options(yield_per=MAX_PAGE)) as result:
        for page in result.partitions():
            yield list(map(RecordRow._make, page))


def after(tx: Transaction, position: int, limit: int) -> list[RecordRow]:
    return _rows(tx, _OLDEST_FIRST.where(_position > position).limit(limit))


def count_after(tx: Transaction, position: int) -> int:
    return tx.scalar(select(func.count()).where(_position > position)) or 0


def oldest_call_after(tx: Transaction, position: int) -> str | None:
    """Return the lowest id among the calls that have a record after this position."""
    later = select(records.c.operation_id).where(
        _position > position, records.c.kind.in_(CALL_KINDS)
    )
    # Otherwise the store would look for the lowest id by walking through all older records.
    ids = later.cte().prefix_with("MATERIALIZED")
    oldest: str | None = tx.scalar(select(func.min(ids.c.operation_id)))
    return oldest


def with_receipt(tx: Transaction, operation_ids: Collection[str]) -> set[str]:
    its = records.c.operation_id.in_(operation_ids)
    return set(tx.scalars(select(records.c.operation_id).where(its, records.c.kind == "receipt")))


def of_operation(tx: Transaction, operation_id: str) -> list[RecordRow]:
    its = records.c.operation_id == column_text(operation_id)
    return _rows(tx, _OLDEST_FIRST.where(its).limit(MAX_PAGE))


def newest(tx: Transaction, wanted: Filter, limit: int, before: int | None) -> list[RecordRow]:
    positions = _positions(wanted, limit).order_by(_position.desc())
    if before is not None:
        positions = positions.where(_position < before)
    return _rows(tx, _NEWEST_FIRST.where(_position.in_(positions)))


def between(tx: Transaction, wanted: Filter, after: int, until: int) -> list[RecordRow]:
    positions = _positions(wanted, MAX_PAGE).where(_position.between(after + 1, until))
    return _rows(tx, _OLDEST_FIRST.where(_position.in_(positions.order_by(_position))))


def count_matches(wanted: Filter, most: int, tx: Transaction) -> int:
    some = _positions(wanted, 1).order_by(_position.desc()).limit(most).subquery()
    return tx.scalar(select(func.count()).select_from(some)) or 0


def position_before(wanted: Filter, count: int, until: int, tx: Transaction) -> int:
    """Return the position after which there are only `count` matches, up to `until`."""
    query = _positions(wanted, 1).where(_position <= until).order_by(_position.desc())
    return tx.scalar(query.offset(min(count, until))) or 0


def unresolved(tx: Transaction, limit: int) -> list[RecordRow]:
    """Return the newest `unknown` receipts that no later record has given an outcome."""
    query = _NEWEST_FIRST.where(IS_UNKNOWN, ~_HAS_LATER_OUTCOME)
    return _rows(tx, query.limit(min(limit, MAX_PAGE)))


def unresolved_operations(tx: Transaction) -> set[str]:
    return set(tx.scalars(select(records.c.operation_id).where(IS_UNKNOWN, ~_HAS_LATER_OUTCOME)))


def last_outcome(operation_id: str, tx: Transaction) -> RecordRow | None:
    """Return the newest of an operation's records that has an outcome."""
    its = records.c.operation_id == operation_id, records.c.outcome.is_not(None)
    return next(iter(_rows(tx, _NEWEST_FIRST.where(*its).limit(1))), None)


def unprobed(tx: Transaction, part: str) -> list[RecordRow]:
    """Return the unresolved receipts whose operations have this part of a payload, and no act."""
    has_part = exists().where(payloads.c.operation_id == records.c.operation_id)
    has_act = _SAME_OPERATION.where(_other.c.kind == "act")
    wanted = IS_UNKNOWN, ~_HAS_LATER_OUTCOME, ~has_act, has_part.where(payloads.c.part == part)
    return _rows(tx, _NEWEST_FIRST.where(*wanted).limit(MAX_PAGE))


def at(tx: Transaction, writer: str, sequence: int | None) -> RecordRow | None:
    return next(iter(_rows(tx, select(records).filter_by(writer=writer, sequence=sequence))), None)


def chain_after(tx: Transaction, writer: str, sequence: int) -> list[RecordRow]:
    return _rows(tx, _chain_after(writer, sequence))


def open_intents(tx: Transaction, writer: str, settled: int) -> list[RecordRow]:
    """Return the writer's intents after the sequence number `settled` that have no receipt."""
    has_receipt = _SAME_OPERATION.where(_other.c.kind == "receipt")
    return _rows(tx, _chain_after(writer, settled).where(records.c.kind == "intent", ~has_receipt))


def sequences(tx: Transaction, writer: str, first: int, last: int) -> Iterator[int]:
    """Yield the sequence numbers in this range that the writer's chain has, in order."""
    query = _chain_after(writer, first - 1).where(records.c.sequence <= last)
    yield from tx.scalars(query.with_only_columns(records.c.sequence))


def endings(tx: Transaction, since: str, after: int, limit: int) -> tuple[list[str], int | None]:
    """Return the bodies of receipts and refusals, and the last position if more may follow."""
    is_ending = records.c.kind.in_(("receipt", "refusal"))
    later = select(_position).where(_position > after, records.c.time >= since, is_ending)
    page = later.order_by(_position).limit(limit).correlate(None)
    rows = tx.execute(select(_position, records.c.body).where(_position.in_(page))).all()
    return [body for _, body in rows], max(at for at, _ in rows) if len(rows) == limit else None


def _chain_after(writer: str, sequence: int) -> Select[*tuple[Any, ...]]:
    later = select(records).where(records.c.writer == writer, records.c.sequence > sequence)
    return later.order_by(records.c.sequence)


def _positions(wanted: Filter, limit: int) -> Select[Any]:
    """Select matches from the index alone, so that a rare one is found without reading bodies."""
    query = select(_position).limit(min(limit, MAX_PAGE)).correlate(None)
    if wanted.outcome == UNRESOLVED:
        query, wanted = query.where(IS_UNKNOWN, ~_HAS_LATER_OUTCOME), replace(wanted, outcome=None)
    for name in ("kind", "outcome", "upstream", "subject", "target"):
        if (value := getattr(wanted, name)) is not None:
            values = value if isinstance(value, tuple) else (value,)
            query = query.where(records.c[name].in_([column_text(each) for each in values]))
    if wanted.since:
        query = query.where(records.c.time >= timestamp(wanted.since))
    if wanted.until:
        query = query.where(records.c.time < timestamp(wanted.until))
    if wanted.client is not None:  # No column has it, so this filter does read bodies.
        name = strictjson.dumps(wanted.client).decode()
        query = query.where(_holds(f'"client":{name}') | _holds(f'"host":{{"name":{name}'))
    return query


def _holds(member: str) -> ColumnElement[bool]:
    """Match a body that has this JSON text. No string can imitate it, since its quotes are escaped.

    `LIKE` would ignore case in SQLite, and JSON functions would fail on a damaged body.
    """
    return func.replace(records.c.body, member, "") != records.c.body


def _rows(tx: Transaction, query: Select[*tuple[Any, ...]]) -> list[RecordRow]:
    return list(map(RecordRow._make, tx.execute(query)))
