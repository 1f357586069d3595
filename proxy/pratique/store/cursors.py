"""Keeps how far each sink has received the evidence.

Writers take turns, so records commit in the order of their positions, and none can appear behind a
cursor.
"""

from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import select

from pratique.store.proofs import Proofs
from pratique.store.statements import replace_row
from pratique.store.tables import cursors
from pratique.store.transactions import Transaction


class Cursor(NamedTuple):
    sink: str
    position: int = 0
    """The sink has accepted every record up to this one."""
    due_at: float = 0
    """Until then, no process begins a delivery."""
    failures: int = 0
    """How many deliveries in a row have failed."""
    cause: str | None = None
    """Why the last delivery failed, if it did."""


def of_sinks(tx: Transaction, proofs: Proofs, sinks: Iterable[str]) -> list[Cursor]:
    """Return each sink's cursor.

    One that is missing or forged is at the start, so that editing it can't hide a record.
    """
    rows = tx.execute(select(cursors))
    stored = {row.sink: Cursor(*row[:-1]) for row in rows if proofs.is_authentic(cursors, row)}
    return [stored.get(sink, Cursor(sink)) for sink in sinks]


def save(tx: Transaction, proofs: Proofs, cursor: Cursor) -> None:
    """Store a cursor, unless another process has got further in the meantime."""
    [stored] = of_sinks(tx, proofs, [cursor.sink])
    if stored.position <= cursor.position:
        replace_row(tx, cursors, proofs.signed(cursors, cursor._asdict()))
