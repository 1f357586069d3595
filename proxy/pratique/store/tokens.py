"""Stores the caller tokens of the built-in issuer. It holds only their digests."""

import time
from dataclasses import asdict, dataclass

from sqlalchemy import delete, insert, select

from pratique.core import strictjson
from pratique.core.strictjson import Object
from pratique.store.proofs import Proofs
from pratique.store.store import Store
from pratique.store.tables import tokens
from pratique.store.transactions import Transaction
from pratique.store.withdrawals import Withdrawals


@dataclass(frozen=True)
class IssuedToken:
    id: str
    claims: Object
    """Holds `sub`, `tenant`, `groups`, `roles`, `scopes` and `upstreams` (empty for all)."""
    expires_at: float
    digest: str


@dataclass(frozen=True)
class Tokens:
    store: Store
    proofs: Proofs
    withdrawals: Withdrawals

    def place(self, issued: IssuedToken, tx: Transaction) -> None:
        row = {**asdict(issued), "claims": strictjson.dumps(issued.claims).decode()}
        tx.execute(insert(tokens), self.proofs.signed(tokens, row))

    def revoke(self, issued: IssuedToken, tx: Transaction) -> None:
        tx.execute(delete(tokens).where(tokens.c.id == issued.id))
        self.withdrawals.add(tx, "token", [issued.id], issued.expires_at)

    async def listed(self, name: str | None = None) -> list[IssuedToken]:
        """Return the authentic tokens that are in force, or only the one whose id is `name`."""
        query = (
            select(tokens).where(tokens.c.expires_at > time.time()).order_by(tokens.c.expires_at)
        )
        if name is not None:
            query = query.where(tokens.c.id == name)
        rows = await self.store.read(lambda tx: tx.execute(query).all())
        withdrawn = await self.withdrawals.current()
        return [
            IssuedToken(row.id, strictjson.loads(row.claims.encode()), row.expires_at, row.digest)
            for row in rows
            if self.proofs.is_authentic(tokens, row) and not withdrawn.has("token", row.id)
        ]
