"""Defines the stored form of a record, and links a record into a chain."""

from collections.abc import Sequence
from decimal import Decimal
from enum import StrEnum
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from pratique.core import strictjson
from pratique.core.digests import bytes_digest
from pratique.core.strictjson import Object
from pratique.store.payloads import Row
from pratique.store.records import RecordRow, column_text
from pratique.store.statements import timestamp
from pratique.store.transactions import TxHook

VERSION = 1
LARGE_RECORD = 16 * 1024
LONG_TEXT = 1024
"""In a large record, a text longer than this is replaced by its start and its digest."""

RESERVED = frozenset(
    {"version", "writer", "sequence", "previous", "digest", "time", "kind", "operation_id"}
)

_decoder = msgspec.json.Decoder(dict[str, Any], float_hook=Decimal)


class RecordKind(StrEnum):
    REFUSAL = "refusal"
    INTENT = "intent"
    RECEIPT = "receipt"
    ACT = "act"
    TASK = "task"


class Head(NamedTuple):
    """Names the last record of a chain."""

    sequence: int
    digest: str


EMPTY = Head(0, "")


class Entry(Struct, frozen=True, eq=False):
    """Holds a record that has no place in a chain yet."""

    kind: str
    operation_id: str | None
    content: bytes
    columns: tuple[str | None, ...]
    hooks: Sequence[TxHook]
    kept: Sequence[Row]
    """These payloads are written in the same transaction as the record."""

    def link(self, writer: str, head: Head) -> tuple[Head, tuple[Any, ...]]:
        """Return the chain's new head, and the row to store."""
        sequence = head.sequence + 1
        start = strictjson.dumps(
            {"version": VERSION, "writer": writer, "sequence": sequence, "previous": head.digest}
        )
        body = b"%b,%b" % (start[:-1], self.content[1:])
        digest = bytes_digest(body)
        return Head(sequence, digest), (writer, sequence, digest, *self.columns, body.decode())


def make_entry(
    kind: str,
    operation_id: str | None,
    fields: Object,
    hooks: Sequence[TxHook] = (),
    kept: Sequence[Row] = (),
) -> Entry:
    if not RESERVED.isdisjoint(fields):
        raise ValueError(
            f"the ledger sets these fields itself: {sorted(RESERVED.intersection(fields))}"
        )
    record = {"time": timestamp(), "kind": RecordKind(kind), "operation_id": operation_id, **fields}
    content = strictjson.dumps(record)
    if len(content) > LARGE_RECORD:
        content = strictjson.dumps(strictjson.map_strings(parse(content), _shorten))
    return Entry(kind, operation_id, content, searchable(record), hooks, kept)


def parse(body: str | bytes) -> Object:
    """Return the fields of a stored record. There are none if its body is not a JSON object."""
    try:
        return _decoder.decode(body)
    except ValueError:
        return {}


def previous_if_intact(row: RecordRow) -> Any:
    """Return the digest that a record follows, or None if its body and its columns disagree."""
    record, digest = parse(row.body), bytes_digest(str(row.body).encode())
    stated = (record.get("writer"), record.get("sequence"), digest, *searchable(record))
    return record.get("previous") if stated == row[1:-1] else None


def searchable(record: Object) -> tuple[str | None, ...]:
    """Return the values of the columns from `time` to `target`.

    Stored records are verified against this function, so it can never change.
    """
    caller, target = record.get("caller"), record.get("target")
    return (
        record.get("time"),
        record.get("kind"),
        column_text(record.get("operation_id")),
        column_text(record.get("outcome")),
        column_text(record.get("upstream")),
        column_text(caller.get("subject") if isinstance(caller, dict) else record.get("by")),
        column_text(target.get("name") if isinstance(target, dict) else None),
    )


def _shorten(text: str) -> str:
    return text if len(text) <= LONG_TEXT else f"{text[:256]}… ({bytes_digest(text.encode())})"
