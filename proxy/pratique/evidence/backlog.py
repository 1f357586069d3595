"""Finds what sinks have yet to receive, so that it is reported and retention spares it."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

from pratique.core.exchange import moment_of_operation
from pratique.store import cursors, records
from pratique.store.proofs import Proofs
from pratique.store.statements import timestamp_of
from pratique.store.transactions import Transaction
from pratique.workspace.settings import SinkSettings

PATIENCE = 60
"""A sink is behind once a record has waited for this many seconds."""


@dataclass(frozen=True)
class Backlog:
    sink: str
    waiting: int
    """How many records the sink has yet to accept."""
    since: str | None
    """When the first of them was written."""
    cause: str | None
    """Why the last delivery failed, if it did."""

    @property
    def is_behind(self) -> bool:
        is_late = self.since is not None and self.since < timestamp_of(time.time() - PATIENCE)
        return is_late or self.cause is not None


def backlogs(proofs: Proofs, sinks: Mapping[str, SinkSettings], tx: Transaction) -> list[Backlog]:
    found = []
    for cursor in cursors.of_sinks(tx, proofs, sinks):
        since = next((str(row.time) for row in records.after(tx, cursor.position, 1)), None)
        waiting = records.count_after(tx, cursor.position)
        found.append(Backlog(cursor.sink, waiting, since, cursor.cause))
    return found


def delivered(proofs: Proofs, sinks: Mapping[str, SinkSettings], tx: Transaction) -> int | None:
    """Return the position up to which every sink has the records, or None if there is no sink."""
    return min((cursor.position for cursor in cursors.of_sinks(tx, proofs, sinks)), default=None)


def arguments_needed_from(
    proofs: Proofs, sinks: Mapping[str, SinkSettings], tx: Transaction
) -> float:
    """Return when the oldest call began whose arguments a sink has yet to get, or else now."""
    position = delivered(proofs, {name: its for name, its in sinks.items() if its.arguments}, tx)
    oldest = None if position is None else records.oldest_call_after(tx, position)
    return time.time() if oldest is None else moment_of_operation(oldest)
