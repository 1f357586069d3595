"""The tables behind shared limits: rate buckets, concurrency slots, and spending on budgets."""

import time
from collections.abc import Sequence

from sqlalchemy import delete, func, insert, select

from pratique.store.statements import insert_rows
from pratique.store.tables import buckets, places, spending, writers
from pratique.store.transactions import Transaction


def charge(tx: Transaction, limits: Sequence[tuple[str, float, float]]) -> tuple[int, float] | None:
    """Take one token from the bucket of each limit, which is a key, a rate and a burst.

    If a bucket is empty, take nothing, and return its index and the seconds to wait. A bucket's row
    expires when the bucket is full again.
    """
    now, rows = time.time(), []
    for index, (key, rate, burst) in enumerate(limits):
        full_at = max(now, tx.scalar(select(buckets.c.expires_at).filter_by(id=key)) or 0)
        if (wait := full_at - now - (burst - 1) / rate) > 0:
            return index, wait
        rows.append((key, full_at + 1 / rate))
    renewing = " ON CONFLICT (id) DO UPDATE SET expires_at = excluded.expires_at"
    insert_rows(tx, buckets.name, ("id", "expires_at"), rows, renewing)
    return None


def take_slot(key: str, holder: str, writer: str, most: int, until: float, tx: Transaction) -> bool:
    """Take a slot if fewer than `most` are taken. A slot counts while its writer has a lease."""
    now = time.time()
    alive = places.c.writer.in_(select(writers.c.id).where(writers.c.expires_at > now))
    taken = select(func.count()).where(places.c.id == key, places.c.expires_at > now, alive)
    if has_room := tx.execute(taken).scalar_one() < most:
        tx.execute(insert(places).values(id=key, holder=holder, writer=writer, expires_at=until))
    return has_room


def free_slot(tx: Transaction, key: str, holder: str) -> None:
    tx.execute(delete(places).filter_by(id=key, holder=holder))


def spent(tx: Transaction, account: str) -> int:
    return tx.scalar(select(spending.c.amount).where(spending.c.id == account)) or 0


def has_account(tx: Transaction, account: str) -> bool:
    return tx.scalar(select(spending.c.id).where(spending.c.id == account)) is not None


def spend(tx: Transaction, account: str, amount: int, expires_at: float) -> None:
    """Add an amount, which is negative for a refund, to what an account has spent."""
    adding = " ON CONFLICT (id) DO UPDATE SET amount = spending.amount + excluded.amount"
    row = account, amount, expires_at
    insert_rows(tx, spending.name, ("id", "amount", "expires_at"), [row], adding)
