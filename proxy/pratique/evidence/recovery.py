"""What a writer left behind when it stopped."""

from contextlib import suppress

from sqlalchemy import Connection, exists, select

from pratique.core.digests import bytes_digest
from pratique.evidence.records import RESERVED, Entry, Head, RecordKind, make_entry, parse
from pratique.store.tables import records


def unknown_receipts(connection: Connection, writer: str, settled: int) -> list[Entry]:
    """A receipt for each of the writer's intents that has none."""
    other = records.alias()
    answered = exists().where(other.c.operation_id == records.c.operation_id, other.c.kind == RecordKind.RECEIPT)
    open_intents = (
        select(records.c.operation_id, records.c.body)
        .where(records.c.writer == writer, records.c.sequence > settled, records.c.kind == RecordKind.INTENT, ~answered)
        .order_by(records.c.sequence)
    )
    reason = f"The writer {writer} stopped before it recorded an outcome. The call may have had its effect."
    return [unknown_receipt(operation_id, body, reason) for operation_id, body in connection.execute(open_intents)]


def unknown_receipt(operation_id: str | None, intent: str | bytes, reason: str) -> Entry:
    fields = {}
    with suppress(ValueError):  # Verification reports a damaged intent. It must not stop other writers.
        fields = {name: value for name, value in parse(intent).items() if name not in RESERVED}
    return make_entry(RecordKind.RECEIPT, operation_id, fields | {"outcome": "unknown", "reason": reason})


def last_linked(connection: Connection, writer: str, head: Head) -> Head:
    """Follow the chain from a signed head for as long as it is whole."""
    tail = select(records.c.body).where(records.c.writer == writer, records.c.sequence > head.sequence)
    with connection.execute(tail.order_by(records.c.sequence)) as rows, suppress(ValueError):
        for (body,) in rows:
            if parse(body).get("previous") != head.digest:
                break
            head = Head(head.sequence + 1, bytes_digest(str(body).encode()))
    return head
