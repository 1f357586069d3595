"""The signed list of everything that a person has taken back, such as a revoked tool or token.

A proof can't show that a row was deleted, or that an older one was put back. So whatever must stay
refused is also entered in this list, which is one row that always exists. Each change raises its
serial number, and the evidence's checkpoint repeats that number. While the list is missing, edited
or older than the checkpoint, every reader raises `store-unavailable`.
"""

import time
from collections.abc import Callable, Iterable
from typing import TypeAlias

import msgspec
from sqlalchemy import Connection, delete, insert, select

from pratique.core.cache import Recent
from pratique.core.refusals import Refusal, RefusalType
from pratique.store.proofs import Proofs
from pratique.store.store import Store
from pratique.store.tables import withdrawals as table

FOREVER = 1e12
DENIAL = "denial"
"""This is the kind of entry that names a denied call."""
DAMAGED = (
    "The store's signed list of revocations was removed, edited or put back, "
    "or its checkpoint was. "
    "Restore a backup, or run `pratique store accept` and then revoke again whatever is missing."
)

Entries: TypeAlias = dict[str, dict[str, float]]
"""For each kind of thing, this maps each withdrawn name to the time until which it is withdrawn."""


class Withdrawn(msgspec.Struct, frozen=True):
    """Holds one version of the list."""

    store_id: str
    """This id is random, and stays the same for the store's life, even through an export."""
    serial: int
    entries: Entries

    def has(self, kind: str, name: str) -> bool:
        return self.entries.get(kind, {}).get(name, 0) > time.time()


def stored(connection: Connection, proofs: Proofs) -> Withdrawn | None:
    """Return the stored list if it is authentic. It may still be an old one."""
    rows = connection.execute(select(table).limit(2)).all()
    if len(rows) != 1 or not proofs.is_authentic(table, rows[0]):
        return None
    return Withdrawn(
        rows[0].store_id, rows[0].serial, msgspec.json.decode(rows[0].entries, type=Entries)
    )


def replace(connection: Connection, proofs: Proofs, withdrawn: Withdrawn) -> None:
    entries = msgspec.json.encode(withdrawn.entries).decode()
    row = {"serial": withdrawn.serial, "store_id": withdrawn.store_id, "entries": entries}
    connection.execute(delete(table))
    connection.execute(insert(table), proofs.signed(table, row))


class Withdrawals:
    """Reads and changes the list, and refuses while it is damaged or out of date."""

    def __init__(
        self,
        store: Store,
        proofs: Proofs,
        signed_serial: Callable[[Connection], int | None],
        refresh_keys: Callable[[], None],
    ) -> None:
        """`signed_serial` gives the number in the checkpoint, or None if the checkpoint is lost."""
        self._store = store
        self._proofs = proofs
        self._signed_serial = signed_serial
        self._refresh_keys = refresh_keys
        self.current = Recent(self._refresh).value
        """Returns the list as it was at most `FRESH_FOR` ago.

        It is the same object for as long as nothing changes. Every operation asks for it, so this
        is also where the loss of the store or of the keys stops them all.
        """
        self._known = Withdrawn("", 0, {})

    def read(self, connection: Connection) -> Withdrawn:
        """Return the list as this transaction sees it."""
        found, least = stored(connection, self._proofs), self._signed_serial(connection)
        if found is None or least is None or found.serial < least:
            raise Refusal(RefusalType.STORE_UNAVAILABLE, DAMAGED)
        return found

    def add(
        self, connection: Connection, kind: str, names: Iterable[str], until: float = FOREVER
    ) -> None:
        self._change(connection, kind, dict.fromkeys(names, min(until, FOREVER)))

    def lift(self, connection: Connection, kind: str, names: Iterable[str]) -> None:
        self._change(connection, kind, dict.fromkeys(names, 0))

    def _change(self, connection: Connection, kind: str, changes: dict[str, float]) -> None:
        last, now = self._read_newest(connection), time.time()
        merged = last.entries | {kind: last.entries.get(kind, {}) | changes}
        entries = {
            each: {name: end for name, end in ends.items() if end > now}
            for each, ends in merged.items()
        }
        replace(connection, self._proofs, Withdrawn(last.store_id, last.serial + 1, entries))

    def _read_newest(self, connection: Connection) -> Withdrawn:
        """Return the list, or refuse if this process has seen a newer one or another store's.

        The transaction must hold the write lock, or have begun after this process last read the
        list.
        """
        known, found = self._known, self.read(connection)
        if known.store_id not in ("", found.store_id) or found.serial < known.serial:
            cause = (
                "The store was replaced while this process ran. If that was intended, "
                "start the process again."
            )
            raise Refusal(RefusalType.STORE_UNAVAILABLE, cause)
        return found

    async def _refresh(self) -> Withdrawn:
        self._refresh_keys()
        found = await self._store.read(self._read_newest)
        if found != self._known:
            self._known = found
        return self._known
