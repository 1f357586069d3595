"""What each caller has been given: labels, and keyed hashes of the identifiers in it. No text is kept."""

import time
from collections.abc import Collection, Mapping
from enum import StrEnum
from typing import Any, TypeAlias

from sqlalchemy import Connection, Row, bindparam, delete, func, select

from pratique.core import strictjson
from pratique.core.batches import Batches
from pratique.core.caller import Caller
from pratique.core.strictjson import Object
from pratique.keys.keyring import Keyring
from pratique.store.statements import insert_rows, timestamp_of
from pratique.store.store import Store
from pratique.store.tables import sightings as table

MAX_VALUES = 20_000
"""Of one caller: this many trusted, and this many untrusted."""
MAX_SHARED_VALUES = 4
"""A shared query tries every value with every owner."""


class Seen(StrEnum):
    LABEL = "label"
    TRUSTED = "trusted"
    UNTRUSTED = "untrusted"
    GAP = "gap"
    """Untrusted content held more than could be kept."""


Sightings: TypeAlias = Mapping[Seen, Mapping[str, Object]]
"""For each label or value, the newest operation that gave it."""

_VALUES = (Seen.TRUSTED, Seen.UNTRUSTED)
_COLUMNS = ("owner", "kind", "id", "subject", "source", "seen_at", "expires_at")
_RENEWING = " ON CONFLICT (owner, kind, id) DO UPDATE SET " + ", ".join(f"{c} = excluded.{c}" for c in _COLUMNS[4:])
_OWN = select(table).where(table.c.owner.in_(bindparam("owners", expanding=True)))
_SIGHTINGS = _OWN.where((table.c.kind == Seen.LABEL) | (table.c.kind == Seen.GAP)).union_all(
    _OWN.where(table.c.kind.in_(_VALUES), table.c.id.in_(bindparam("ids", expanding=True)))
)
_COUNT = select(func.count()).where(
    table.c.owner == bindparam("owner"), table.c.kind == bindparam("kind"), table.c.seen_at > bindparam("since")
)


class History:
    def __init__(self, store: Store, keyring: Keyring) -> None:
        self._store = store
        self._keyring = keyring
        self._batches = Batches(self._rows_of_each)

    async def note(self, caller: Caller, seen: Mapping[Seen, Collection[str]], source: Object, window: float) -> None:
        now = time.time()
        about = caller.subject, strictjson.dumps(source).decode(), now, now + min(window, 1e10)

        def keep(connection: Connection) -> None:
            ids = {kind: set(self._blinded(caller, each) if kind in _VALUES else each) for kind, each in seen.items()}
            for kind in (kind for kind in _VALUES if ids.get(kind)):
                kept = connection.execute(_COUNT, {"owner": caller.key, "since": now - window, "kind": kind})
                if kept.scalar_one() + len(ids[kind]) > MAX_VALUES:
                    ids |= {kind: set(), **({Seen.GAP: {""}} if kind is Seen.UNTRUSTED else {})}
            rows = [(caller.key, kind.value, one, *about) for kind, each in ids.items() for one in each]
            insert_rows(connection, table.name, _COLUMNS, rows, _RENEWING)

        await self._store.write(keep)

    async def look_up(self, caller: Caller, values: Collection[str], window: float) -> Sightings:
        """All the caller's labels, and the sightings of these values. It is never cached: another process may write."""
        names, since = self._blinded(caller, values), time.time() - window
        found: dict[Seen, dict[str, Object]] = {kind: {} for kind in Seen}
        for row in await self._batches.answer((caller.key, names), is_small=len(names) <= MAX_SHARED_VALUES):
            if row.seen_at > since and (row.kind not in _VALUES or row.id in names):
                found[Seen(row.kind)][names.get(row.id, row.id)] = _source(row.source, row.seen_at)
        return found

    async def labels(self, window: float) -> list[Object]:
        """Of every caller, for a person to read."""
        query = select(table).where(table.c.kind == Seen.LABEL, table.c.seen_at > time.time() - window)
        query = query.order_by(table.c.subject, table.c.id).limit(10_000)
        rows = await self._store.read(lambda connection: connection.execute(query).all())
        return [{"subject": row.subject, "label": row.id, **_source(row.source, row.seen_at)} for row in rows]

    async def _rows_of_each(self, questions: list[tuple[str, Collection[str]]]) -> list[list[Row[Any]]]:
        """For each owner and its ids, rows that are all that owner's. Some may be for another of its calls."""
        own: dict[str, list[Row[Any]]] = {owner: [] for owner, _ in questions}
        asked = {"owners": list(own), "ids": list({one for _, ids in questions for one in ids})}
        for row in await self._store.read(lambda connection: connection.execute(_SIGHTINGS, asked).all()):
            own[row.owner].append(row)
        return [own[owner] for owner, _ in questions]

    def _blinded(self, caller: Caller, values: Collection[str]) -> dict[str, str]:
        return {self._keyring.blind(f"{caller.key} {value}"): value for value in values}


def clear(subject: str | None, connection: Connection) -> None:
    connection.execute(delete(table) if subject is None else delete(table).where(table.c.subject == subject))


def _source(source: str, seen_at: float) -> Object:
    return {**strictjson.loads(source.encode()), "time": timestamp_of(seen_at)}
