"""The table of findings, which are descriptors that wait for review or were rejected."""

from collections.abc import Collection
from typing import Any, NamedTuple

from sqlalchemy import Delete, Update, bindparam, delete, func, insert, select, update

from pratique.core.strictjson import Object
from pratique.store.statements import timestamp
from pratique.store.tables import findings
from pratique.store.transactions import Transaction


class FindingSize(NamedTuple):
    id: str
    size: int
    shown_at: str | None
    rejected_at: str | None


def sizes(tx: Transaction, upstream: str) -> list[FindingSize]:
    """Return the size and state of each finding of an upstream, newest first."""
    query = select(*findings.c[FindingSize._fields]).where(findings.c.upstream == upstream)
    return list(map(FindingSize._make, tx.execute(query.order_by(findings.c.seen_at.desc()))))


def tallies(tx: Transaction) -> dict[str, tuple[int, str]]:
    """Return for each upstream how many findings it has, and when the newest was seen."""
    query = select(findings.c.upstream, func.count(), func.max(findings.c.seen_at))
    rows = tx.execute(query.group_by(findings.c.upstream))
    return {upstream: (number, newest) for upstream, number, newest in rows}


def listed(tx: Transaction, upstream: str | None, *, rejected: bool) -> list[dict[Any, Any]]:
    """Return the rejected or the waiting findings, of one upstream or of all."""
    is_waiting = findings.c.rejected_at.is_(None)
    query = select(findings).where(~is_waiting if rejected else is_waiting)
    if upstream is not None:
        query = query.where(findings.c.upstream == upstream)
    return list(map(dict, tx.execute(query).mappings()))


def add(tx: Transaction, rows: list[Object]) -> None:
    if rows:
        tx.execute(insert(findings), rows)


def stamp(column: str, tx: Transaction, keys: Collection[tuple[str, str]]) -> None:
    """Set `shown_at` or `rejected_at` to the present time."""
    _change(tx, update(findings).values({column: timestamp()}), keys)


def reopen(tx: Transaction, keys: Collection[tuple[str, str]]) -> None:
    _change(tx, update(findings).values(rejected_at=None), keys)


def remove(tx: Transaction, keys: Collection[tuple[str, str]]) -> None:
    _change(tx, delete(findings), keys)


def _change(tx: Transaction, statement: Update | Delete, keys: Collection[tuple[str, str]]) -> None:
    """Run a statement for each finding. A key is an upstream's name and a finding's id."""
    if keys:
        one = statement.filter_by(upstream=bindparam("its_upstream"), id=bindparam("its_id"))
        tx.execute(one, [{"its_upstream": upstream, "its_id": id} for upstream, id in keys])
