"""Removing old records from the start of their chains. The checkpoint then signs where each chain begins."""

from contextlib import suppress

from sqlalchemy import Connection, delete, exists, func, select

from pratique.core.exchange import new_operation_id
from pratique.evidence import checkpoints
from pratique.evidence.checkpoints import Mark
from pratique.evidence.ledger import Ledger
from pratique.evidence.records import EMPTY, Head
from pratique.evidence.verify import ROWS, previous_if_whole
from pratique.keys.keyring import Keyring
from pratique.store.store import Store
from pratique.store.tables import records

AT_ONCE = 2000


class _NothingLeft(Exception):
    pass


async def prune(store: Store, ledger: Ledger, keyring: Keyring, before: str) -> None:
    """A little at a time, and each time with a record of its own."""

    def remove_some(connection: Connection) -> None:
        last, room = checkpoints.newest(connection, keyring), AT_ONCE
        starts: dict[str, Head] = {}
        for writer, mark in last.chains.items():
            start = last.pruned.get(writer, EMPTY)
            if room and (end := _last_removable(connection, writer, start, mark, before, room)) != start:
                connection.execute(
                    delete(records).where(records.c.writer == writer, records.c.sequence <= end.sequence)
                )
                starts[writer], room = end, room - (end.sequence - start.sequence)
        if not starts:
            raise _NothingLeft
        checkpoints.succeed(connection, keyring, last, {}, starts)

    oldest = select(records.c.time).order_by(records.c.position).limit(1)
    with suppress(_NothingLeft):
        while (await store.read(lambda connection: connection.scalar(oldest)) or before) < before:
            act = {"act": "prune", "by": "pratique", "before": before}
            await ledger.append("act", new_operation_id(), act, sync=False, along=[remove_some])


def _last_removable(connection: Connection, writer: str, head: Head, mark: Mark, before: str, most: int) -> Head:
    """It stops at damage, or removal would hide it, and at an outcome that a person has yet to resolve."""
    # The newest record stays, so that no position is ever given out twice.
    older = records.c.position < select(func.max(records.c.position)).correlate(None).scalar_subquery()
    rows = ROWS.where(records.c.writer == writer, records.c.sequence.between(head.sequence + 1, mark.sequence), older)
    for row in connection.execute(rows.order_by(records.c.sequence).limit(most)).all():
        is_as_signed = row.sequence < mark.sequence or row.digest == mark.digest
        if row.time >= before or previous_if_whole(row) != head.digest or not is_as_signed:
            break
        if row.outcome == "unknown":
            settled = exists().where(records.c.operation_id == row.operation_id, records.c.outcome != "unknown")
            if not connection.scalar(select(settled)):
                break
        head = Head(row.sequence, row.digest)
    return head
