"""The tables of sign-ins to upstreams and of registered OAuth clients. Both hold encrypted data."""

import time

from sqlalchemy import ColumnElement, delete, insert, select, true, update

from pratique.store.tables import logins, registrations
from pratique.store.transactions import Transaction


def get(tx: Transaction, upstream: str, owner: str) -> bytes | None:
    sealed: bytes | None = tx.scalar(select(logins.c.sealed).where(_is(upstream, owner)))
    return sealed


def put(tx: Transaction, upstream: str, owner: str, subject: str, sealed: bytes) -> None:
    tx.execute(delete(logins).where(_is(upstream, owner)))
    row = {"upstream": upstream, "owner": owner, "subject": subject, "sealed": sealed}
    tx.execute(insert(logins), {**row, "taken_until": 0})


def remove(
    tx: Transaction, upstream: str, owner: str | None, subject: str | None
) -> dict[str, bytes]:
    """Delete the sign-ins of one owner, one subject or everybody, and return them by owner."""
    chosen = (
        logins.c.owner == owner if owner else logins.c.subject == subject if subject else true()
    )
    query = delete(logins).where(logins.c.upstream == upstream, chosen).returning(logins)
    return {row.owner: row.sealed for row in tx.execute(query)}


def lease(tx: Transaction, upstream: str, owner: str, sealed: bytes, seconds: float) -> bool:
    """Take the sole right to refresh a sign-in, unless it has changed or is leased already."""
    now = time.time()
    is_free = _is(upstream, owner), logins.c.sealed == sealed, logins.c.taken_until <= now
    return tx.execute(update(logins).where(*is_free).values(taken_until=now + seconds)).rowcount > 0


def release(tx: Transaction, upstream: str, owner: str, old: bytes, new: bytes | None) -> bool:
    """End a lease by storing `new`, or by deleting the sign-in if `new` is None.

    Return false, and change nothing, if the sign-in was replaced or removed in the meantime.
    """
    change = delete(logins) if new is None else update(logins).values(sealed=new, taken_until=0)
    return tx.execute(change.where(_is(upstream, owner), logins.c.sealed == old)).rowcount > 0


def registration(tx: Transaction, key: str) -> bytes | None:
    sealed: bytes | None = tx.scalar(
        select(registrations.c.sealed).where(registrations.c.id == key)
    )
    return sealed


def put_registration(tx: Transaction, key: str, sealed: bytes, expires_at: float) -> None:
    """Store a registered client in place of any other. Each sign-in keeps its own client's copy."""
    tx.execute(delete(registrations).where(registrations.c.id == key))
    tx.execute(insert(registrations), {"id": key, "sealed": sealed, "expires_at": expires_at})


def _is(upstream: str, owner: str) -> ColumnElement[bool]:
    return (logins.c.upstream == upstream) & (logins.c.owner == owner)
