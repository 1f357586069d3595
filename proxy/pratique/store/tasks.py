"""The table of A2A tasks, with what was last seen of each and when to poll it next."""

import time
from typing import NamedTuple

from sqlalchemy import insert, select, update

from pratique.store.tables import tasks
from pratique.store.transactions import Transaction


class StoredTask(NamedTuple):
    upstream: str
    owner: str
    id: str
    operation_id: str
    """The operation that created the task."""
    viewer: bytes
    """The encrypted client, as whom the task is polled."""
    standing: str
    """The state and the artifacts' digests that were last recorded, as JSON."""
    created_at: float
    due_at: float | None
    expires_at: float


_TASKS = select(*(tasks.c[name] for name in StoredTask._fields))


def find(tx: Transaction, upstream: str, owner: str, task_id: str) -> StoredTask | None:
    row = tx.execute(_TASKS.filter_by(upstream=upstream, owner=owner, id=task_id)).first()
    return StoredTask(*row) if row else None


def save(tx: Transaction, task: StoredTask) -> None:
    """Add a task, or update what can change in one that exists."""
    own = update(tasks).filter_by(upstream=task.upstream, owner=task.owner, id=task.id)
    changes = {"standing": task.standing, "due_at": task.due_at, "expires_at": task.expires_at}
    if not tx.execute(own, changes).rowcount:
        tx.execute(insert(tasks), task._asdict())


def due(tx: Transaction, limit: int) -> list[StoredTask]:
    query = _TASKS.where(tasks.c.due_at <= time.time()).order_by(tasks.c.due_at).limit(limit)
    return [StoredTask(*row) for row in tx.execute(query)]
