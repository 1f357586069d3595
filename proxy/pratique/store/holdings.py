"""Remembers which caller owns each id that an upstream has handed out, also across a restart."""

import time
from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy import delete, func, insert, select

from pratique.core import strictjson
from pratique.core.exchange import OwnedId
from pratique.core.strictjson import Object
from pratique.store.proofs import Proofs
from pratique.store.store import Store
from pratique.store.tables import holdings
from pratique.store.transactions import Transaction

MAX_HOLDINGS = 10_000
"""One caller owns at most this many ids at one upstream. The oldest is dropped for a new one."""


@dataclass(frozen=True)
class Ownership:
    """Holds the owner of each id.

    Two callers may own the same id unless it is `sole`, because each may have its own child
    process, and both children may count their tasks from one.
    """

    store: Store
    proofs: Proofs

    async def grant(
        self, upstream: str, owner: str, handed: Collection[OwnedId], origin: Object
    ) -> bool:
        """Give ids to an owner, or give none and return False if another owns a `sole` one.

        `origin` describes the operation that created them.
        """
        others = select(holdings.c.id).filter_by(upstream=upstream).where(holdings.c.owner != owner)

        def write(tx: Transaction) -> bool:
            for held in handed:
                if held.sole and tx.execute(others.filter_by(kind=held.kind, id=held.id)).first():
                    return False
            for held in handed:
                self._put(tx, upstream, owner, held, origin)
            return True

        return await self.store.write(write, sync=True)

    async def owned(
        self, upstream: str, owner: str, kind: str, ids: Collection[str]
    ) -> dict[str, Object]:
        """Return the origin of each of `ids` that an authentic row gives to this owner."""
        query, wanted = (
            select(holdings).filter_by(upstream=upstream, owner=owner, kind=kind),
            set(ids),
        )
        # A statement takes a limited number of values. For more, it is cheaper to read all rows.
        if len(wanted) <= MAX_HOLDINGS:
            query = query.where(holdings.c.id.in_(wanted))
        return await self.store.read(
            lambda tx: {
                row.id: strictjson.loads(row.origin.encode())
                for row in tx.execute(query)
                if row.id in wanted and self.proofs.is_authentic(holdings, row)
            }
        )

    def _put(
        self, tx: Transaction, upstream: str, owner: str, held: OwnedId, origin: Object
    ) -> None:
        key = {"upstream": upstream, "owner": owner, "kind": held.kind, "id": held.id}
        tx.execute(delete(holdings).filter_by(**key))
        theirs = (holdings.c.upstream == upstream) & (holdings.c.owner == owner)
        summary = select(func.count(), func.min(holdings.c.created_at)).where(theirs)
        count, oldest = tx.execute(summary).one()
        if count >= MAX_HOLDINGS:
            tx.execute(delete(holdings).where(theirs, holdings.c.created_at == oldest))
        row = {**key, "origin": strictjson.dumps(origin).decode(), "created_at": time.time()}
        tx.execute(insert(holdings), self.proofs.signed(holdings, row))
