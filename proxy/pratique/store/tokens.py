"""The table of caller tokens from the built-in issuer. It holds only their digests."""

import time
from dataclasses import asdict, dataclass

from sqlalchemy import delete, insert, select

from pratique.core import strictjson
from pratique.core.strictjson import Object
from pratique.store.proofs import Proofs
from pratique.store.tables import tokens
from pratique.store.transactions import Transaction


@dataclass(frozen=True)
class IssuedToken:
    id: str
    claims: Object
    """Holds `sub`, `tenant`, `groups`, `roles`, `scopes` and `upstreams` (empty for all)."""
    expires_at: float
    digest: str


def add(tx: Transaction, proofs: Proofs, issued: IssuedToken) -> None:
    row = {**asdict(issued), "claims": strictjson.dumps(issued.claims).decode()}
    tx.execute(insert(tokens), proofs.signed(tokens, row))


def remove(tx: Transaction, token_id: str) -> None:
    tx.execute(delete(tokens).where(tokens.c.id == token_id))


def unexpired(tx: Transaction, proofs: Proofs, token_id: str | None) -> list[IssuedToken]:
    """Return the token with this id, or all for None. A row with no valid proof is left out."""
    query = select(tokens).where(tokens.c.expires_at > time.time()).order_by(tokens.c.expires_at)
    if token_id is not None:
        query = query.where(tokens.c.id == token_id)
    return [
        IssuedToken(row.id, strictjson.loads(row.claims.encode()), row.expires_at, row.digest)
        for row in tx.execute(query).all()
        if proofs.is_authentic(tokens, row)
    ]
