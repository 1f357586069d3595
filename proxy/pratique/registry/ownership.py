"""Which caller an upstream has handed each task to. It is kept in the store, so it outlasts a restart."""

import time
from collections.abc import Collection

from sqlalchemy import ColumnElement, Connection, delete, func, insert, select

from pratique.core import strictjson
from pratique.core.exchange import Held
from pratique.core.strictjson import Object
from pratique.store.store import Store
from pratique.store.tables import holdings as table

MAX_HOLDINGS = 10_000
"""Of one caller at one upstream. The oldest makes room."""


class Ownership:
    """Unless it is `sole`, an id is unique only to its owner: two children may both count their tasks from one."""

    def __init__(self, store: Store) -> None:
        self._store = store

    async def grant(self, upstream: str, owner: str, handed: Collection[Held], origin: Object) -> bool:
        """`origin` says which operation made them. Nothing is granted if one is another's alone."""
        theirs = (table.c.upstream == upstream) & (table.c.owner == owner)
        others = (table.c.upstream == upstream) & (table.c.owner != owner)
        row = {"upstream": upstream, "owner": owner, "origin": strictjson.dumps(origin).decode()}

        def store(connection: Connection) -> bool:
            for held in handed:
                if held.sole and connection.execute(select(table.c.id).where(others, _is(held))).first():
                    return False
            for held in handed:
                connection.execute(delete(table).where(theirs, _is(held)))
                if connection.execute(select(func.count()).where(theirs)).scalar_one() >= MAX_HOLDINGS:
                    oldest = connection.execute(select(func.min(table.c.created_at)).where(theirs)).scalar_one()
                    connection.execute(delete(table).where(theirs, table.c.created_at == oldest))
                connection.execute(insert(table), {**row, "kind": held.kind, "id": held.id, "created_at": time.time()})
            return True

        return await self._store.write(store, sync=True)

    async def owned(self, upstream: str, owner: str, kind: str, ids: Collection[str]) -> dict[str, Object]:
        """The origin of each of `ids` that the owner holds."""
        query = select(table.c.id, table.c.origin).filter_by(upstream=upstream, owner=owner, kind=kind)
        wanted = set(ids)
        # A statement takes only so many values, and an owner holds only so many ids.
        query = query.where(table.c.id.in_(wanted)) if len(wanted) <= MAX_HOLDINGS else query
        rows = await self._store.read(lambda connection: connection.execute(query).all())
        return {row.id: strictjson.loads(row.origin.encode()) for row in rows if row.id in wanted}


def _is(held: Held) -> ColumnElement[bool]:
    return (table.c.kind == held.kind) & (table.c.id == held.id)
