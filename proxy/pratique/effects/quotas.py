"""Rates and places that are counted in the store, so that several replicas share one limit."""

import time
from collections.abc import Sequence

from sqlalchemy import Connection, delete, func, insert, select

from pratique.store.statements import insert_rows
from pratique.store.store import Store
from pratique.store.tables import buckets, places, writers


class Quotas:
    def __init__(self, store: Store, writer: str) -> None:
        self._store = store
        self._writer = writer

    async def charge(self, limits: Sequence[tuple[str, float, float]]) -> tuple[int, float] | None:
        """Each limit is a key, a rate and a burst. Takes one from all, or gives an empty one and its wait."""

        def take(connection: Connection) -> tuple[int, float] | None:
            now, rows = time.time(), []
            for index, (key, rate, burst) in enumerate(limits):
                # A bucket is kept as the moment at which it will be full again, when its row may go.
                full_at = max(now, connection.scalar(select(buckets.c.expires_at).where(buckets.c.id == key)) or 0)
                if (wait := full_at - now - (burst - 1) / rate) > 0:
                    return index, wait
                rows.append((key, full_at + 1 / rate))
            renewing = " ON CONFLICT (id) DO UPDATE SET expires_at = excluded.expires_at"
            insert_rows(connection, buckets.name, ("id", "expires_at"), rows, renewing)
            return None

        return await self._store.write(take)

    async def enter(self, key: str, holder: str, most: int, until: float) -> bool:
        """The places of a replica that has died come free with its lease."""

        def take(connection: Connection) -> bool:
            now = time.time()
            alive = places.c.writer.in_(select(writers.c.id).where(writers.c.expires_at > now))
            taken = select(func.count()).where(places.c.id == key, places.c.expires_at > now, alive)
            if has_room := connection.execute(taken).scalar_one() < most:
                connection.execute(
                    insert(places), {"id": key, "holder": holder, "writer": self._writer, "expires_at": until}
                )
            return has_room

        return await self._store.write(take)

    async def leave(self, key: str, holder: str) -> None:
        own = delete(places).where(places.c.id == key, places.c.holder == holder)
        await self._store.write(lambda connection: connection.execute(own).close())
