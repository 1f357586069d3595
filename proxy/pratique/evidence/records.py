"""A record, from the fields that are appended to the row that is stored."""

from collections.abc import Callable, Sequence
from decimal import Decimal
from enum import StrEnum
from typing import Any, NamedTuple, TypeAlias

import msgspec
from msgspec import Struct
from sqlalchemy import Connection

from pratique.core import strictjson
from pratique.core.digests import bytes_digest
from pratique.core.strictjson import Object
from pratique.store.payloads import Row
from pratique.store.statements import timestamp

Along: TypeAlias = Callable[[Connection], None]
"""Work that commits with a record, or not at all."""

VERSION = 1
LARGE_RECORD = 16 * 1024
LONG_TEXT = 1024
"""In a large record, a longer text is replaced by its start and its digest."""

COLUMNS = ("writer", "sequence", "digest", "time", "kind", "operation_id", "outcome", "upstream", "subject", "target")
RESERVED = frozenset({"version", "writer", "sequence", "previous", "digest", "time", "kind", "operation_id"})

_decoder = msgspec.json.Decoder(dict[str, Any], float_hook=Decimal)


class RecordKind(StrEnum):
    REFUSAL = "refusal"
    INTENT = "intent"
    RECEIPT = "receipt"
    ACT = "act"
    TASK = "task"


class Head(NamedTuple):
    """The last record of a chain."""

    sequence: int
    digest: str


EMPTY = Head(0, "")


class Entry(Struct, frozen=True, eq=False):
    """A record that has no place in a chain yet."""

    kind: str
    operation_id: str | None
    content: bytes
    columns: tuple[str | None, ...]
    along: Sequence[Along]
    kept: Sequence[Row]
    """Payloads that are written with it."""

    def link(self, writer: str, head: Head) -> tuple[Head, tuple[Any, ...]]:
        """The new head, and the row: `COLUMNS`, then the body."""
        sequence = head.sequence + 1
        start = strictjson.dumps({"version": VERSION, "writer": writer, "sequence": sequence, "previous": head.digest})
        body = b"%b,%b" % (start[:-1], self.content[1:])
        digest = bytes_digest(body)
        return Head(sequence, digest), (writer, sequence, digest, *self.columns, body.decode())


def make_entry(
    kind: str, operation_id: str | None, fields: Object, along: Sequence[Along] = (), kept: Sequence[Row] = ()
) -> Entry:
    if not RESERVED.isdisjoint(fields):
        raise ValueError(f"the ledger sets these fields itself: {sorted(RESERVED.intersection(fields))}")
    record = {"time": timestamp(), "kind": RecordKind(kind), "operation_id": operation_id, **fields}
    content = strictjson.dumps(record)
    if len(content) > LARGE_RECORD:
        content = strictjson.dumps(strictjson.map_strings(parse(content), _shorten))
    return Entry(kind, operation_id, content, searchable(record), along, kept)


def parse(body: str | bytes) -> Object:
    """Raises `ValueError` if the body is not a JSON object."""
    return _decoder.decode(body)


def searchable(record: Object) -> tuple[str | None, ...]:
    """The columns from `time` to `target`. Stored records are verified against this, so it can't change."""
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


def column_text(value: Any) -> str | None:
    """Short enough for an index, and without NUL, which PostgreSQL can't hold."""
    return value[:200].replace("\0", " ") if isinstance(value, str) else None


def _shorten(text: str) -> str:
    return text if len(text) <= LONG_TEXT else f"{text[:256]}… ({bytes_digest(text.encode())})"
