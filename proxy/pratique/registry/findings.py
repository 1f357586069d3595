"""Descriptors that wait for review, and those that a person has rejected."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, Delete, Update, bindparam, delete, insert, select, update

from pratique.core import strictjson
from pratique.core.descriptors import Descriptor, Kind
from pratique.core.digests import value_digest
from pratique.core.strictjson import Object
from pratique.store.statements import timestamp
from pratique.store.store import Store
from pratique.store.tables import findings as table

MAX_FINDINGS = 5000
MAX_BYTES = 32 * 1024 * 1024
"""Both limits are on the waiting findings of one upstream."""

_ONE = (table.c.upstream == bindparam("its_upstream")) & (table.c.id == bindparam("its_id"))

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Finding:
    upstream: str
    origin: str
    """The digest of the origin under which it was seen."""
    descriptor: Descriptor
    seen_at: str
    shown_at: str | None


class Findings:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def add(self, upstream: str, origin: Descriptor, descriptors: Iterable[Descriptor]) -> int:
        """Store those that are neither waiting nor rejected, and say how many. Repeating it takes no write lock."""
        seen = {_identify(origin.digest, descriptor): descriptor for descriptor in descriptors}
        if not seen:
            return 0

        def plan(connection: Connection) -> tuple[list[Object], list[str]]:
            return _plan(connection, upstream, origin.digest, seen)

        def store(connection: Connection) -> int:
            rows, displaced = plan(connection)
            if displaced:
                log.warning("%s has too many findings, so %d older ones were dropped", upstream, len(displaced))
                connection.execute(delete(table).where(table.c.upstream == upstream, table.c.id.in_(displaced)))
            if rows:
                connection.execute(insert(table), rows)
            return len(rows)

        rows, _ = await self._store.read(plan)
        return await self._store.write(store) if rows else 0

    async def waiting(self, upstream: str | None = None) -> list[Finding]:
        """By upstream, then oldest first."""
        return await self._list(upstream, table.c.rejected_at.is_(None))

    async def rejected(self, upstream: str | None = None) -> list[Finding]:
        return await self._list(upstream, table.c.rejected_at.is_not(None))

    async def mark_shown(self, findings: Iterable[Finding]) -> None:
        await self._change(update(table).values(shown_at=timestamp()), findings)

    async def reject(self, findings: Iterable[Finding]) -> None:
        await self._change(update(table).values(rejected_at=timestamp()), findings)

    async def remove(self, findings: Iterable[Finding]) -> None:
        await self._change(delete(table), findings)

    async def _list(self, upstream: str | None, state: ColumnElement[bool]) -> list[Finding]:
        query = select(table).where(state)
        if upstream is not None:
            query = query.where(table.c.upstream == upstream)
        found = await self._store.read(lambda connection: [_finding(row) for row in connection.execute(query)])
        return sorted(found, key=lambda finding: (finding.upstream, finding.seen_at, finding.descriptor.key))

    async def _change(self, statement: Update | Delete, findings: Iterable[Finding]) -> None:
        keys = [{"its_upstream": one.upstream, "its_id": _identify(one.origin, one.descriptor)} for one in findings]
        if keys:
            await self._store.write(lambda connection: connection.execute(statement.where(_ONE), keys).close(), True)


def _plan(
    connection: Connection, upstream: str, origin: str, seen: dict[str, Descriptor]
) -> tuple[list[Object], list[str]]:
    """The rows to add, and the ids that make room for them: the oldest that were neither seen now nor shown."""
    columns = select(table.c.id, table.c.size, table.c.shown_at, table.c.rejected_at)
    stored = connection.execute(columns.where(table.c.upstream == upstream).order_by(table.c.seen_at.desc())).all()
    known = {row.id for row in stored}
    waiting = [row for row in stored if not row.rejected_at]
    kept = [row.size for row in waiting if row.shown_at or row.id in seen]
    count, size = len(kept), sum(kept)

    def take_room(wanted: int) -> bool:
        nonlocal count, size
        if count >= MAX_FINDINGS or size + wanted > MAX_BYTES:
            return False
        count += 1
        size += wanted
        return True

    rows = []
    shared = {"upstream": upstream, "origin": origin, "seen_at": timestamp()}
    for identity, descriptor in seen.items():
        if identity not in known:
            text = strictjson.dumps({"kind": descriptor.kind, "name": descriptor.name, "body": descriptor.body})
            if take_room(len(text)):
                rows.append({**shared, "id": identity, "size": len(text), "descriptor": text.decode()})
    older = [row for row in waiting if not row.shown_at and row.id not in seen]
    return rows, [row.id for row in older if not take_room(row.size)]


def _identify(origin: str, descriptor: Descriptor) -> str:
    return value_digest([origin, descriptor.kind, descriptor.name, descriptor.digest])


def _finding(row: Any) -> Finding:
    stored = strictjson.loads(row.descriptor.encode())
    descriptor = Descriptor(Kind(stored["kind"]), stored["name"], stored["body"])
    return Finding(row.upstream, row.origin, descriptor, row.seen_at, row.shown_at)
