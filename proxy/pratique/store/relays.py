"""The tables of relays, which stand for hosts' webhooks, and of the pushes that wait for them."""

import time
from typing import NamedTuple

from sqlalchemy import ColumnElement, delete, func, insert, select, update

from pratique.store.tables import pushes, relays
from pratique.store.transactions import Transaction


class StoredRelay(NamedTuple):
    id: str
    upstream: str
    task_id: str | None
    sealed: bytes
    attempts: int


class StoredPush(NamedTuple):
    number: int
    created_at: float
    sealed: bytes


_RELAYS = select(*(relays.c[name] for name in StoredRelay._fields))


def count(tx: Transaction, upstream: str, owner: str) -> int:
    query = select(func.count()).where(relays.c.upstream == upstream, relays.c.owner == owner)
    return tx.execute(query).scalar_one()


def add(tx: Transaction, relay: StoredRelay, owner: str, expires_at: float) -> None:
    row = {**relay._asdict(), "owner": owner, "taken_until": 0, "expires_at": expires_at}
    tx.execute(insert(relays), row)


def bind(tx: Transaction, relay_id: str, task_id: str, webhook_id: str, expires_at: float) -> None:
    """Attach a relay to its task. Any pushes that came before the task was known are now due."""
    due_at = time.time() if last_number(tx, relay_id) else None
    _set(tx, relay_id, task_id=task_id, webhook_id=webhook_id, expires_at=expires_at, due_at=due_at)


def find(tx: Transaction, upstream: str, relay_id: str) -> StoredRelay | None:
    row = tx.execute(_RELAYS.where(relays.c.id == relay_id, relays.c.upstream == upstream)).first()
    return StoredRelay(*row) if row else None


def remove(tx: Transaction, relay_id: str) -> None:
    tx.execute(delete(pushes).where(pushes.c.relay == relay_id))
    tx.execute(delete(relays).where(relays.c.id == relay_id))


def remove_named(tx: Transaction, upstream: str, owner: str, task_id: str, webhook_id: str) -> None:
    query = select(relays.c.id).filter_by(
        upstream=upstream, owner=owner, task_id=task_id, webhook_id=webhook_id
    )
    for relay_id in tx.scalars(query).all():
        remove(tx, relay_id)


def due(tx: Transaction, limit: int) -> list[StoredRelay]:
    now = time.time()
    query = _RELAYS.where(relays.c.due_at <= now, relays.c.taken_until <= now)
    return [StoredRelay(*row) for row in tx.execute(query.order_by(relays.c.due_at).limit(limit))]


def lease(tx: Transaction, relay_id: str, seconds: float) -> None:
    """Keep `due` from returning this relay to another process for a while."""
    _set(tx, relay_id, taken_until=time.time() + seconds)


def release(tx: Transaction, relay_id: str, seen: int, failures: int, due_at: float | None) -> None:
    """End a lease. Unless deliveries are failing, a push after number `seen` is due at once."""
    newer = select(pushes.c.number).where(_is_waiting(relay_id), pushes.c.number > seen)
    if not failures and tx.execute(newer.limit(1)).first():
        due_at = time.time()
    _set(tx, relay_id, attempts=failures, due_at=due_at, taken_until=0)


def last_number(tx: Transaction, relay_id: str) -> int:
    return tx.scalar(select(func.max(pushes.c.number)).where(pushes.c.relay == relay_id)) or 0


def number_of(tx: Transaction, relay_id: str, digest: str) -> int | None:
    """Return the number of the latest push that had this content, if there was one."""
    same = pushes.c.relay == relay_id, pushes.c.digest == digest
    number: int | None = tx.scalar(select(func.max(pushes.c.number)).where(*same))
    return number


def waiting_bytes(tx: Transaction, relay_id: str) -> int:
    size = func.sum(func.length(pushes.c.sealed))
    return tx.scalar(select(size).where(pushes.c.relay == relay_id)) or 0


def add_push(
    tx: Transaction, relay_id: str, push: StoredPush, digest: str, expires_at: float
) -> None:
    """Store a push. It is due now, unless its relay has no task yet or is waiting to retry."""
    row = {**push._asdict(), "relay": relay_id, "digest": digest, "expires_at": expires_at}
    tx.execute(insert(pushes), row)
    ready = relays.c.id == relay_id, relays.c.task_id.is_not(None), relays.c.attempts == 0
    tx.execute(update(relays).where(*ready), {"due_at": push.created_at})


def set_expiry(tx: Transaction, relay_id: str, expires_at: float) -> None:
    """Change when a relay expires, unless it has no task yet."""
    bound = relays.c.id == relay_id, relays.c.task_id.is_not(None)
    tx.execute(update(relays).where(*bound), {"expires_at": expires_at})


def waiting(tx: Transaction, relay_id: str, limit: int) -> list[StoredPush]:
    query = select(pushes.c.number, pushes.c.created_at, pushes.c.sealed)
    query = query.where(_is_waiting(relay_id)).order_by(pushes.c.number).limit(limit)
    return [StoredPush(*row) for row in tx.execute(query)]


def acknowledge(tx: Transaction, relay_id: str, numbers: list[int]) -> None:
    """Erase these pushes. Their digests stay, so that a duplicate is still recognised."""
    done = update(pushes).where(pushes.c.relay == relay_id, pushes.c.number.in_(numbers))
    tx.execute(done, {"sealed": None})


def _is_waiting(relay_id: str) -> ColumnElement[bool]:
    return (pushes.c.relay == relay_id) & pushes.c.sealed.is_not(None)


def _set(tx: Transaction, relay_id: str, **values: object) -> None:
    tx.execute(update(relays).where(relays.c.id == relay_id), values)
