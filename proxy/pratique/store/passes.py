"""The table of console passes: one-time links, browser sessions and API tokens."""

import time

from sqlalchemy import delete, insert, select, true

from pratique.core import strictjson
from pratique.core.strictjson import Object
from pratique.store.proofs import Proofs
from pratique.store.tables import passes
from pratique.store.transactions import Transaction


def add(
    tx: Transaction, proofs: Proofs, pass_id: str, kind: str, holder: Object, expires_at: float
) -> None:
    row = {"id": pass_id, "kind": kind, "holder": strictjson.dumps(holder).decode()}
    tx.execute(insert(passes), proofs.signed(passes, {**row, "expires_at": expires_at}))


def holder(tx: Transaction, proofs: Proofs, pass_id: str, kind: str) -> Object | None:
    """Return the holder of a pass, unless it is missing, has expired or has no valid proof."""
    query = select(passes).where(
        passes.c.id == pass_id, passes.c.kind == kind, passes.c.expires_at > time.time()
    )
    row = tx.execute(query).first()
    if not row or not proofs.is_authentic(passes, row):
        return None
    return dict(strictjson.loads(row.holder.encode()))


def remove(tx: Transaction, proofs: Proofs, pass_id: str | None) -> dict[str, float]:
    """Delete one pass, or all for None, and return the expiry of each authentic one by its id."""
    chosen = true() if pass_id is None else passes.c.id == pass_id
    rows = tx.execute(delete(passes).where(chosen).returning(passes)).all()
    return {row.id: row.expires_at for row in rows if proofs.is_authentic(passes, row)}
