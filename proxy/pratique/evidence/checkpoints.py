"""Signed statements of where every chain ends. Each one repeats all that the last one said, and replaces it."""

from typing import Any, Literal

import msgspec
from sqlalchemy import Connection, Row, delete, insert, select

from pratique.evidence.records import EMPTY, Head
from pratique.keys.keyring import Keyring
from pratique.store.statements import timestamp
from pratique.store.tables import checkpoints


class Mark(msgspec.Struct, frozen=True):
    sequence: int
    digest: str
    ended: bool
    """The writer has gone, so no record may follow."""

    @property
    def head(self) -> Head:
        return Head(self.sequence, self.digest)


class Checkpoint(msgspec.Struct, frozen=True):
    version: Literal[1]
    number: int
    time: str
    chains: dict[str, Mark]
    pruned: dict[str, Head] = {}
    """For each chain, the last record that retention has removed."""


NO_CHECKPOINT = Checkpoint(version=1, number=0, time="", chains={})


def authentic(row: Row[Any], keyring: Keyring) -> Checkpoint | None:
    body = str(row.body).encode()
    if not keyring.verify(body, str(row.signature)):
        return None
    try:
        checkpoint = msgspec.json.decode(body, type=Checkpoint)
    except ValueError:  # Something else that this key signed.
        return None
    return checkpoint if checkpoint.number == row.number else None


def newest(connection: Connection, keyring: Keyring, remembered: Checkpoint = NO_CHECKPOINT) -> Checkpoint:
    """A running writer remembers the last that it signed, so putting an older one back achieves nothing."""
    later = select(checkpoints).where(checkpoints.c.number > remembered.number).order_by(checkpoints.c.number.desc())
    for row in connection.execute(later).all():
        if checkpoint := authentic(row, keyring):
            return checkpoint
    return remembered


def succeed(
    connection: Connection,
    keyring: Keyring,
    last: Checkpoint,
    marks: dict[str, Mark],
    pruned: dict[str, Head] | None = None,
) -> Checkpoint:
    """Heads come from the last checkpoint and from `marks`, never from the records, which may have been rewritten."""
    number = last.number + 1
    for row in connection.execute(select(checkpoints)).all():
        if authentic(row, keyring):
            connection.execute(delete(checkpoints).where(checkpoints.c.number == row.number))
        else:
            # It stays, for verification to report.
            number = max(number, row.number + 1)
    starts = last.pruned | (pruned or {})
    chains = {
        writer: mark
        for writer, mark in (last.chains | marks).items()
        if not mark.ended or mark.head != starts.get(writer, EMPTY)
    }
    checkpoint = Checkpoint(
        1, number, timestamp(), chains, {writer: starts[writer] for writer in starts.keys() & chains.keys()}
    )
    body = msgspec.json.encode(checkpoint)
    connection.execute(insert(checkpoints).values(number=number, body=body.decode(), signature=keyring.sign(body)))
    return checkpoint
