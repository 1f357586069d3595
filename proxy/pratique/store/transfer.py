"""Exports all tables as one compressed file of JSON lines, and restores such a file."""

import gzip
import zlib
from base64 import b64decode
from collections import Counter
from itertools import groupby, islice
from typing import BinaryIO

import msgspec
from sqlalchemy import Connection, LargeBinary, delete, insert, select, update

from pratique.core.refusals import Refusal, RefusalType
from pratique.store import schema, unproven
from pratique.store.proofs import Keys
from pratique.store.tables import metadata, records, writers

HEAD = {"format": "pratique-store", "version": 1, "schema": schema.VERSION}
_AT_ONCE = 1000


def export(stream: BinaryIO, connection: Connection) -> Counter[str]:
    """Write one snapshot of the store. Each line after the first is a table's name and a row."""
    counts = Counter[str]()
    with gzip.open(stream, "wb", compresslevel=3) as file:
        file.write(msgspec.json.encode(HEAD) + b"\n")
        for table in metadata.sorted_tables:
            every = select(table).order_by(*table.primary_key).execution_options(yield_per=_AT_ONCE)
            for row in connection.execute(every):
                values = dict(zip(map(str, row._fields), row, strict=True))
                file.write(msgspec.json.encode([str(table.name), values]) + b"\n")
                counts[table.name] += 1
    return counts


def restore(stream: BinaryIO, keys: Keys, connection: Connection) -> Counter[str]:
    """Replace the content of a store that has no records, all or nothing.

    Gzip's own checksum notices a file that was cut short.
    """
    if connection.execute(select(records.c.position).limit(1)).first():
        raise _refused("the store has records already. Restore into an empty one")
    for table in metadata.sorted_tables:
        connection.execute(delete(table))
    try:
        counts = _read(stream, keys, connection)
    except (OSError, EOFError, zlib.error, ValueError, KeyError, TypeError):
        raise _refused("the file is damaged, cut short, or no export of a store") from None
    # The exported writers don't run here. The next process to start closes their open intents.
    connection.execute(update(writers).values(expires_at=0))
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql(
            "SELECT setval(pg_get_serial_sequence('records', 'position'), max(position)) "
            "FROM records"
        )
    return counts


def _read(stream: BinaryIO, keys: Keys, connection: Connection) -> Counter[str]:
    counts = Counter[str]()
    with gzip.open(stream) as file:
        head = msgspec.json.decode(file.readline())
        if head != HEAD | {"schema": head["schema"]} or head["schema"] > schema.VERSION:
            raise _refused(
                f"the file has schema {head['schema']!r}, "
                f"and this pratique reads {schema.VERSION}. Upgrade it"
            )
        for name, lines in groupby(map(msgspec.json.decode, file), lambda line: line[0]):
            table = metadata.tables[name]
            binary = [
                column.name for column in table.columns if isinstance(column.type, LargeBinary)
            ]
            while rows := [row for _, row in islice(lines, _AT_ONCE)]:
                decoded = [
                    row | {each: b64decode(row[each]) for each in binary if row[each] is not None}
                    for row in rows
                ]
                connection.execute(insert(table), decoded)
                counts[name] += len(rows)
    if schema.keyring_of(connection) not in (None, keys.identity):
        raise _refused(
            "the export was made with other keys. Copy keys.json from the same backup first"
        )
    if head["schema"] == unproven.SCHEMA:
        unproven.sign_rows(connection, keys)
    return counts


def _refused(cause: str) -> Refusal:
    return Refusal(RefusalType.INVALID_REQUEST, f"Nothing was restored: {cause}.")
