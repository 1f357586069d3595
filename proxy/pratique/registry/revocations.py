"""Approvals that were withdrawn. They live in the store, so they hold whatever the files say."""

import asyncio
import math
import time
from collections.abc import Iterable
from typing import TypeAlias

from sqlalchemy import Connection, delete, insert, select

from pratique.core.caller import Caller
from pratique.core.descriptors import Key, Kind
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.tasks import Shared
from pratique.store.statements import timestamp
from pratique.store.store import Store
from pratique.store.tables import barred
from pratique.store.tables import revocations as table

FRESH_FOR = 0.25
"""Seconds for which a process trusts what it read. A change waits as long, so it holds everywhere on return."""

Revoked: TypeAlias = frozenset[tuple[Key, str]]
"""Each form's key and digest."""

_NONE: Revoked = frozenset()
_EVERY = select(table.c.upstream, table.c.kind, table.c.name, table.c.digest)
_BARRED = select(barred.c.subject)


class Revocations:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._reading: Shared[None, None] = Shared()
        self._known: dict[str, Revoked] = {}
        self._barred: frozenset[str] = frozenset()
        self._read_at = -math.inf

    async def current(self, upstream: str) -> Revoked:
        """The same object for as long as nothing changes. If the store can't be read, this refuses."""
        oldest = time.monotonic() - FRESH_FOR
        # A loop, because the read that is under way may itself have begun too long ago.
        while self._read_at <= oldest:
            await self._reading.run(None, self._refresh)
        return self._known.get(upstream, _NONE)

    async def require_not_barred(self, caller: Caller) -> None:
        await self.current("")
        if self._barred and not self._barred.isdisjoint((caller.subject, *caller.actors)):
            raise Refusal(RefusalType.REVOKED, "This caller has been revoked. Do not retry.")

    async def barred(self) -> list[str]:
        await self.current("")
        return sorted(self._barred)

    async def bar(self, subject: str, by: str | None) -> None:
        """With nobody's name, the bar is lifted."""

        def change(connection: Connection) -> None:
            connection.execute(delete(barred).where(barred.c.subject == subject))
            if by:
                connection.execute(insert(barred).values(subject=subject, revoked_by=by, revoked_at=timestamp()))

        await self._store.write(change, sync=True)
        await asyncio.sleep(FRESH_FOR)

    async def revoke(self, upstream: str, forms: Iterable[tuple[Key, str]], by: str) -> None:
        rows = _rows(upstream, forms)

        def add(connection: Connection) -> None:
            for row in rows:
                if not connection.execute(select(table).filter_by(**row)).first():
                    connection.execute(insert(table).values(**row, revoked_by=by, revoked_at=timestamp()))

        await self._store.write(add, sync=True)
        await asyncio.sleep(FRESH_FOR)

    async def lift(self, upstream: str, forms: Iterable[tuple[Key, str]]) -> None:
        rows = _rows(upstream, forms)

        def remove(connection: Connection) -> int:
            return sum(connection.execute(delete(table).filter_by(**row)).rowcount for row in rows)

        if await self._store.write(remove, sync=True):
            await asyncio.sleep(FRESH_FOR)

    async def _refresh(self) -> None:
        began = time.monotonic()
        found: dict[str, set[tuple[Key, str]]] = {}
        rows, self._barred = await self._store.read(lambda c: (c.execute(_EVERY).all(), frozenset(c.scalars(_BARRED))))
        for upstream, kind, name, digest in rows:
            found.setdefault(upstream, set()).add((Key(Kind(kind), name), digest))
        self._known = {
            upstream: self._known[upstream] if self._known.get(upstream, _NONE) == forms else frozenset(forms)
            for upstream, forms in found.items()
        }
        self._read_at = began


def _rows(upstream: str, forms: Iterable[tuple[Key, str]]) -> list[dict[str, str]]:
    return [{"upstream": upstream, "kind": key.kind, "name": key.name, "digest": digest} for key, digest in forms]
