"""The tables of checkpoints and of their archives. `evidence/checkpoints.py` authenticates them."""

from sqlalchemy import delete, func, insert, select

from pratique.store.tables import archives, checkpoints
from pratique.store.transactions import Transaction


def after(tx: Transaction, number: int | None = None) -> list[tuple[int, str, str]]:
    """Return the number, body and signature of each later checkpoint, oldest first."""
    query = select(checkpoints).order_by(checkpoints.c.number)
    if number is not None:
        query = query.where(checkpoints.c.number > number)
    return [(row.number, str(row.body), str(row.signature)) for row in tx.execute(query)]


def replace(tx: Transaction, older: list[int], number: int, body: str, signature: str) -> None:
    tx.execute(delete(checkpoints).where(checkpoints.c.number.in_(older)))
    tx.execute(insert(checkpoints).values(number=number, body=body, signature=signature))


def archive_bodies(tx: Transaction) -> list[str]:
    """Return the body of each archive, oldest first."""
    return list(map(str, tx.scalars(select(archives.c.body).order_by(archives.c.number))))


def add_archive(tx: Transaction, body: str) -> None:
    last = tx.scalar(select(func.max(archives.c.number))) or 0
    tx.execute(insert(archives).values(number=last + 1, body=body))


def clear_archives(tx: Transaction) -> None:
    tx.execute(delete(archives))
