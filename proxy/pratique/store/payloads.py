"""Arguments and results. They are encrypted and lie apart from the chain, so erasing them leaves it valid."""

from collections.abc import Callable, Collection
from typing import Any, TypeAlias

from sqlalchemy import ColumnElement, Connection, delete, select

from pratique.core import strictjson
from pratique.core.exchange import first_operation_id
from pratique.core.strictjson import Object
from pratique.store.statements import insert_rows
from pratique.store.store import Store
from pratique.store.tables import payloads as table

Row: TypeAlias = tuple[str, str, bytes]

COLUMNS = ("operation_id", "part", "sealed")
_AT_ONCE = 2000


class Payloads:
    """A part is `input`, which is what policy was asked and holds the arguments, or `result`."""

    def __init__(
        self,
        store: Store,
        encrypt: Callable[[str, bytes, str], bytes],
        decrypt: Callable[[str, bytes, str], bytes | None],
    ) -> None:
        self._store = store
        self._encrypt = encrypt
        self._decrypt = decrypt

    def row(self, operation_id: str, part: str, document: bytes) -> Row:
        return operation_id, part, self._encrypt(part, document, operation_id)

    def put(self, connection: Connection, operation_id: str, part: str, value: Object) -> None:
        insert_rows(connection, table.name, COLUMNS, [self.row(operation_id, part, strictjson.dumps(value))])

    def open(self, operation_id: str, part: str, sealed: bytes | None) -> Object | None:
        document = self._decrypt(part, sealed, operation_id) if sealed else None
        value: Object | None = strictjson.loads(document) if document else None
        return value

    async def get(self, operation_id: str, part: str) -> Object | None:
        query = select(table.c.sealed).where(table.c.operation_id == operation_id, table.c.part == part)
        return self.open(operation_id, part, await self._store.read(lambda connection: connection.scalar(query)))

    async def documents(self, operation_ids: Collection[str], part: str) -> dict[str, bytes]:
        query = select(table.c.operation_id, table.c.sealed).where(
            table.c.operation_id.in_(operation_ids), table.c.part == part
        )
        rows = await self._store.read(lambda connection: connection.execute(query).all())
        return {id: document for id, sealed in rows if (document := self._decrypt(part, sealed, id))}

    async def erase(self, operation_id: str) -> int:
        return await self._erase(table.c.operation_id == operation_id)

    async def erase_before(self, moment: float, *parts: str) -> int:
        return await self._erase((table.c.operation_id < first_operation_id(moment)) & table.c.part.in_(parts))

    async def _erase(self, condition: ColumnElement[Any]) -> int:
        """A little at a time, so that calls don't wait for it."""
        some = select(table.c.operation_id).where(condition).limit(_AT_ONCE)
        erased = 0
        while ids := await self._store.read(lambda connection: connection.scalars(some).all()):
            erasing = delete(table).where(condition, table.c.operation_id.in_(ids))
            erased += await self._store.write(lambda connection: connection.execute(erasing).rowcount)  # noqa: B023
        return erased
