"""Counts calls and refusals, and measures latency, for each step of a span of time.

Servers keep the counts in the store, so that a page reads only the latest records. The counts are
no evidence: if they are lost or damaged, they are made again from the records.
"""

import math
import time
from collections import Counter
from contextlib import suppress
from datetime import datetime
from functools import partial

import msgspec

from pratique.core.strictjson import Object
from pratique.store import records
from pratique.store import traffic as table
from pratique.store.statements import timestamp_of
from pratique.store.store import Store
from pratique.store.transactions import Transaction

SPANS = {"hour": (60, 60), "day": (1800, 48), "week": (10800, 56)}
"""For each span, this gives the seconds in one step and the number of steps."""
LISTS = frozenset(
    {
        "server/discover",
        "tools/list",
        "prompts/list",
        "resources/list",
        "resources/templates/list",
        "GetAgentCard",
    }
)
"""These methods leave a record only when they are refused, so they are counted apart from calls."""
SAVE_AFTER = 1000
"""The counts are saved once this many records are not in them."""
PAGE = 20_000
BAND = 1.1
"""Latencies are counted in bands, each of which is this much wider than the last."""

_Counts = dict[str, dict[int, dict[str, int]]]
"""By span, and then by the second at which a step starts, the number of each thing that is counted.
A band of latency is named by its number.
"""


class _Timings(msgspec.Struct):
    total_ms: float = 0


class _Ending(msgspec.Struct):
    """The few fields of a receipt or a refusal that are counted."""

    time: str
    outcome: str
    method: str = ""
    timings: _Timings = msgspec.field(default_factory=_Timings)


_endings = msgspec.json.Decoder(_Ending)


async def traffic(store: Store, span: str) -> list[Object]:
    """Return each step's `time`, `calls`, `refusals` and `refused_lists`, and its latency in ms."""
    _, counts = await _up_to_date(store)
    steps = {start: Counter(counts[span].get(start)) for start in _starts(span)}
    return [
        {
            "time": timestamp_of(start),
            **{name: step[name] for name in ("calls", "refusals", "refused_lists")},
            "p50": _percentile(step, 0.5),
            "p95": _percentile(step, 0.95),
        }
        for start, step in steps.items()
    ]


async def keep_counts(store: Store) -> None:
    """Save the counts, if enough records have been written since they last were.

    Several servers may do so at once, since whatever each saves is right up to its position.
    """
    if await store.read(_is_behind, searching=True):
        await _save(store, *await _up_to_date(store))


async def _up_to_date(store: Store) -> tuple[int, _Counts]:
    while True:
        position, counts, is_complete = await store.read(_counted, searching=True)
        if is_complete:
            return position, counts
        await _save(store, position, counts)


async def _save(store: Store, position: int, counts: _Counts) -> None:
    await store.write(partial(table.put, position, msgspec.json.encode(counts).decode()))


def _is_behind(tx: Transaction) -> bool:
    return not 0 <= records.last_position(tx) - table.counted_until(tx) < SAVE_AFTER


def _counted(tx: Transaction) -> tuple[int, _Counts, bool]:
    """Count one more page. Return the position reached, all counts, and whether that is the end."""
    last, (position, saved) = records.last_position(tx), table.get(tx)
    try:
        counts = msgspec.json.decode(saved, type=_Counts)
    except msgspec.DecodeError:
        counts = {}
    if not counts or not 0 <= position <= last:
        position, counts = 0, {}
    bodies, until = records.endings(tx, timestamp_of(_starts("week")[0]), position, PAGE)
    minutes = _by_minute(bodies)
    counts = {span: _added(span, counts.get(span, {}), minutes) for span in SPANS}
    return until or last, counts, until is None


def _by_minute(bodies: list[str]) -> dict[int, Counter[str]]:
    """Count the records of each minute. A damaged one is passed over."""
    found: dict[str, list[str]] = {}
    for body in bodies:
        with suppress(ValueError):
            ending = _endings.decode(body)
            names = found.setdefault(ending.time[:16], [])
            if ending.outcome == "refused":
                names.append("refused_lists" if ending.method in LISTS else "refusals")
                continue
            names.append("calls")
            if ending.timings.total_ms > 0:
                names.append(str(round(math.log(ending.timings.total_ms, BAND))))
    minutes = {}
    for minute, names in found.items():
        with suppress(ValueError):
            minutes[int(datetime.fromisoformat(minute + "Z").timestamp())] = Counter(names)
    return minutes


def _added(
    span: str, steps: dict[int, dict[str, int]], minutes: dict[int, Counter[str]]
) -> dict[int, dict[str, int]]:
    """Return a span's steps with the minutes added, less those that have passed out of it."""
    length, first = SPANS[span][0], _starts(span)[0]
    for minute, counts in minutes.items():
        start = minute - minute % length
        steps[start] = dict(counts + Counter(steps.get(start)))
    return {start: step for start, step in steps.items() if start >= first}


def _starts(span: str) -> range:
    length, steps = SPANS[span]
    end = (int(time.time()) // length + 1) * length
    return range(end - steps * length, end, length)


def _percentile(step: Counter[str], share: float) -> float | None:
    bands = sorted((int(name), n) for name, n in step.items() if name.lstrip("-").isdecimal())
    left = share * sum(number for _, number in bands)
    for band, number in bands:
        left -= number
        if left < 0:
            return round(BAND**band, 2)
    return None
