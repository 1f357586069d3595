"""Remembers what each caller has been given, as labels and keyed hashes, and never as text."""

import time
from collections.abc import Collection, Mapping
from enum import StrEnum
from typing import TypeAlias

from pratique.core import strictjson
from pratique.core.batches import Batches
from pratique.core.caller import Caller
from pratique.core.strictjson import Object
from pratique.keys.keyring import Keyring
from pratique.store import sightings
from pratique.store.sightings import Sighting
from pratique.store.statements import timestamp_of
from pratique.store.store import Store
from pratique.store.transactions import Transaction

MAX_VALUES = 20_000
"""For one caller, this many values of each kind are kept."""
MAX_SHARED_VALUES = 4
"""A look-up of more values runs alone, since a shared query tries each with every owner."""


class Seen(StrEnum):
    LABEL = "label"
    TRUSTED = "trusted"
    UNTRUSTED = "untrusted"
    """This is a value that untrusted content mentioned."""
    FIELD = "field"
    """This is a value that untrusted content gave only as a field of its records."""
    HOST = "host"
    """This is the host of a URL in untrusted content."""
    GAP = "gap"
    """This means that untrusted content held more values than could be kept."""


Sightings: TypeAlias = Mapping[Seen, Mapping[str, Object]]
"""For each label or value, this describes the newest operation that gave it."""

_VALUES = (Seen.TRUSTED, Seen.UNTRUSTED, Seen.FIELD, Seen.HOST)


class History:
    def __init__(self, store: Store, keyring: Keyring) -> None:
        self._store = store
        self._keyring = keyring
        self._batches = Batches(self._rows_of_each)

    async def note(
        self, caller: Caller, seen: Mapping[Seen, Collection[str]], source: Object, window: float
    ) -> None:
        now = time.time()

        def row(kind: Seen, name: str, source: Object) -> Sighting:
            about = strictjson.dumps(source).decode(), now, now + min(window, 1e10)
            return Sighting(caller.key, kind.value, name, caller.subject, *about)

        def keep(tx: Transaction) -> None:
            ids: dict[Seen, set[str]] = {
                kind: set(self._blinded(caller, each) if kind in _VALUES else each)
                for kind, each in seen.items()
                if kind is not Seen.LABEL
            }
            for kind in (kind for kind in _VALUES if ids.get(kind)):
                if (
                    sightings.count(tx, caller.key, kind, now - window) + len(ids[kind])
                    > MAX_VALUES
                ):
                    ids |= {kind: set(), **({} if kind is Seen.TRUSTED else {Seen.GAP: {""}})}
            rows = [row(kind, one, source) for kind, each in ids.items() for one in each]
            known = {each.id: each for each in sightings.of_owners(tx, [caller.key], ())}
            for label in seen.get(Seen.LABEL, ()):
                earlier = _earlier(known.get(label), source)
                rows.append(row(Seen.LABEL, label, {**source, "earlier": earlier}))
            sightings.put(tx, rows)

        await self._store.write(keep)

    async def look_up(self, caller: Caller, values: Collection[str], window: float) -> Sightings:
        """Return all the caller's labels, and its sightings of these values.

        The answer is never cached, because another process may have written since.
        """
        names, since = self._blinded(caller, values), time.time() - window
        found: dict[Seen, dict[str, Object]] = {kind: {} for kind in Seen}
        is_small = len(names) <= MAX_SHARED_VALUES
        for row in await self._batches.answer((caller.key, names), is_small=is_small):
            if row.seen_at > since and (row.kind not in _VALUES or row.id in names):
                found[Seen(row.kind)][names.get(row.id, row.id)] = _source(row, since)
        return found

    async def labels(self, window: float) -> list[Object]:
        """Return the labels of every caller, for a person to read."""
        since = time.time() - window
        rows = await self._store.read(lambda tx: sightings.labels(tx, since))
        return [{"subject": row.subject, "label": row.id, **_source(row, since)} for row in rows]

    async def _rows_of_each(
        self, questions: list[tuple[str, Collection[str]]]
    ) -> list[list[Sighting]]:
        """Return the sightings of each owner. Some may answer another question of that owner."""
        own: dict[str, list[Sighting]] = {owner: [] for owner, _ in questions}
        ids = {one for _, asked in questions for one in asked}
        for row in await self._store.read(lambda tx: sightings.of_owners(tx, own, ids)):
            own[row.owner].append(row)
        return [own[owner] for owner, _ in questions]

    def _blinded(self, caller: Caller, values: Collection[str]) -> dict[str, str]:
        return {self._keyring.blind(f"{caller.key} {value}"): value for value in values}


def _earlier(last: Sighting | None, source: Object) -> dict[str, float]:
    """Return when each upstream last gave a label, in operations before the one of `source`."""
    if last is None:
        return {}
    before = strictjson.loads(last.source.encode())
    earlier = {name: float(at) for name, at in before.get("earlier", {}).items()}
    if source.get("operation_id") and before.get("operation_id") == source["operation_id"]:
        return earlier
    return {**earlier, before.get("upstream", ""): last.seen_at}


def _source(row: Sighting, since: float) -> Object:
    source = {"labels": [], **strictjson.loads(row.source.encode())}
    if row.kind == Seen.LABEL:
        source["earlier"] = [name for name, at in source.get("earlier", {}).items() if at > since]
    return {**source, "time": timestamp_of(row.seen_at)}
