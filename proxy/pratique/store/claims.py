"""The table of idempotency claims. `idempotency/claims.py` says what a claim means."""

import time
from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import delete, insert, select, update

from pratique.store.proofs import Proofs
from pratique.store.tables import claims, writers
from pratique.store.transactions import Transaction


class ClaimRow(NamedTuple):
    id: str
    payload: str
    operation_id: str
    writer: str
    state: str
    expires_at: float


def get(tx: Transaction, proofs: Proofs, claim_id: str) -> tuple[ClaimRow, bool, float] | None:
    """Return an unexpired claim, whether it is authentic, and when its writer's lease ends."""
    lease = select(writers.c.expires_at).where(writers.c.id == claims.c.writer).scalar_subquery()
    query = select(claims, lease.label("lease")).where(claims.c.id == claim_id)
    if row := tx.execute(query.where(claims.c.expires_at > time.time())).first():
        return ClaimRow._make(row[:-2]), proofs.is_authentic(claims, row), row.lease or 0
    return None


def in_state(tx: Transaction, ids: Collection[str], state: str, lease: float) -> set[str]:
    """Return the ids of the claims in a state whose writers' leases last until a given time."""
    alive = claims.c.writer.in_(select(writers.c.id).where(writers.c.expires_at >= lease))
    wanted = claims.c.id.in_(ids), claims.c.state == state, claims.c.expires_at > time.time()
    return set(tx.scalars(select(claims.c.id).where(*wanted, alive)))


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
