"""Removes old records from the start of their chains, and signs where each chain now begins.

The records of an operation whose outcome is unknown are passed over, and their digests are signed
one by one. They are removed once a person has resolved the outcome. Retention never goes past a
damaged record, because removing it would hide the damage.
"""

import logging
from contextlib import suppress
from functools import partial

from pratique.core.exchange import new_operation_id
from pratique.evidence import checkpoints
from pratique.evidence.checkpoints import Extents
from pratique.evidence.ledger import Ledger
from pratique.evidence.records import EMPTY, Head, previous_if_intact
from pratique.keys.keyring import Keyring
from pratique.store import records
from pratique.store.records import RecordRow
from pratique.store.store import Store
from pratique.store.transactions import Transaction

PAGE = 2000
"""One transaction considers this many records, so that calls don't wait long for the store."""

log = logging.getLogger(__name__)


class _NothingToRemove(Exception):
    """Undoes a step, and its record, when another process has done the work first."""


async def prune(
    store: Store, ledger: Ledger, keyring: Keyring, before: str, delivered: int | None = None
) -> None:
    """Remove the records that are older than `before`. Each step is recorded as an act.

    Records after the position `delivered` stay, because a sink has yet to receive them.

    All chains are pruned together, in the order of writing. So the act that resolves an outcome is
    not removed before the receipt that it resolves.
    """

    def old_records(after: int, tx: Transaction) -> list[RecordRow]:
        # The newest record stays, so that no position is ever given out twice.
        end = records.last_position(tx)
        if delivered is not None:
            end = min(end, delivered + 1)
        page = records.after(tx, after, PAGE)
        return [row for row in page if str(row.time) < before and row.position < end]

    def step(after: int, tx: Transaction, *, write: bool = True) -> bool:
        last = checkpoints.newest(tx, keyring)
        if (extents := checkpoints.extents(tx, last)) is None:
            log.error(
                "no records are removed, because evidence is damaged: see pratique log verify"
            )
            return False
        unresolved = records.unresolved_operations(tx)
        passed = [row for row in old_records(after, tx) if _pass(extents, row, unresolved)]
        if passed and write:
            records.remove(
                tx, [row.position for row in passed if row.operation_id not in unresolved]
            )
            checkpoints.sign_extents(tx, keyring, last, extents)
        return bool(passed)

    def commit_step(after: int, tx: Transaction) -> None:
        if not step(after, tx):
            raise _NothingToRemove

    act, after = {"act": "prune", "by": "pratique", "before": before}, 0
    while old := await store.read(partial(old_records, after), searching=True):
        if await store.read(partial(step, after, write=False), searching=True):
            with suppress(_NothingToRemove):
                hooks = [partial(commit_step, after)]
                await ledger.append("act", new_operation_id(), act, sync=False, hooks=hooks)
        after = old[-1].position


def _pass(extents: Extents, row: RecordRow, unresolved: set[str]) -> bool:
    """Update `extents` for keeping or removing an old record. Return False if nothing changes."""
    previous, kept = previous_if_intact(row), extents.kept.setdefault(row.writer, {})
    if previous is None:
        return False
    if kept.get(row.sequence) == row.digest:
        return row.operation_id not in unresolved and bool(kept.pop(row.sequence))
    start, mark = extents.pruned.get(row.writer, EMPTY), extents.chains.get(row.writer)
    head = Head(row.sequence, row.digest)
    is_signed = mark is not None and (row.sequence < mark.sequence or head == mark.head)
    if not is_signed or Head(row.sequence - 1, previous) != start:
        return False
    extents.pruned[row.writer] = head
    if row.operation_id in unresolved:
        kept[row.sequence] = row.digest
    return True
