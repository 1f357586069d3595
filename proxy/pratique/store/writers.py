"""The table of processes that write evidence. Each row is a lease, and goes when its chain ends."""

import time
from dataclasses import dataclass

from sqlalchemy import Connection, delete, select

from pratique.core import strictjson
from pratique.core.strictjson import Object
from pratique.store.proofs import Proofs
from pratique.store.statements import replace_row
from pratique.store.store import Store
from pratique.store.tables import writers


@dataclass(frozen=True)
class Writer:
    id: str
    role: str
    started_at: str
    status: Object
    """This is what the writer last announced."""


async def live_writers(store: Store, proofs: Proofs) -> list[Writer]:
    """Return the running writers, oldest first. A killed one is listed until its lease ends."""
    live = select(writers).where(writers.c.expires_at > time.time()).order_by(writers.c.started_at)
    rows = await store.read(lambda connection: connection.execute(live).all())
    # A forged row could name an address, to which a link that signs in to the console would lead.
    return [
        Writer(row.id, row.role, row.started_at, strictjson.loads(row.status.encode()))
        for row in rows
        if proofs.is_authentic(writers, row)
    ]


def renew(
    connection: Connection, proofs: Proofs, writer: Writer, expires_at: float, settled: int
) -> None:
    """Store a writer's lease.

    Every intent up to the sequence number `settled` has its receipt, so recovery need not look
    there.
    """
    row = {
        "id": writer.id,
        "role": writer.role,
        "started_at": writer.started_at,
        "expires_at": expires_at,
        "settled": settled,
        "status": strictjson.dumps(writer.status).decode(),
    }
    replace_row(connection, writers, proofs.signed(writers, row))


def release(connection: Connection, writer_id: str) -> None:
    connection.execute(delete(writers).where(writers.c.id == writer_id))


def expired(connection: Connection) -> dict[str, int]:
    """Return the id of each writer whose lease has expired, with its `settled`."""
    rows = connection.execute(
        select(writers.c.id, writers.c.settled).where(writers.c.expires_at <= time.time())
    )
    return {row.id: row.settled for row in rows}
