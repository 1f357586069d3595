"""Extends one writer's chain, renews its lease, and closes what stopped writers left open."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from pratique.core.digests import bytes_digest
from pratique.evidence import checkpoints
from pratique.evidence.checkpoints import NO_CHECKPOINT, Checkpoint, Mark
from pratique.evidence.records import EMPTY, RESERVED, Entry, Head, RecordKind, make_entry, parse
from pratique.keys.keyring import Keyring
from pratique.store import payloads, records, writers
from pratique.store.proofs import Proofs
from pratique.store.statements import attempt
from pratique.store.transactions import Transaction
from pratique.store.writers import Writer

RENEWALS_PER_LEASE = 6
_UNCONFIRMED = (
    "The store did not confirm the intent, so the call was refused. "
    "Resolve it as one that did not happen."
)


class Upkeep(Enum):
    """Says when to renew the lease and sign a checkpoint. `LAST` ends the chain instead."""

    IF_DUE = auto()
    NOW = auto()
    LAST = auto()


@dataclass(slots=True)
class Draft:
    """Holds the state that the chain will have if one transaction commits."""

    head: Head
    checkpoint: Checkpoint
    renewed_at: float
    open_intents: dict[str | None, int]
    """By operation id, these are the sequence numbers of intents that have no receipt."""
    written: list[Entry] = field(default_factory=list)
    failed: dict[Entry, Exception] = field(default_factory=dict)

    @property
    def settled(self) -> int:
        return min(self.open_intents.values(), default=self.head.sequence + 1) - 1


class Chain:
    """Holds a chain's head in memory, where no change to the store can move it.

    Only one transaction may use it at a time.
    """

    def __init__(self, writer: Writer, keyring: Keyring, lease: float) -> None:
        self.writer = writer
        self._keyring = keyring
        self._lease = lease
        self._committed = Draft(EMPTY, NO_CHECKPOINT, renewed_at=0, open_intents={})
        self._in_doubt: Draft | None = None
        self._unconfirmed: list[Entry] = []
        """These entries were committed, although their commits were reported as failed."""

    def extend(self, tx: Transaction, entries: Sequence[Entry], upkeep: Upkeep) -> Draft:
        if self._in_doubt:
            entries = self._resolve(tx, self._in_doubt, entries)
        last = self._committed
        draft = Draft(last.head, last.checkpoint, last.renewed_at, last.open_intents.copy())
        self._append(tx, draft, entries)
        # The call of such an intent was refused, so no other receipt will come for it.
        for entry in self._unconfirmed:
            if entry.kind == RecordKind.INTENT and entry.operation_id in draft.open_intents:
                receipt = _unknown_receipt(entry.operation_id, entry.content, _UNCONFIRMED)
                self._append(tx, draft, [receipt])
        # This is decided inside the transaction, so that a process that wakes from a long sleep
        # takes its lease back with its first write.
        is_due = abs(time.time() - draft.renewed_at) >= self._lease / RENEWALS_PER_LEASE
        if upkeep is Upkeep.LAST:
            self._end(tx, draft)
        elif upkeep is Upkeep.NOW or is_due:
            self._renew(tx, draft)
        self._in_doubt = draft
        return draft

    def confirm(self, draft: Draft) -> None:
        self._committed = draft
        self._in_doubt = None
        self._unconfirmed = []

    def _resolve(self, tx: Transaction, draft: Draft, entries: Sequence[Entry]) -> Sequence[Entry]:
        """Return the entries that are not stored yet.

        A commit that was reported as failed may have happened, and what it held must not be written
        twice.
        """
        stored = records.at(tx, self.writer.id, draft.head.sequence)
        if draft.written and stored and stored.digest == draft.head.digest:
            self._committed = draft
            self._unconfirmed += draft.written
        written = set(self._unconfirmed)
        return [entry for entry in entries if entry not in written]

    def _append(self, tx: Transaction, draft: Draft, entries: Sequence[Entry]) -> None:
        rows = []
        kept: list[payloads.Row] = []
        for entry in entries:
            if entry.hooks and (error := attempt(tx, *entry.hooks)[1]):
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
        records.append(tx, rows)
        payloads.insert(tx, kept)

    def _renew(self, tx: Transaction, draft: Draft) -> None:
        """Renew the lease, end the chains whose leases have expired, and sign a checkpoint."""
        last = checkpoints.newest(tx, self._keyring, draft.checkpoint)
        marks = {}
        for other, settled in writers.expired(tx).items():
            if other == self.writer.id:
                continue
            self._retire(tx, draft, other, settled)
            if (mark := last.chains.get(other)) and not mark.ended:
                marks[other] = Mark(*_last_linked(tx, other, mark.head), ended=True)
        draft.renewed_at = time.time()
        writers.renew(
            tx,
            Proofs(self._keyring),
            self.writer,
            draft.renewed_at + self._lease,
            draft.settled,
        )
        marks[self.writer.id] = Mark(*draft.head, ended=False)
        if any(last.chains.get(writer) != mark for writer, mark in marks.items()):
            last = checkpoints.sign_next(tx, self._keyring, last, marks)
        draft.checkpoint = last

    def _end(self, tx: Transaction, draft: Draft) -> None:
        self._retire(tx, draft, self.writer.id, draft.settled)
        last = checkpoints.newest(tx, self._keyring, draft.checkpoint)
        marks = {self.writer.id: Mark(*draft.head, ended=True)}
        checkpoints.sign_next(tx, self._keyring, last, marks)

    def _retire(self, tx: Transaction, draft: Draft, writer: str, settled: int) -> None:
        """Give each open intent of a writer an `unknown` receipt, and remove its lease."""
        reason = (
            f"The writer {writer} stopped before it recorded an outcome. "
            "The call may have had its effect."
        )
        intents = records.open_intents(tx, writer, settled)
        receipts = [_unknown_receipt(row.operation_id, row.body, reason) for row in intents]
        self._append(tx, draft, receipts)
        writers.release(tx, writer)


def _unknown_receipt(operation_id: str | None, intent: str | bytes, reason: str) -> Entry:
    """Make a receipt from an intent. A damaged intent, which verification reports, adds nothing."""
    fields = {name: value for name, value in parse(intent).items() if name not in RESERVED}
    fields |= {"outcome": "unknown", "reason": reason}
    return make_entry(RecordKind.RECEIPT, operation_id, fields)


def _last_linked(tx: Transaction, writer: str, head: Head) -> Head:
    """Follow a chain from its signed head, and return the last record that links to it."""
    for row in records.chain_after(tx, writer, head.sequence):
        if parse(row.body).get("previous") != head.digest:
            break
        head = Head(head.sequence + 1, bytes_digest(str(row.body).encode()))
    return head
