"""Checks all evidence against the signed checkpoint, in one pass over the records."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import closing
from dataclasses import dataclass, field

from pratique.evidence.checkpoints import NO_CHECKPOINT, Checkpoint, Extents, authentic, extents
from pratique.evidence.records import EMPTY, Head, parse, previous_if_intact
from pratique.keys.keyring import Keyring
from pratique.store import checkpoints, records, revocations, withdrawals
from pratique.store.proofs import Proofs
from pratique.store.records import RecordRow
from pratique.store.store import Store
from pratique.store.transactions import Transaction

MAX_FAULTS = 100


@dataclass(frozen=True)
class Fault:
    type: str
    """This names the kind of fault.

    It is `edited`, `removed`, `reordered`, `inserted`, `rewritten`, `unsigned`, `bad-checkpoint` or
    `revocation`.
    """
    message: str
    writer: str | None = None
    sequence: int | None = None
    operation_id: str | None = None


@dataclass
class Report:
    records: int = 0
    chains: int = 0
    unsigned: int = 0
    """This counts the records that were written since their chain's head was last signed."""
    checkpoint: Checkpoint = NO_CHECKPOINT
    faults: list[Fault] = field(default_factory=list)
    """Only the first `MAX_FAULTS` faults are listed."""


async def verify(
    store: Store, keyring: Keyring, progress: Callable[[int, int], None] | None = None
) -> Report:
    """Verify the store. Another thread calls `progress` with the position reached and the last."""
    abandoned = threading.Event()

    def step(position: int, last: int) -> None:
        if abandoned.is_set():
            raise CancelledError
        if progress:
            progress(position, last)

    try:
        return await store.read(lambda tx: _Pass(tx).run(keyring, step))
    finally:
        abandoned.set()


class _Pass:
    """Holds the state of one verification, which is a few values for each chain."""

    def __init__(self, tx: Transaction) -> None:
        self._tx = tx
        self._report = Report()
        self._signed = Extents()
        self._heads: dict[str, Head] = {}
        self._latest: dict[str, int] = {}
        """For each chain, this is the highest sequence number that the pass has met."""

    def run(self, keyring: Keyring, step: Callable[[int, int], None]) -> Report:
        self._read_checkpoints(keyring)
        self._check_revocations(keyring)
        self._heads = dict(self._signed.pruned)
        last = records.last_position(self._tx)
        with closing(records.scan(self._tx)) as pages:
            for rows in pages:
                for row in rows:
                    self._check(row)
                self._report.records += len(rows)
                step(rows[-1].position, last)
        for writer, mark in self._signed.chains.items():
            self._check_gap(writer, self._heads.get(writer, EMPTY).sequence + 1, mark.sequence)
        for writer, missing in self._signed.kept.items():
            for sequence in missing:
                self._blame_removal(writer, sequence, sequence)
        self._report.chains = len(self._heads.keys() | self._latest.keys())
        return self._report

    def _read_checkpoints(self, keyring: Keyring) -> None:
        for row in checkpoints.after(self._tx):
            if checkpoint := authentic(keyring, *row):
                self._report.checkpoint = checkpoint
            else:
                how = "was edited, or signed with a key that is not in keys.json"
                self._add(Fault("bad-checkpoint", f"Checkpoint {row[0]} {how}."))
        last = self._report.checkpoint
        if (signed := extents(self._tx, last)) is None:
            message = "The checkpoint's archive of ended chains and kept records was changed."
            self._add(Fault("bad-checkpoint", message))
        self._signed = signed or Extents(last.chains, last.pruned)

    def _check_revocations(self, keyring: Keyring) -> None:
        withdrawn = withdrawals.stored(self._tx, Proofs(keyring))
        if (withdrawn.serial if withdrawn else 0) < self._report.checkpoint.withdrawals:
            self._add(Fault("revocation", withdrawals.DAMAGED))
        for _, key in revocations.vanished(self._tx, withdrawn) if withdrawn else ():
            message = (
                f"The row that revokes {' '.join(key[:3])} was removed or edited. "
                "The revocation still holds. To put the row back, run: pratique store accept"
            )
            self._add(Fault("revocation", message))

    def _check(self, row: RecordRow) -> None:
        writer, sequence = row.writer, row.sequence
        if not isinstance(sequence, int):
            self._blame("edited", writer, None, "has lost its sequence number")
            return
        head, previous = self._heads.get(writer, EMPTY), previous_if_intact(row)
        kept_digest = self._signed.kept.get(writer, {}).pop(sequence, None)
        after = self._latest.get(writer, 0) if kept_digest else head.sequence
        if sequence <= after:
            self._blame("reordered", writer, sequence, f"was moved: it comes after record {after}")
            return
        self._latest[writer] = sequence
        if kept_digest:
            if previous is None or row.digest != kept_digest:
                self._blame_damage(row)
            return
        self._check_gap(writer, head.sequence + 1, sequence - 1)
        # An edited record's digest proves nothing about the next one, so it is left empty.
        self._heads[writer] = Head(sequence, "" if previous is None else row.digest)
        if previous is None:
            self._blame_damage(row)
        elif sequence == head.sequence + 1 and head.digest and previous != head.digest:
            how = f"was edited: record {sequence} follows a different one"
            self._blame("edited", writer, head.sequence, how)
        self._check_signed(writer, is_first=not head.sequence)

    def _check_signed(self, writer: str, *, is_first: bool) -> None:
        head, mark = self._heads[writer], self._signed.chains.get(writer)
        if mark is None:
            self._report.unsigned += 1
            if is_first:
                how = (
                    "begins a chain that no checkpoint names: "
                    "it was forged, or the checkpoint was removed"
                )
                self._blame("unsigned", writer, head.sequence, how)
        elif head.sequence > mark.sequence:
            self._report.unsigned += 1
            if mark.ended:
                how = "was added after its chain had ended"
                self._blame("inserted", writer, head.sequence, how)
        elif head.sequence == mark.sequence and head.digest and head.digest != mark.digest:
            how = (
                "is not the one that was signed: "
                "it was edited, or the chain was rewritten from an earlier record on"
            )
            self._blame("rewritten", writer, head.sequence, how)

    def _check_gap(self, writer: str, first: int, last: int) -> None:
        """Report the missing records of a range. A moved one is reported when it is reached."""
        if first > last:
            return
        for present in records.sequences(self._tx, writer, first, last):
            self._blame_removal(writer, first, present - 1)
            first = present + 1
        self._blame_removal(writer, first, last)

    def _blame_removal(self, writer: str, first: int, last: int) -> None:
        if first <= last:
            which = f"Record {first}" if first == last else f"Records {first} to {last}"
            message = f"{which} of {writer} {'was' if first == last else 'were'} removed."
            self._add(Fault("removed", message, writer, first))

    def _blame_damage(self, row: RecordRow) -> None:
        written_as = parse(row.body).get("sequence")
        if written_as in (None, row.sequence):
            self._blame("edited", row.writer, row.sequence, "was edited")
        else:
            how = f"was moved: it was written as record {written_as}"
            self._blame("reordered", row.writer, row.sequence, how)

    def _blame(self, kind: str, writer: str, sequence: int | None, how: str) -> None:
        if len(self._report.faults) < MAX_FAULTS:
            row = records.at(self._tx, writer, sequence)
            operation_id = row.operation_id if row else None
            operation = f" (operation {operation_id})" if operation_id else ""
            subject = "A record" if sequence is None else f"Record {sequence}"
            message = f"{subject} of {writer}{operation} {how}."
            self._add(Fault(kind, message, writer, sequence, operation_id))

    def _add(self, fault: Fault) -> None:
        if len(self._report.faults) < MAX_FAULTS:
            self._report.faults.append(fault)
