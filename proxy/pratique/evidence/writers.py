"""The processes that write evidence. Each holds a lease, and its row is removed when its chain ends."""

import time
from dataclasses import dataclass

from sqlalchemy import Connection, delete, insert, select

from pratique.core import strictjson
from pratique.core.strictjson import Object
from pratique.store.store import Store
from pratique.store.tables import writers


@dataclass(frozen=True)
class Writer:
    id: str
    role: str
    started_at: str
    status: Object
    """What it last announced."""


async def live_writers(store: Store) -> list[Writer]:
    """Oldest first. One that was killed is listed until its lease runs out."""
    live = select(writers).where(writers.c.expires_at > time.time()).order_by(writers.c.started_at)
    rows = await store.read(lambda connection: connection.execute(live).all())
    return [Writer(row.id, row.role, row.started_at, strictjson.loads(row.status.encode())) for row in rows]


def renew(connection: Connection, writer: Writer, expires_at: float, settled: int) -> None:
    """Every intent up to the sequence number `settled` has its receipt, so recovery need not look there."""
    release(connection, writer.id)
    row = {
        "id": writer.id,
        "role": writer.role,
        "started_at": writer.started_at,
        "expires_at": expires_at,
        "settled": settled,
        "status": strictjson.dumps(writer.status).decode(),
    }
    connection.execute(insert(writers), row)


def release(connection: Connection, writer_id: str) -> None:
    connection.execute(delete(writers).where(writers.c.id == writer_id))


def expired(connection: Connection) -> dict[str, int]:
    """Each expired writer's id, and how far it had settled."""
    rows = connection.execute(select(writers.c.id, writers.c.settled).where(writers.c.expires_at <= time.time()))
    return {row.id: row.settled for row in rows}
