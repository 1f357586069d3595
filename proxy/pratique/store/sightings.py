"""The table of sightings, which are the labels and hashed identifiers that callers were given."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from sqlalchemy import delete, func, select

from pratique.store.statements import insert_rows, select_rows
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


# Calls run these statements, so they go straight to the driver.
_RENEWING = " ON CONFLICT (owner, kind, id) DO UPDATE SET " + ", ".join(
    f"{column} = excluded.{column}" for column in ("source", "seen_at", "expires_at")
)
_OWN = f"SELECT {', '.join(Sighting._fields)} FROM sightings WHERE owner IN ({{}}) AND "
_SUMMARY = _OWN + "kind IN ('label', 'gap', 'tally')"
_VALUES = _OWN + "kind IN ('trusted', 'untrusted', 'field', 'host') AND id IN ({})"


def put(tx: Transaction, rows: Sequence[Sequence[Any]]) -> None:
    """Add or renew sightings. Each row has the fields of `Sighting`."""
    insert_rows(tx, sightings.name, Sighting._fields, rows, _RENEWING)


def count(tx: Transaction, owner: str, kind: str, since: float) -> int:
    query = select(func.count()).select_from(sightings).where(sightings.c.seen_at > since)
    return tx.execute(query.filter_by(owner=owner, kind=kind)).scalar_one()


def of_owners(tx: Transaction, owners: Collection[str], ids: Collection[str]) -> list[Sighting]:
    """Return these owners' labels, gaps and tallies, and their sightings of these identifiers."""
    for_owners, for_ids = (",".join("?" * len(each)) for each in (owners, ids))
    query, values = _SUMMARY.format(for_owners), [*owners]
    if ids:
        query += " UNION ALL " + _VALUES.format(for_owners, for_ids)
        values += [*owners, *ids]
    return list(map(Sighting._make, select_rows(tx, query, values)))


def labels(tx: Transaction, since: float) -> list[Sighting]:
    query = select(sightings).filter_by(kind="label").where(sightings.c.seen_at > since)
    return list(map(Sighting._make, tx.execute(query.order_by("subject", "id").limit(MAX_LISTED))))


def clear(subject: str | None, tx: Transaction) -> None:
    """Forget the history of the callers with this subject, or of all if it is None."""
    every = delete(sightings)
    tx.execute(every if subject is None else every.filter_by(subject=subject))
