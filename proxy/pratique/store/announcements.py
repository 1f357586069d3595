"""The table of announcements that wait to be delivered to a channel, such as the webhook."""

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
    channel: str = ""
    approval_id: str | None = None
    """This is set only in an approval's follow-up, which `outbox/announcements.py` describes."""


def add(tx: Transaction, announcement: Announcement) -> None:
    tx.execute(insert(announcements), announcement._asdict())


def count(tx: Transaction, channel: str) -> int:
    """Return how many announcements wait for a channel, not counting follow-ups."""
    waiting = announcements.c.channel == channel, announcements.c.approval_id.is_(None)
    return tx.execute(select(func.count()).where(*waiting)).scalar_one()


def follow_ups(tx: Transaction, approval_id: str) -> list[Announcement]:
    rows = tx.execute(select(announcements).filter_by(approval_id=approval_id))
    return [Announcement(*row) for row in rows]


def set_expiry(tx: Transaction, announcement_id: str, expires_at: float) -> None:
    tx.execute(update(announcements).filter_by(id=announcement_id), {"expires_at": expires_at})


def due(channel: str, tx: Transaction, limit: int) -> list[Announcement]:
    now = time.time()
    query = select(announcements).filter_by(channel=channel)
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
