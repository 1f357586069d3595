"""Checking all evidence against the signed checkpoint, in one pass that holds one head for each chain."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from sqlalchemy import Connection, Row, func, select

from pratique.core.digests import bytes_digest
from pratique.evidence.checkpoints import NO_CHECKPOINT, Checkpoint, Mark, authentic
from pratique.evidence.records import COLUMNS, EMPTY, Head, parse, searchable
from pratique.keys.keyring import Keyring
from pratique.store.store import Store
from pratique.store.tables import checkpoints, records

MAX_FAULTS = 100
ROWS = select(*(records.c[name] for name in COLUMNS), records.c.body, records.c.position)
_ROWS_AT_ONCE = 1000

_Row: TypeAlias = Row[*tuple[Any, ...]]


@dataclass(frozen=True)
class Fault:
    type: str
    """`edited`, `removed`, `reordered`, `inserted`, `rewritten`, `unsigned` or `bad-checkpoint`."""
    message: str
    writer: str | None = None
    sequence: int | None = None
    operation_id: str | None = None


@dataclass
class Report:
    records: int = 0
    chains: int = 0
    unsigned: int = 0
    """Records written since their chain's head was last signed."""
    checkpoint: Checkpoint = NO_CHECKPOINT
    faults: list[Fault] = field(default_factory=list)
    """The first `MAX_FAULTS`."""


async def verify(store: Store, keyring: Keyring, progress: Callable[[int, int], None] | None = None) -> Report:
    """`progress` is told the position reached and the last one, on another thread."""
    abandoned = threading.Event()

    def step(position: int, last: int) -> None:
        if abandoned.is_set():
            raise CancelledError
        if progress:
            progress(position, last)

    try:
        return await store.read(lambda connection: _Pass(connection).run(keyring, step))
    finally:
        abandoned.set()


class _Pass:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._report = Report()
        self._heads: dict[str, Head] = {}

    def run(self, keyring: Keyring, step: Callable[[int, int], None]) -> Report:
        self._read_checkpoints(keyring)
        self._heads = dict(self._report.checkpoint.pruned)
        last = self._connection.scalar(select(func.max(records.c.position))) or 0
        every = ROWS.order_by(records.c.position).execution_options(yield_per=_ROWS_AT_ONCE)
        with self._connection.execute(every) as result:
            for rows in result.partitions():
                for row in rows:
                    self._check(row)
                self._report.records += len(rows)
                step(rows[-1].position, last)
        for writer, mark in self._report.checkpoint.chains.items():
            self._check_gap(writer, self._heads.get(writer, EMPTY).sequence + 1, mark.sequence)
        self._report.chains = len(self._heads)
        return self._report

    def _read_checkpoints(self, keyring: Keyring) -> None:
        for row in self._connection.execute(select(checkpoints).order_by(checkpoints.c.number)):
            if checkpoint := authentic(row, keyring):
                self._report.checkpoint = checkpoint
            else:
                message = f"Checkpoint {row.number} was edited, or signed with a key that is not in keys.json."
                self._add(Fault("bad-checkpoint", message))

    def _check(self, row: _Row) -> None:
        writer, sequence, digest, *_ = row
        if not isinstance(sequence, int):
            self._blame("edited", writer, None, "has lost its sequence number")
            return
        head = self._heads.get(writer, EMPTY)
        if sequence <= head.sequence:
            self._blame("reordered", writer, sequence, f"was moved: it comes after record {head.sequence}")
            return
        self._heads[writer] = Head(sequence, digest)
        self._check_gap(writer, head.sequence + 1, sequence - 1)

        previous = previous_if_whole(row)
        if previous is None:
            self._blame_damage(row)
            # An edited record's digest proves nothing about the next one.
            self._heads[writer] = Head(sequence, "")
        elif sequence == head.sequence + 1 and head.digest and previous != head.digest:
            self._blame("edited", writer, head.sequence, f"was edited: record {sequence} follows a different one")
        self._check_signed(writer, self._heads[writer], head, self._report.checkpoint.chains.get(writer))

    def _check_signed(self, writer: str, head: Head, before: Head, mark: Mark | None) -> None:
        if mark is None:
            self._report.unsigned += 1
            if not before.sequence:
                how = "begins a chain that no checkpoint names: it was forged, or the checkpoint was removed"
                self._blame("unsigned", writer, head.sequence, how)
        elif head.sequence > mark.sequence:
            self._report.unsigned += 1
            if mark.ended:
                self._blame("inserted", writer, head.sequence, "was added after its chain had ended")
        elif head.sequence == mark.sequence and head.digest and head.digest != mark.digest:
            how = "is not the one that was signed: it was edited, or the chain was rewritten from an earlier record on"
            self._blame("rewritten", writer, head.sequence, how)

    def _check_gap(self, writer: str, first: int, last: int) -> None:
        """Records that are somewhere else are reported when the pass reaches them."""
        if first > last:
            return
        gap = select(records.c.sequence).where(records.c.writer == writer, records.c.sequence.between(first, last))
        for present in self._connection.scalars(gap.order_by(records.c.sequence)):
            self._blame_removal(writer, first, present - 1)
            first = present + 1
        self._blame_removal(writer, first, last)

    def _blame_removal(self, writer: str, first: int, last: int) -> None:
        if first == last:
            self._add(Fault("removed", f"Record {first} of {writer} was removed.", writer, first))
        elif first < last:
            self._add(Fault("removed", f"Records {first} to {last} of {writer} were removed.", writer, first))

    def _blame_damage(self, row: _Row) -> None:
        written_as = _sequence_in_body(row)
        if written_as in (None, row.sequence):
            self._blame("edited", row.writer, row.sequence, "was edited")
        else:
            self._blame("reordered", row.writer, row.sequence, f"was moved: it was written as record {written_as}")

    def _blame(self, kind: str, writer: str, sequence: int | None, how: str) -> None:
        if len(self._report.faults) < MAX_FAULTS:
            named = select(records.c.operation_id).where(records.c.writer == writer, records.c.sequence == sequence)
            operation_id = self._connection.scalar(named)
            operation = f" (operation {operation_id})" if operation_id else ""
            subject = "A record" if sequence is None else f"Record {sequence}"
            self._add(Fault(kind, f"{subject} of {writer}{operation} {how}.", writer, sequence, operation_id))

    def _add(self, fault: Fault) -> None:
        if len(self._report.faults) < MAX_FAULTS:
            self._report.faults.append(fault)


def previous_if_whole(row: _Row) -> Any:
    """The digest that the record follows, provided that its body agrees with its digest and its columns."""
    writer, sequence, digest, *columns, body, _ = row
    try:
        record = parse(body)
    except ValueError:
        return None
    stated = (record.get("writer"), record.get("sequence"), bytes_digest(str(body).encode()), *searchable(record))
    return record.get("previous") if stated == (writer, sequence, digest, *columns) else None


def _sequence_in_body(row: _Row) -> Any:
    try:
        return parse(row.body).get("sequence")
    except ValueError:
        return None
