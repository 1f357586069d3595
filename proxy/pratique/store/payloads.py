"""Keeps arguments and results.

They are encrypted and stored apart from the chain, so the chain stays valid when they are erased.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from sqlalchemy import ColumnElement, Connection, delete, select

from pratique.core import strictjson
from pratique.core.exchange import first_operation_id
from pratique.core.strictjson import Object
from pratique.store.proofs import Keys
from pratique.store.statements import change_rows, insert_rows
from pratique.store.store import Store
from pratique.store.tables import payloads as table

Row: TypeAlias = tuple[str, str, bytes]

_AT_ONCE = 2000


def insert(connection: Connection, rows: Sequence[Row]) -> None:
    insert_rows(connection, table.name, ("operation_id", "part", "sealed"), rows)


@dataclass(frozen=True)
class Payloads:
    """Reads and writes the parts of an operation's payload.

    The part `input` is the policy input, which holds the arguments. The others are `result`
    and `probe`, which has what a probe needs of the call.
    """

    store: Store
    keys: Keys

    def row(self, operation_id: str, part: str, document: bytes) -> Row:
        return operation_id, part, self.keys.encrypt(part, document, operation_id)

    def put(self, connection: Connection, operation_id: str, part: str, value: Object) -> None:
        insert(connection, [self.row(operation_id, part, strictjson.dumps(value))])

    def replace(self, connection: Connection, name: str, part: str, document: bytes) -> None:
        self.remove(connection, name, part)
        insert(connection, [self.row(name, part, document)])

    def remove(self, connection: Connection, name: str, part: str) -> None:
        change_rows(
            connection, "DELETE FROM payloads WHERE operation_id = ? AND part = ?", (name, part)
        )

    def read(self, connection: Connection, name: str, part: str) -> bytes | None:
        sealed = connection.scalar(select(table.c.sealed).filter_by(operation_id=name, part=part))
        return self.keys.decrypt(part, sealed, name) if sealed else None

    async def get(self, operation_id: str, part: str) -> Object | None:
        document = (await self.documents([operation_id], part)).get(operation_id)
        return strictjson.loads(document) if document else None

    async def documents(self, operation_ids: Collection[str], part: str) -> dict[str, bytes]:
        query = select(table.c.operation_id, table.c.sealed).where(
            table.c.operation_id.in_(operation_ids), table.c.part == part
        )
        rows = await self.store.read(lambda connection: connection.execute(query).all())
        return {
            id: document for id, sealed in rows if (document := self.keys.decrypt(part, sealed, id))
        }

    async def arguments(
        self, operation_ids: Collection[str], longest: int | None
    ) -> dict[str, str]:
        """Return each operation's stored arguments as JSON text, cut after `longest` characters."""
        query = select(table.c.operation_id, table.c.sealed).where(
            table.c.operation_id.in_(operation_ids), table.c.part == "input"
        )

        def read(connection: Connection) -> dict[str, str]:
            # Each may be as large as a request, so only a few are in memory at once.
            rows = connection.execute(query.execution_options(yield_per=4))
            return {
                id: strictjson.dumps(strictjson.loads(document).get("arguments")).decode()[:longest]
                for id, sealed in rows
                if (document := self.keys.decrypt("input", sealed, id))
            }

        return await self.store.read(read, searching=True) if operation_ids else {}

    async def erase(self, *operation_ids: str) -> int:
        return await self._erase(table.c.operation_id.in_(operation_ids))

    async def erase_before(self, moment: float, *parts: str) -> int:
        return await self._erase(
            (table.c.operation_id < first_operation_id(moment)) & table.c.part.in_(parts)
        )

    async def _erase(self, condition: ColumnElement[Any]) -> int:
        """Erase in small transactions, so that calls don't wait long for the store."""
        some = select(table.c.operation_id).where(condition).limit(_AT_ONCE)
        erased = 0
        while ids := await self.store.read(lambda connection: connection.scalars(some).all()):
            erasing = delete(table).where(condition, table.c.operation_id.in_(ids))
            erased += await self.store.write(
                lambda connection: connection.execute(erasing).rowcount  # noqa: B023
            )
        return erased
