"""The table that keeps the counts of the console's charts. It has one row."""

from sqlalchemy import select

from pratique.store.statements import replace_row
from pratique.store.tables import traffic
from pratique.store.transactions import Transaction


def get(tx: Transaction) -> tuple[int, str]:
    """Return the position of the last record that was counted, and the counts as JSON."""
    row = tx.execute(select(traffic)).first()
    return (row.position, row.counts) if row else (0, "{}")


def counted_until(tx: Transaction) -> int:
    return tx.scalar(select(traffic.c.position)) or 0


def put(position: int, counts: str, tx: Transaction) -> None:
    replace_row(tx, traffic, {"id": 1, "position": position, "counts": counts})
