"""The tables that say who revoked a form or a caller and when, and which callers were seen.

What is in force is decided by the signed list in `store/withdrawals.py`. There a row's kind is the
name of its table, and its name is its primary key as a JSON array.
"""

import secrets
import time
from collections.abc import Collection, Iterable, Iterator, Sequence

import msgspec
from sqlalchemy import Connection, Table, delete, insert, select

from pratique.store import withdrawals
from pratique.store.proofs import Proofs
from pratique.store.statements import timestamp
from pratique.store.tables import barred, callers, records, revocations
from pratique.store.withdrawals import FOREVER, Withdrawals, Withdrawn

FORMS, CALLERS = revocations, barred
"""These name the two kinds of revocation, for the argument `table` of the functions below."""
_SEEN_FOR = 366 * 86400


def note_callers(connection: Connection, hashes: Collection[str]) -> None:
    """Remember the keyed hashes of names that the evidence can't be searched for."""
    connection.execute(delete(callers).where(callers.c.id.in_(hashes)))
    rows = [{"id": each, "expires_at": time.time() + _SEEN_FOR} for each in hashes]
    connection.execute(insert(callers), rows)


def was_seen(connection: Connection, subject: str, its_hash: str) -> bool:
    """Return whether a caller has been seen, so that a mistyped name can be pointed out."""
    noted = select(callers.c.id).where(callers.c.id == its_hash)
    calls = select(records.c.position).where(records.c.subject == subject, records.c.kind != "act")
    return bool(connection.execute(noted).first() or connection.execute(calls.limit(1)).first())


def add(
    connection: Connection,
    signed: Withdrawals,
    table: Table,
    keys: Sequence[Sequence[str]],
    by: str,
) -> None:
    signed.add(connection, str(table.name), map(_name, keys))
    _insert(connection, table, keys, by)


def remove(
    connection: Connection, signed: Withdrawals, table: Table, keys: Sequence[Sequence[str]]
) -> None:
    signed.lift(connection, str(table.name), map(_name, keys))
    for key in keys:
        connection.execute(delete(table).filter_by(**_columns(table, key)))


def in_force(withdrawn: Withdrawn, table: Table) -> list[tuple[str, ...]]:
    return [
        msgspec.json.decode(name, type=tuple[str, ...])
        for name in withdrawn.entries.get(table.name, {})
    ]


def vanished(
    connection: Connection, withdrawn: Withdrawn
) -> Iterator[tuple[Table, tuple[str, ...]]]:
    """Yield each revocation that is in force and has lost its row."""
    for table in (revocations, barred):
        present = _keys(connection, table)
        yield from ((table, key) for key in in_force(withdrawn, table) if key not in present)


def reconcile(
    connection: Connection, proofs: Proofs, store_id: str | None = None, after: int = 0
) -> None:
    """Sign a list that has whatever the old list or the rows have, and restore lost rows.

    `store_id` is used if there is no authentic list. The new serial number is above `after`.
    """
    last = withdrawals.stored(connection, proofs) or Withdrawn(
        store_id or secrets.token_hex(16), 0, {}
    )
    for table, key in list(vanished(connection, last)):
        _insert(connection, table, [key], "unknown")
    rows = {
        str(each.name): dict.fromkeys(map(_name, _keys(connection, each)), FOREVER)
        for each in (revocations, barred)
    }
    withdrawals.replace(
        connection,
        proofs,
        Withdrawn(last.store_id, max(last.serial, after) + 1, last.entries | rows),
    )


def _insert(connection: Connection, table: Table, keys: Iterable[Sequence[str]], by: str) -> None:
    for key in set(map(tuple, keys)) - _keys(connection, table):
        connection.execute(
            insert(table).values(**_columns(table, key), revoked_by=by, revoked_at=timestamp())
        )


def _keys(connection: Connection, table: Table) -> set[tuple[str, ...]]:
    return {tuple(map(str, row)) for row in connection.execute(select(*table.primary_key))}


def _columns(table: Table, key: Sequence[str]) -> dict[str, str]:
    return {str(column.name): value for column, value in zip(table.primary_key, key, strict=True)}


def _name(key: Sequence[str]) -> str:
    return msgspec.json.encode(key).decode()
