"""A claim says that an operation has been sent, so that a repeat of it is answered or refused, and not sent too."""

import time
from dataclasses import dataclass
from enum import StrEnum

from sqlalchemy import Connection, delete, insert, select, update

from pratique.core.exchange import UpstreamError
from pratique.core.strictjson import Object
from pratique.effects.stakes import Contended, Ending
from pratique.store.payloads import Payloads
from pratique.store.store import Store
from pratique.store.tables import claims as table
from pratique.store.tables import writers

NEVER = 1e12
SILENCE = 22.0
"""Seconds of lease left, of 30, at which a writer has missed its renewal. Its outcomes are then not waited for."""


class State(StrEnum):
    RUNNING = "running"
    UNKNOWN = "unknown"
    DONE = "done"


@dataclass(frozen=True)
class Earlier:
    operation_id: str
    payload: str
    state: State
    expires_at: float


class Claims:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def earlier(self, claim_id: str) -> Earlier | None:
        now = time.time()
        joined = table.outerjoin(writers, writers.c.id == table.c.writer)
        query = select(table, writers.c.expires_at.label("lease")).select_from(joined)
        query = query.where(table.c.id == claim_id, table.c.expires_at > now)
        row = await self._store.read(lambda connection: connection.execute(query).first())
        if row is None:
            return None
        is_orphan = row.state == State.RUNNING and (row.lease or 0) < now + SILENCE
        return Earlier(row.operation_id, row.payload, State.UNKNOWN if is_orphan else State(row.state), row.expires_at)


@dataclass(frozen=True)
class Claim:
    id: str
    payload: str
    operation_id: str
    writer: str
    keyed: bool
    """A keyed claim keeps its outcome, for repeats. One without a key lasts only while the host may be in doubt."""
    deadline: float
    lifetime: float
    payloads: Payloads

    def place(self, connection: Connection) -> None:
        connection.execute(delete(table).where(table.c.id == self.id, table.c.expires_at <= time.time()))
        if connection.execute(select(table.c.id).where(table.c.id == self.id)).first():
            raise Contended
        row = {"id": self.id, "payload": self.payload, "operation_id": self.operation_id, "writer": self.writer}
        expires_at = NEVER if self.keyed else min(self.deadline + self.lifetime, NEVER)
        connection.execute(insert(table).values(**row, state=State.RUNNING, expires_at=expires_at))

    def settle(self, connection: Connection, ending: Ending) -> None:
        mine = (table.c.id == self.id) & (table.c.operation_id == self.operation_id)
        if not (ending.unknown or ending.undelivered or (self.keyed and ending.acted)):
            connection.execute(delete(table).where(mine))
            return
        expires_at = NEVER if self.keyed and ending.unknown else min(time.time() + self.lifetime, NEVER)
        state = State.UNKNOWN if ending.unknown else State.DONE
        connection.execute(update(table).where(mine).values(state=state, expires_at=expires_at))
        if self.keyed and (outcome := _outcome(ending)):
            self.payloads.put(connection, self.operation_id, "result", outcome)


def resolve(connection: Connection, operation_id: str, *, happened: bool, lifetime: float) -> None:
    """A person has found out. What did not happen may be sent again."""
    its = table.c.operation_id == operation_id
    if not happened:
        connection.execute(delete(table).where(its))
        return
    connection.execute(update(table).where(its).values(state=State.DONE))
    expires_at = min(time.time() + lifetime, NEVER)
    connection.execute(update(table).where(its, table.c.expires_at == NEVER).values(expires_at=expires_at))


def _outcome(ending: Ending) -> Object | None:
    if ending.answer is None:
        return None
    kind = "error" if isinstance(ending.answer, UpstreamError) else "result"
    return {kind: ending.answer.body, "revision": ending.answer.offer.survey.revision}
