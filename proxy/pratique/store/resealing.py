"""Seals stored data and proofs again with the current key, so that older keys can be retired."""

import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeAlias

from sqlalchemy import Column, Connection, Row, Table, func, select, tuple_, update

from pratique.core.digests import value_digest
from pratique.store import tables
from pratique.store.proofs import Keys, Proofs
from pratique.store.statements import same_key
from pratique.store.store import Store

_AT_ONCE = 100
_Row: TypeAlias = Row[*tuple[Any, ...]]
_Binding: TypeAlias = Callable[[_Row], tuple[str, str]]


def sealed_columns(urls: Mapping[str, str]) -> dict[Column[Any], _Binding]:
    """Map each encrypted column to a function that gives a row's purpose and binding."""
    return {
        tables.payloads.c.sealed: lambda row: (row.part, row.operation_id),
        tables.approvals.c.request: lambda row: ("approval", row.id),
        tables.tasks.c.viewer: lambda row: ("task", row.operation_id),
        tables.announcements.c.sealed: lambda row: ("announcement", row.id),
        tables.people.c.sealed: lambda row: ("person", row.id),
        tables.relays.c.sealed: lambda row: ("relay", row.id),
        tables.pushes.c.sealed: lambda row: ("relay", row.relay),
        tables.registrations.c.sealed: lambda row: ("registration", row.id),
        tables.grants.c.sealed: lambda row: ("grant", row.id),
        tables.logins.c.sealed: lambda row: (
            "login",
            value_digest([row.upstream, urls.get(row.upstream), row.owner]),
        ),
    }


class Resealing:
    """Makes one pass over the store. A row that is forged or can't be decrypted is left alone."""

    def __init__(self, keys: Keys, key_id: str, urls: Mapping[str, str]) -> None:
        """`urls` has each upstream's URL, to which the sign-ins to that upstream are bound."""
        self.busy = 0
        """This counts the sign-ins that were skipped, because a server is renewing them and must
        find them unchanged.
        """
        self._keys = keys
        self._proofs = Proofs(keys)
        self._prefix = f"{key_id}."
        self._sealed = sealed_columns(urls)

    async def run(self, store: Store) -> None:
        """Reseal in small transactions, so that calls don't wait long for the store."""
        for column in (*self._sealed, *(table.c.proof for table in tables.PROVEN)):
            after: tuple[Any, ...] = ()
            while keys := await store.read(partial(self._older, column, after), searching=True):
                await store.write(partial(self._reseal, column, keys), sync=True)
                after = keys[-1]

    def _older(
        self, column: Column[Any], after: tuple[Any, ...], connection: Connection
    ) -> list[tuple[Any, ...]]:
        """Return the primary keys of the next rows in which another key sealed this column."""
        key = list(column.table.primary_key)
        prefix = self._prefix.encode() if column in self._sealed else self._prefix
        query = select(*key).where(func.substr(column, 1, len(prefix), type_=column.type) != prefix)
        query = query.where(tuple_(*key) > after) if after else query
        return [tuple(row) for row in connection.execute(query.order_by(*key).limit(_AT_ONCE))]

    def _reseal(
        self, column: Column[Any], keys: list[tuple[Any, ...]], connection: Connection
    ) -> None:
        table: Table = column.table
        for key in keys:
            same = (part == value for part, value in zip(table.primary_key, key, strict=True))
            row = connection.execute(select(table).where(*same)).first()
            if row is None or ("proof" in table.c and not self._proofs.is_authentic(table, row)):
                continue
            if table is tables.logins and row.taken_until > time.time():
                self.busy += 1
                continue
            values = row._asdict()
            if column in self._sealed:
                purpose, bound_to = self._sealed[column](row)
                document = self._keys.decrypt(purpose, values[column.name] or b"", bound_to)
                if document is None:
                    continue
                values[column.name] = self._keys.encrypt(purpose, document, bound_to)
            values = self._proofs.signed(table, values) if "proof" in table.c else values
            connection.execute(update(table).where(same_key(table, row)), values)
