"""Keeps revoked forms and callers in the store, so that they hold whatever the files say."""

import time
from collections.abc import Callable, Iterable
from typing import TypeAlias

from pratique.core.cache import Cache, until_seen_everywhere
from pratique.core.caller import Caller, compared
from pratique.core.descriptors import Key, Kind
from pratique.core.refusals import Refusal, RefusalType
from pratique.store import grants, revocations
from pratique.store.revocations import CALLERS, FORMS
from pratique.store.store import Store
from pratique.store.transactions import Transaction, TxHook
from pratique.store.withdrawals import Withdrawals, Withdrawn

Revoked: TypeAlias = frozenset[tuple[Key, str]]
"""This holds the key and the digest of each revoked form."""

_PAUSE = "pause", "every call"
_NONE: Revoked = frozenset()
_NOTE_AGAIN_AFTER = 86400


class Revocations:
    """Reads and changes revocations.

    A change returns only after every process must have read the list again, so by then it holds
    everywhere.
    """

    def __init__(self, store: Store, withdrawals: Withdrawals, blind: Callable[[str], str]) -> None:
        self._store = store
        self._withdrawals = withdrawals
        self._blind = blind
        self._source: Withdrawn | None = None
        self._known: dict[str, Revoked] = {}
        self._barred: dict[str, str] = {}
        """This maps each barred name, as it is compared, to the spelling in which it was given."""
        self._noted: Cache[frozenset[str], bool] = Cache(16384)

    async def current(self, upstream: str) -> Revoked:
        """Return an upstream's revoked forms, or refuse if the store can't be read.

        The result is the same object for as long as nothing changes.
        """
        if (withdrawn := await self._withdrawals.current()) is not self._source:
            self._take(withdrawn)
        return self._known.get(upstream, _NONE)

    async def require_not_barred(self, caller: Caller) -> None:
        await self.current("")
        other_names = caller.other_names
        if other_names and not self._noted.get(other_names):
            await self._store.write(
                lambda tx: revocations.note_callers(tx, list(map(self._blind, other_names)))
            )
            self._noted.put(other_names, True, time.time() + _NOTE_AGAIN_AFTER)
        if self._barred and not self._barred.keys().isdisjoint(
            (compared(caller.subject), *other_names)
        ):
            raise Refusal(RefusalType.REVOKED, "This caller has been revoked. Do not retry.")

    async def is_paused(self) -> bool:
        return (await self._withdrawals.current()).has(*_PAUSE)

    async def set_paused(self, is_paused: bool) -> None:
        kind, name = _PAUSE
        change = self._withdrawals.add if is_paused else self._withdrawals.lift
        await self._change(lambda tx: change(tx, kind, [name]))

    async def was_barred_since(self, caller: Caller, since: float) -> bool:
        """Return whether a caller is revoked, or has been since a time within a grant's life."""
        await self.current("")
        withdrawn = await self._withdrawals.current()
        names = (compared(caller.subject), *caller.other_names)
        return any(
            name in self._barred or grants.cutoff(withdrawn, name) >= since for name in names
        )

    async def barred(self) -> list[str]:
        await self.current("")
        return sorted(self._barred.values())

    async def has_seen(self, name: str) -> bool:
        """Return whether a caller with this subject, actor or address has used the proxy."""
        its_hash = self._blind(compared(name))
        return await self._store.read(
            lambda tx: revocations.was_seen(tx, name, its_hash), searching=True
        )

    async def bar(self, name: str, by: str | None) -> None:
        """Revoke a caller in the name of the person `by`. If `by` is None, lift the revocation."""

        def change(tx: Transaction) -> None:
            if by:
                revocations.add(tx, self._withdrawals, CALLERS, [[name]], by)
                return
            every = revocations.in_force(self._withdrawals.read(tx), CALLERS)
            spellings = [key for key in every if compared(key[0]) == compared(name)]
            revocations.remove(tx, self._withdrawals, CALLERS, spellings)
            if spellings:
                # Whoever stole a refresh token must not be let in again with the person.
                grants.end_earlier(tx, self._withdrawals, compared(name))

        await self._change(change)

    async def revoke(self, upstream: str, forms: Iterable[tuple[Key, str]], by: str) -> None:
        keys = _keys(upstream, forms)
        await self._change(lambda tx: revocations.add(tx, self._withdrawals, FORMS, keys, by))

    async def lift(self, upstream: str, forms: Iterable[tuple[Key, str]]) -> None:
        if keys := _keys(upstream, forms):
            await self._change(lambda tx: revocations.remove(tx, self._withdrawals, FORMS, keys))

    async def _change(self, change: TxHook) -> None:
        await self._store.write(change, sync=True)
        await until_seen_everywhere()

    def _take(self, withdrawn: Withdrawn) -> None:
        found: dict[str, set[tuple[Key, str]]] = {}
        for upstream, kind, name, digest in revocations.in_force(withdrawn, FORMS):
            # A list that was rebuilt from the rows may hold anything that was written to them.
            if kind in list(Kind):
                found.setdefault(upstream, set()).add((Key(Kind(kind), name), digest))
        self._known = {
            upstream: self._known[upstream]
            if self._known.get(upstream, _NONE) == forms
            else frozenset(forms)
            for upstream, forms in found.items()
        }
        self._barred = {
            compared(name): name for (name,) in revocations.in_force(withdrawn, CALLERS)
        }
        self._source = withdrawn


def _keys(upstream: str, forms: Iterable[tuple[Key, str]]) -> list[list[str]]:
    return [[upstream, key.kind.value, key.name, digest] for key, digest in forms]
