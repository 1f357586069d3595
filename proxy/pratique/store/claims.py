"""The table of idempotency claims. `idempotency/claims.py` says what a claim means."""

import time
from collections.abc import Collection
from enum import StrEnum
from typing import NamedTuple

from sqlalchemy import ColumnElement, delete, insert, select, update

from pratique.store.proofs import Proofs
from pratique.store.tables import claims, writers
from pratique.store.transactions import Transaction

SILENCE = 22.0
"""A writer with fewer seconds than this left of its 30-second lease has missed a renewal.

A repeat then stops waiting for that writer's outcome.
"""


class ClaimState(StrEnum):
    RUNNING = "running"
    UNKNOWN = "unknown"
    DONE = "done"


class ClaimRow(NamedTuple):
    id: str
    payload: str
    operation_id: str
    writer: str
    state: str
    expires_at: float


def holder(proofs: Proofs, claim_id: str, tx: Transaction) -> ClaimRow | None:
    """Return the unexpired claim that has this id. It is `UNKNOWN` if its writer has died."""
    query = select(claims, _writer_is_alive().label("is_alive")).where(claims.c.id == claim_id)
    if (row := tx.execute(query.where(claims.c.expires_at > time.time())).first()) is None:
        return None
    claim, is_orphan = (
        ClaimRow._make(row[:-2]),
        row.state == ClaimState.RUNNING and not row.is_alive,
    )
    # An edited row could name another caller's result, so it allows no replay and no resending.
    is_known = proofs.is_authentic(claims, row) and not is_orphan
    return claim if is_known else claim._replace(state=ClaimState.UNKNOWN)


def still_running(ids: Collection[str], tx: Transaction) -> set[str]:
    """Return the claims that are worth waiting for. A waiter checks the proof afterwards."""
    running = claims.c.state == ClaimState.RUNNING.value, claims.c.expires_at > time.time()
    query = select(claims.c.id).where(claims.c.id.in_(ids), *running, _writer_is_alive())
    return set(tx.scalars(query))


def of_operation(tx: Transaction, proofs: Proofs, operation_id: str) -> list[ClaimRow]:
    """Return the authentic claims of an operation."""
    rows = tx.execute(select(claims).filter_by(operation_id=operation_id))
    return [ClaimRow._make(row[:-1]) for row in rows if proofs.is_authentic(claims, row)]


def add(tx: Transaction, proofs: Proofs, claim: ClaimRow) -> bool:
    """Store a claim, or return False if an unexpired one has its id."""
    tx.execute(delete(claims).where(claims.c.id == claim.id, claims.c.expires_at <= time.time()))
    if tx.execute(select(claims.c.id).where(claims.c.id == claim.id)).first():
        return False
    tx.execute(insert(claims), proofs.signed(claims, claim._asdict()))
    return True


def change(tx: Transaction, proofs: Proofs, claim: ClaimRow) -> None:
    """Store a claim's new state, unless another operation has taken its id since."""
    same = update(claims).filter_by(id=claim.id, operation_id=claim.operation_id)
    tx.execute(same.values(proofs.signed(claims, claim._asdict())))


def remove(tx: Transaction, **columns: str) -> None:
    """Remove the claims that have these values."""
    tx.execute(delete(claims).filter_by(**columns))


def _writer_is_alive() -> ColumnElement[bool]:
    alive = select(writers.c.id).where(writers.c.expires_at >= time.time() + SILENCE)
    return claims.c.writer.in_(alive)
