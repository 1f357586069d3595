"""The table of idempotency claims. `idempotency/claims.py` says what a claim means."""

import time
from collections.abc import Collection
from enum import StrEnum
from typing import NamedTuple

from sqlalchemy import delete, select

from pratique.store.proofs import Proofs
from pratique.store.statements import change_rows, select_rows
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


# Calls run these statements, so they go straight to the driver.
_COLUMNS = ", ".join((*ClaimRow._fields, "proof"))
_HOLDER = (
    f"SELECT {_COLUMNS}, writer IN (SELECT id FROM writers WHERE expires_at >= ?) "
    "FROM claims WHERE id = ? AND expires_at > ?"
)
_ADD = (
    f"INSERT INTO claims ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET "
    + ", ".join(f"{column} = excluded.{column}" for column in (*ClaimRow._fields[1:], "proof"))
    + " WHERE claims.expires_at <= ?"
)
_CHANGE = (
    f"UPDATE claims SET ({_COLUMNS}) = (?, ?, ?, ?, ?, ?, ?) WHERE id = ? AND operation_id = ?"
)


def holder(proofs: Proofs, claim_id: str, tx: Transaction) -> ClaimRow | None:
    """Return the unexpired claim that has this id. It is `UNKNOWN` if its writer has died."""
    if not (rows := select_rows(tx, _HOLDER, (time.time() + SILENCE, claim_id, time.time()))):
        return None
    *fields, proof, is_alive = rows[0]
    claim = ClaimRow._make(fields)
    is_orphan = claim.state == ClaimState.RUNNING and not is_alive
    # An edited row could name another caller's result, so it allows no replay and no resending.
    is_known = proofs.is_authentic(claims, {**claim._asdict(), "proof": proof}) and not is_orphan
    return claim if is_known else claim._replace(state=ClaimState.UNKNOWN)


def still_running(ids: Collection[str], tx: Transaction) -> set[str]:
    """Return the claims that are worth waiting for. A waiter checks the proof afterwards."""
    running = claims.c.state == ClaimState.RUNNING.value, claims.c.expires_at > time.time()
    alive = select(writers.c.id).where(writers.c.expires_at >= time.time() + SILENCE)
    query = select(claims.c.id).where(claims.c.id.in_(ids), *running, claims.c.writer.in_(alive))
    return set(tx.scalars(query))


def of_operation(tx: Transaction, proofs: Proofs, operation_id: str) -> list[ClaimRow]:
    """Return the authentic claims of an operation."""
    rows = tx.execute(select(claims).filter_by(operation_id=operation_id))
    return [ClaimRow._make(row[:-1]) for row in rows if proofs.is_authentic(claims, row)]


def add(tx: Transaction, proofs: Proofs, claim: ClaimRow) -> bool:
    """Store a claim, or return False if an unexpired one has its id."""
    row = proofs.signed(claims, claim._asdict())
    return change_rows(tx, _ADD, (*row.values(), time.time())) > 0


def change(tx: Transaction, proofs: Proofs, claim: ClaimRow) -> None:
    """Store a claim's new state, unless another operation has taken its id since."""
    row = proofs.signed(claims, claim._asdict())
    change_rows(tx, _CHANGE, (*row.values(), claim.id, claim.operation_id))


def remove(tx: Transaction, **columns: str) -> None:
    """Remove the claims that have these values."""
    tx.execute(delete(claims).filter_by(**columns))
