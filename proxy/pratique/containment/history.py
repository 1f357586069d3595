"""Remembers what each caller has been given, as labels and keyed hashes, and never as text."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from enum import StrEnum
from functools import lru_cache, partial
from typing import TypeAlias

import msgspec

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
MAX_ON_THE_LOOP = 64
"""More values than this are hashed and looked up on a thread, so that other calls go on."""
SLACK = 0.01
"""A repeat within this part of the window is not written, so history lasts that much longer."""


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
_KINDS = {kind.value: kind for kind in Seen}
_TALLY = "tally"


class History:
    def __init__(self, store: Store, keyring: Keyring) -> None:
        self._store = store
        self._keyring = keyring
        self._batches = Batches(self._rows_of_each)

    async def note(
        self, caller: Caller, seen: Mapping[Seen, Collection[str]], source: Object, window: float
    ) -> None:
        """Store what a caller is given. Nothing is written if the store says as much already."""
        labels = seen.get(Seen.LABEL, ())
        values = {kind: each for kind, each in seen.items() if each and kind is not Seen.LABEL}
        if not values:
            known = await self._batches.answer((caller.key, ()), is_small=True)
            if _is_repeat(known, labels, source, time.time() - window * SLACK):
                return

        def blinded() -> dict[Seen, Collection[str]]:
            return {
                kind: self._blinded(caller, each) if kind in _VALUES else each
                for kind, each in values.items()
            }

        is_many = sum(map(len, values.values())) > MAX_ON_THE_LOOP
        ids = await asyncio.to_thread(blinded) if is_many else blinded()
        await self._store.write(partial(_write, caller, labels, ids, source, window))

    async def look_up(self, caller: Caller, values: Collection[str], window: float) -> Sightings:
        """Return all the caller's labels, and its sightings of these values.

        The answer is never cached, because another process may have written since.
        """
        names, since = self._blinded(caller, values), _since(window)
        found: dict[Seen, dict[str, Object]] = defaultdict(dict)
        is_small = len(names) <= MAX_SHARED_VALUES
        for row in await self._batches.answer((caller.key, names), is_small=is_small):
            is_asked = row.id in names if row.kind in _VALUES else row.kind != _TALLY
            if is_asked and row.seen_at > since:
                found[_KINDS[row.kind]][names.get(row.id, row.id)] = _source(row, since)
        return found

    async def labels(self, window: float) -> list[Object]:
        """Return the labels of every caller, for a person to read."""
        since = _since(window)
        rows = await self._store.read(lambda tx: sightings.labels(tx, since))
        return [{"subject": row.subject, "label": row.id, **_source(row, since)} for row in rows]

    async def _rows_of_each(
        self, questions: list[tuple[str, Collection[str]]]
    ) -> list[list[Sighting]]:
        """Return the sightings of each owner. Some may answer another question of that owner."""
        own: dict[str, list[Sighting]] = {owner: [] for owner, _ in questions}
        ids = {one for _, asked in questions for one in asked}
        read = self._store.glance if len(ids) <= MAX_ON_THE_LOOP else self._store.read
        for row in await read(lambda tx: sightings.of_owners(tx, own, ids)):
            own[row.owner].append(row)
        return [own[owner] for owner, _ in questions]

    def _blinded(self, caller: Caller, values: Collection[str]) -> dict[str, str]:
        return {self._keyring.blind(f"{caller.key} {value}"): value for value in values}


def _since(window: float) -> float:
    return time.time() - window * (1 + SLACK)


def _is_repeat(
    known: Sequence[Sighting], labels: Collection[str], source: Object, recently: float
) -> bool:
    """Return whether the newest labels say that the same tool has lately given these ones twice.

    A third time then changes nothing that containment asks: which labels, from which upstreams,
    and whether in more than one operation.
    """
    rows = {row.id: row for row in known if row.kind == Seen.LABEL}
    newest = max((row.seen_at for row in rows.values()), default=0)
    for label in labels:
        if label not in rows or rows[label].seen_at < newest:
            return False
        stored = _stored(rows[label].source, newest)
        if any(stored.get(field) != source.get(field) for field in ("upstream", "name", "labels")):
            return False
        if stored.get("earlier", {}).get(source.get("upstream"), 0) <= recently:
            return False
    return True


def _write(
    caller: Caller,
    labels: Collection[str],
    ids: Mapping[Seen, Collection[str]],
    source: Object,
    window: float,
    tx: Transaction,
) -> None:
    now, rows = time.time(), {}
    lasts_until = now + min(window * (1 + SLACK), 1e10)
    known = {(row.kind, row.id): row for row in sightings.of_owners(tx, [caller.key], ())}

    def add(kind: str, names: Collection[str], about: Object) -> None:
        fields = caller.subject, strictjson.dumps(about).decode(), now, lasts_until
        rows.update({(kind, name): (caller.key, kind, name, *fields) for name in names})

    for kind, names in ids.items():
        if kind in _VALUES:
            count = partial(sightings.count, tx, caller.key, kind.value, _since(window))
            has_room, tally = _tallied(known.get((_TALLY, kind)), len(names), count, window)
            add(_TALLY, [kind.value], tally)
            if not has_room:
                add(Seen.GAP.value, [] if kind is Seen.TRUSTED else [""], source)
                continue
        add(kind.value, names, source)
    for label in labels:
        earlier = _earlier(known.get((Seen.LABEL, label)), source)
        add(Seen.LABEL.value, [label], {**source, "earlier": earlier})
    sightings.put(tx, list(rows.values()))


def _tallied(
    last: Sighting | None, more: int, count: Callable[[], int], window: float
) -> tuple[bool, Object]:
    """Return whether there is room for more values of one kind, and the tally after that.

    A tally is never below the true count, so the rows are counted only when it nears the limit.
    """
    tally = strictjson.loads(last.source.encode()) if last else {"most": MAX_VALUES + 1}
    is_exact = float(tally.get("counted_at", 0)) > time.time() - window * SLACK
    if tally["most"] + more > MAX_VALUES and not is_exact:
        tally = {"most": count(), "counted_at": time.time()}
    if tally["most"] + more > MAX_VALUES:
        return False, tally
    return True, {"most": tally["most"] + more}


def _earlier(last: Sighting | None, source: Object) -> dict[str, float]:
    """Return when each upstream last gave a label, in operations before the one of `source`."""
    if last is None:
        return {}
    before = _stored(last.source, last.seen_at)
    earlier: dict[str, float] = before.get("earlier", {})
    if source.get("operation_id") and before.get("operation_id") == source["operation_id"]:
        return earlier
    return {**earlier, before.get("upstream", ""): last.seen_at}


def _source(row: Sighting, since: float) -> Object:
    source = _stored(row.source, row.seen_at)
    if row.kind != Seen.LABEL:
        return source
    earlier = [name for name, at in source.get("earlier", {}).items() if at > since]
    return {**source, "earlier": earlier}


@lru_cache(maxsize=1024)
def _stored(source: str, seen_at: float) -> Object:
    """Parse a row's source. Calls read the same rows again and again, so nobody may change it."""
    return {"labels": [], **msgspec.json.decode(source), "time": timestamp_of(seen_at)}
