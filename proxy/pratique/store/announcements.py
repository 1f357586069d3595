"""The table of announcements that wait to be delivered to the operator's webhook."""

import time
from typing import NamedTuple

from sqlalchemy import delete, func, insert, select, update

from pratique.store.tables import announcements
from pratique.store.transactions import Transaction


class Announcement(NamedTuple):
    id: str
    sealed: bytes
    attempts: int
    due_at: float
    expires_at: float


def add(tx: Transaction, announcement: Announcement, limit: int) -> bool:
    """Store an announcement unless `limit` are waiting, and return whether it was stored."""
    if tx.execute(select(func.count()).select_from(announcements)).scalar_one() >= limit:
        return False
    tx.execute(insert(announcements), announcement._asdict())
    return True


def due(tx: Transaction, limit: int) -> list[Announcement]:
    now = time.time()
    query = select(*(announcements.c[name] for name in Announcement._fields))
    query = query.where(announcements.c.due_at <= now, announcements.c.expires_at > now)
    rows = tx.execute(query.order_by(announcements.c.due_at).limit(limit))
    return [Announcement(*row) for row in rows]


def reschedule(tx: Transaction, announcement_id: str, attempts: int, due_at: float | None) -> None:
    """Set when an announcement is tried next, or remove it if `due_at` is None."""
    own = announcements.c.id == announcement_id
    if due_at is None:
        tx.execute(delete(announcements).where(own))
    else:
        tx.execute(update(announcements).where(own), {"attempts": attempts, "due_at": due_at})
