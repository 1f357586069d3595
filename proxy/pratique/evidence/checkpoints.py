"""Checkpoints are signed statements of where every chain begins and ends.

Each checkpoint replaces the one before it, every few seconds. To keep it small, what it says about
ended chains is moved to an archive, which is an unsigned row. The checkpoint holds one digest that
covers all the archives, so its signature protects them too.
"""

from contextlib import suppress
from functools import reduce
from typing import Literal

import msgspec
from msgspec.structs import replace

from pratique.core.digests import bytes_digest
from pratique.evidence.records import EMPTY, Head
from pratique.keys.keyring import Keyring
from pratique.store import checkpoints, records, withdrawals
from pratique.store.proofs import Proofs
from pratique.store.statements import timestamp
from pratique.store.transactions import Transaction

MAX_ENDED = 16
"""When a checkpoint would name more ended chains than this, they all move to a new archive."""


class Mark(msgspec.Struct, frozen=True):
    """Names the last signed record of a chain."""

    sequence: int
    digest: str
    ended: bool
    """This is true once the writer has stopped, and then no record may follow."""

    @property
    def head(self) -> Head:
        return Head(self.sequence, self.digest)


class Checkpoint(msgspec.Struct, frozen=True):
    version: Literal[1]
    number: int
    time: str
    chains: dict[str, Mark]
    pruned: dict[str, Head] = {}
    """For each chain, this names the last record that retention has passed."""
    withdrawals: int = 0
    """This is the highest serial number that the list in `store/withdrawals.py` has had."""
    archives: str = ""
    """This digest covers every archive, in order. It is empty if there are none."""


class Extents(msgspec.Struct, frozen=True):
    """Says which records of some chains must exist. An archive's body is one of these."""

    chains: dict[str, Mark] = {}
    pruned: dict[str, Head] = {}
    kept: dict[str, dict[int, str]] = {}
    """By writer and sequence number, these are the digests of old records that are kept."""


NO_CHECKPOINT = Checkpoint(version=1, number=0, time="", chains={})


def authentic(keyring: Keyring, number: int, body: str, signature: str) -> Checkpoint | None:
    """Return the checkpoint in a stored row, or None if the row is not as it was signed."""
    if keyring.verify(body.encode(), signature):
        with suppress(ValueError):  # The key may have signed something that is no checkpoint.
            checkpoint = msgspec.json.decode(body, type=Checkpoint)
            return checkpoint if checkpoint.number == number else None
    return None


def newest(tx: Transaction, keyring: Keyring, remembered: Checkpoint = NO_CHECKPOINT) -> Checkpoint:
    """Return the newest authentic checkpoint.

    A running writer passes the last one that it signed, so that nobody can put back an older one.
    """
    later = (authentic(keyring, *row) for row in reversed(checkpoints.after(tx, remembered.number)))
    return next(filter(None, later), remembered)


def signed_serial(keyring: Keyring, tx: Transaction) -> int | None:
    """Return the serial number of the list of revocations, as the newest checkpoint has it.

    Return None if the checkpoint has been lost.
    """
    last = newest(tx, keyring)
    return None if last is NO_CHECKPOINT and records.last_position(tx) else last.withdrawals


def extents(tx: Transaction, checkpoint: Checkpoint) -> Extents | None:
    """Return all that a checkpoint and its archives say, or None if the archives were changed."""
    bodies = checkpoints.archive_bodies(tx) if checkpoint.archives else []
    if reduce(_extended, bodies, "") != checkpoint.archives:
        return None
    # A writer that wakes after it was taken for dead is named again, so later statements win.
    parts = [msgspec.json.decode(body, type=Extents) for body in bodies]
    whole = Extents()
    for part in (*parts, Extents(checkpoint.chains, checkpoint.pruned)):
        whole.chains.update(part.chains)
        whole.pruned.update(part.pruned)
        whole.kept.update(part.kept)
    return whole


def sign_extents(tx: Transaction, keyring: Keyring, last: Checkpoint, whole: Extents) -> None:
    """Sign the next checkpoint so that it and its archives say `whole`, and nothing else."""
    checkpoints.clear_archives(tx)
    kept = {writer: digests for writer, digests in whole.kept.items() if digests}
    archives = _archive(tx, "", Extents(kept=kept)) if kept else ""
    sign_next(
        tx, keyring, replace(last, chains={}, pruned=whole.pruned, archives=archives), whole.chains
    )


def sign_next(
    tx: Transaction, keyring: Keyring, last: Checkpoint, marks: dict[str, Mark]
) -> Checkpoint:
    """Sign and store the checkpoint that follows `last`, in which `marks` replace older marks.

    No head is ever taken from the stored records, because they may have been rewritten.
    """
    chains = {
        writer: mark
        for writer, mark in (last.chains | marks).items()
        if not mark.ended or mark.head != last.pruned.get(writer, EMPTY)
    }

    def starts(writers: dict[str, Mark]) -> dict[str, Head]:
        return {writer: start for writer, start in last.pruned.items() if writer in writers}

    archives = last.archives
    ended = {writer: mark for writer, mark in chains.items() if mark.ended}
    if len(ended) > MAX_ENDED:
        archives = _archive(tx, archives, Extents(ended, starts(ended)))
        chains = {writer: mark for writer, mark in chains.items() if not mark.ended}

    # A row that is not authentic stays, so that verification can report it.
    rows = checkpoints.after(tx)
    older = [row[0] for row in rows if authentic(keyring, *row)]
    number = 1 + max([last.number, *(row[0] for row in rows if row[0] not in older)])
    withdrawn = withdrawals.stored(tx, Proofs(keyring))
    serial = max(last.withdrawals, withdrawn.serial if withdrawn else 0)
    checkpoint = Checkpoint(1, number, timestamp(), chains, starts(chains), serial, archives)
    body = msgspec.json.encode(checkpoint)
    checkpoints.replace(tx, older, number, body.decode(), keyring.sign(body))
    return checkpoint


def _archive(tx: Transaction, digest: str, part: Extents) -> str:
    """Store an archive, and return the digest that covers it and those that `digest` covers."""
    if not digest:  # Any archives that exist belong to a checkpoint that has been lost.
        checkpoints.clear_archives(tx)
    body = msgspec.json.encode(part).decode()
    checkpoints.add_archive(tx, body)
    return _extended(digest, body)


def _extended(digest: str, body: str) -> str:
    return bytes_digest((digest + body).encode())
