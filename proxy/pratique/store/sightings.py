"""The table of sightings, which are the labels and hashed identifiers that callers were given."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from sqlalchemy import bindparam, delete, func, select

from pratique.store.statements import insert_rows
from pratique.store.tables import sightings
from pratique.store.transactions import Transaction

MAX_LISTED = 10_000


class Sighting(NamedTuple):
    owner: str
    kind: str
    id: str
    subject: str
    source: str
    seen_at: float
    expires_at: float


# Calls run these statements, so they are built only once.
_RENEWING = " ON CONFLICT (owner, kind, id) DO UPDATE SET " + ", ".join(
    f"{column} = excluded.{column}" for column in ("source", "seen_at", "expires_at")
)
_kind = sightings.c.kind
_OWN = select(sightings).where(sightings.c.owner.in_(bindparam("owners", expanding=True)))
_WANTED = _OWN.where((_kind == "label") | (_kind == "gap")).union_all(
    _OWN.where(
        _kind.in_(("trusted", "untrusted", "field", "host")),
        sightings.c.id.in_(bindparam("ids", expanding=True)),
    )
)
_COUNT = select(func.count()).where(
    sightings.c.owner == bindparam("owner"),
    _kind == bindparam("kind"),
    sightings.c.seen_at > bindparam("since"),
)


def put(tx: Transaction, rows: Sequence[Sequence[Any]]) -> None:
    """Add or renew sightings. Each row has the fields of `Sighting`."""
    insert_rows(tx, sightings.name, Sighting._fields, rows, _RENEWING)


def count(tx: Transaction, owner: str, kind: str, since: float) -> int:
    return tx.execute(_COUNT, {"owner": owner, "kind": kind, "since": since}).scalar_one()


def of_owners(tx: Transaction, owners: Collection[str], ids: Collection[str]) -> list[Sighting]:
    """Return all labels and gaps of these owners, and their sightings of these identifiers."""
    found = tx.execute(_WANTED, {"owners": list(owners), "ids": list(ids)}).all()
    return list(map(Sighting._make, found))


def labels(tx: Transaction, since: float) -> list[Sighting]:
    query = select(sightings).where(_kind == "label", sightings.c.seen_at > since).limit(MAX_LISTED)
    return list(map(Sighting._make, tx.execute(query.order_by("subject", "id"))))


def clear(subject: str | None, tx: Transaction) -> None:
    """Forget the history of the callers with this subject, or of all if it is None."""
    every = delete(sightings)
    tx.execute(every if subject is None else every.filter_by(subject=subject))
