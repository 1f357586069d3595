"""The table that says which caller owns each id that an upstream has handed out."""

import time

from sqlalchemy import delete, func, insert, select

from pratique.core import strictjson
from pratique.core.exchange import OwnedId
from pratique.core.strictjson import Object
from pratique.store.proofs import Proofs
from pratique.store.tables import holdings
from pratique.store.transactions import Transaction

MAX_HOLDINGS = 10_000
"""One caller owns at most this many ids at one upstream. The oldest is dropped for a new one."""


def has_other_owner(tx: Transaction, upstream: str, owner: str, held: OwnedId) -> bool:
    same = select(holdings.c.id).filter_by(upstream=upstream, kind=held.kind, id=held.id)
    return tx.execute(same.where(holdings.c.owner != owner)).first() is not None


def put(
    tx: Transaction, proofs: Proofs, upstream: str, owner: str, held: OwnedId, origin: Object
) -> None:
    key = {"upstream": upstream, "owner": owner, "kind": held.kind, "id": held.id}
    tx.execute(delete(holdings).filter_by(**key))
    theirs = (holdings.c.upstream == upstream) & (holdings.c.owner == owner)
    summary = select(func.count(), func.min(holdings.c.created_at)).where(theirs)
    count, oldest = tx.execute(summary).one()
    if count >= MAX_HOLDINGS:
        tx.execute(delete(holdings).where(theirs, holdings.c.created_at == oldest))
    row = {**key, "origin": strictjson.dumps(origin).decode(), "created_at": time.time()}
    tx.execute(insert(holdings), proofs.signed(holdings, row))


def origins(
    tx: Transaction, proofs: Proofs, upstream: str, owner: str, kind: str, ids: set[str]
) -> dict[str, Object]:
    """Return the origin of each of `ids` that an authentic row gives to this owner."""
    query = select(holdings).filter_by(upstream=upstream, owner=owner, kind=kind)
    # A statement takes a limited number of values. For more, it is cheaper to read all the rows.
    if len(ids) <= MAX_HOLDINGS:
        query = query.where(holdings.c.id.in_(ids))
    return {
        row.id: strictjson.loads(row.origin.encode())
        for row in tx.execute(query)
        if row.id in ids and proofs.is_authentic(holdings, row)
    }
