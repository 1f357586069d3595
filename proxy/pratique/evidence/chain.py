"""One writer's chain, as the store's transactions extend it."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from sqlalchemy import Connection, select

from pratique.evidence import checkpoints, recovery, writers
from pratique.evidence.checkpoints import NO_CHECKPOINT, Checkpoint, Mark
from pratique.evidence.records import COLUMNS, EMPTY, Entry, Head, RecordKind
from pratique.evidence.writers import Writer
from pratique.keys.keyring import Keyring
from pratique.store import payloads
from pratique.store.statements import attempt, insert_rows
from pratique.store.tables import records

RENEWALS_PER_LEASE = 6
_UNCONFIRMED = "The store did not confirm the intent, so the call was refused. Resolve it as one that did not happen."
_ROW = (*COLUMNS, "body")


class Upkeep(Enum):
    IF_DUE = auto()
    NOW = auto()
    LAST = auto()


@dataclass(slots=True)
class Draft:
    """Where one transaction leaves the chain, if it commits."""

    head: Head
    checkpoint: Checkpoint
    renewed_at: float
    open_intents: dict[str | None, int]
    """The sequence number of each intent that has no receipt, by operation id."""
    written: list[Entry] = field(default_factory=list)
    failed: dict[Entry, Exception] = field(default_factory=dict)

    @property
    def settled(self) -> int:
        return min(self.open_intents.values(), default=self.head.sequence + 1) - 1


class Chain:
    """The head is kept in memory, so that nothing done to the store can move it. One transaction at a time."""

    def __init__(self, writer: Writer, keyring: Keyring, lease: float) -> None:
        self.writer = writer
        self._keyring = keyring
        self._lease = lease
        self._committed = Draft(EMPTY, NO_CHECKPOINT, renewed_at=0, open_intents={})
        self._in_doubt: Draft | None = None
        self._abandoned: list[Entry] = []
        """Intents that were written although their calls were told otherwise. Their stakes were placed too."""

    def extend(self, connection: Connection, entries: Sequence[Entry], upkeep: Upkeep) -> Draft:
        if self._in_doubt:
            entries = self._resolve(connection, self._in_doubt, entries)
        last = self._committed
        draft = Draft(last.head, last.checkpoint, last.renewed_at, last.open_intents.copy())
        self._append(connection, draft, entries)
        for intent in (each for each in self._abandoned if each.operation_id in draft.open_intents):
            self._append(
                connection, draft, [recovery.unknown_receipt(intent.operation_id, intent.content, _UNCONFIRMED)]
            )
        if upkeep is Upkeep.LAST:
            self._end(connection, draft)
        # Checked inside the transaction: a process that wakes from a long sleep takes its lease back as it writes.
        elif upkeep is Upkeep.NOW or abs(time.time() - draft.renewed_at) >= self._lease / RENEWALS_PER_LEASE:
            self._renew(connection, draft)
        self._in_doubt = draft
        return draft

    def confirm(self, draft: Draft) -> None:
        self._committed = draft
        self._in_doubt = None
        self._abandoned = []

    def _resolve(self, connection: Connection, draft: Draft, entries: Sequence[Entry]) -> Sequence[Entry]:
        """A commit that was reported as failed may have happened. If so, what it held is not written again."""
        its_head = (records.c.writer == self.writer.id) & (records.c.sequence == draft.head.sequence)
        if draft.written and connection.scalar(select(records.c.digest).where(its_head)) == draft.head.digest:
            self._committed = draft
            self._abandoned += [entry for entry in draft.written if entry.kind == RecordKind.INTENT]
        written = set(self._committed.written)
        return [entry for entry in entries if entry not in written]

    def _append(self, connection: Connection, draft: Draft, entries: Sequence[Entry]) -> None:
        rows = []
        kept: list[payloads.Row] = []
        for entry in entries:
            if entry.along and (error := attempt(connection, *entry.along)[1]):
                draft.failed[entry] = error
                continue
            draft.head, row = entry.link(self.writer.id, draft.head)
            rows.append(row)
            kept += entry.kept
            draft.written.append(entry)
            if entry.kind == RecordKind.INTENT:
                draft.open_intents.setdefault(entry.operation_id, draft.head.sequence)
            elif entry.kind == RecordKind.RECEIPT:
                draft.open_intents.pop(entry.operation_id, None)
        insert_rows(connection, records.name, _ROW, rows)
        insert_rows(connection, "payloads", payloads.COLUMNS, kept)

    def _renew(self, connection: Connection, draft: Draft) -> None:
        """Renew the lease, end the chains of writers that have lost theirs, and sign."""
        last = checkpoints.newest(connection, self._keyring, draft.checkpoint)
        marks = {}
        for other, settled in writers.expired(connection).items():
            if other == self.writer.id:
                continue
            self._append(connection, draft, recovery.unknown_receipts(connection, other, settled))
            writers.release(connection, other)
            if (mark := last.chains.get(other)) and not mark.ended:
                marks[other] = Mark(*recovery.last_linked(connection, other, mark.head), ended=True)
        draft.renewed_at = time.time()
        writers.renew(connection, self.writer, draft.renewed_at + self._lease, draft.settled)
        marks[self.writer.id] = Mark(*draft.head, ended=False)
        if any(last.chains.get(writer) != mark for writer, mark in marks.items()):
            last = checkpoints.succeed(connection, self._keyring, last, marks)
        draft.checkpoint = last

    def _end(self, connection: Connection, draft: Draft) -> None:
        self._append(connection, draft, recovery.unknown_receipts(connection, self.writer.id, draft.settled))
        writers.release(connection, self.writer.id)
        last = checkpoints.newest(connection, self._keyring, draft.checkpoint)
        checkpoints.succeed(connection, self._keyring, last, {self.writer.id: Mark(*draft.head, ended=True)})
