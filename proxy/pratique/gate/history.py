"""The history step: note what a caller is given, and tell policy where a call's values came from."""

import asyncio
from collections.abc import Collection
from datetime import UTC, datetime

from pratique.core.caller import Caller
from pratique.core.descriptors import PRIVATE, UNTRUSTED, Descriptor
from pratique.core.exchange import Operation
from pratique.core.identifiers import Identifier, identifiers_in
from pratique.core.strictjson import Object, spelt, texts
from pratique.core.text import ago, one_line
from pratique.effects.history import Seen, Sightings
from pratique.gate.parts import Parts
from pratique.policy.inquiry import NO_HISTORY

MAX_TEXT = 1 << 20
"""Characters that are searched, of one message."""
MAX_IN_RESULT = 5000
MAX_IN_ARGUMENTS = 200
_SLICE = 20_000
"""After this many characters, other calls get a turn."""


class HistoryStep:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._history = parts.stores.history
        self._window = parts.release.settings.history.window
        self._pins = parts.release.registry[parts.name]
        self._is_kept = bool(parts.release.labels and self._window)
        self._traces_values = UNTRUSTED in parts.release.labels
        self._unpinned = {label for pin in self._pins.values() for label in pin.labels} & {UNTRUSTED, PRIVATE}
        """A resource or a log line has no pin, and is taken to be as bad as the worst that its upstream has."""

    async def recall(self, caller: Caller, arguments: Object) -> tuple[Object, list[Object]]:
        """`input.history` and `input.provenance`."""
        if not self._is_kept:
            return NO_HISTORY, []
        found, is_whole = await self._find(arguments, MAX_IN_ARGUMENTS)
        seen = await self._history.look_up(caller, _values(found), self._window)
        labels = seen[Seen.LABEL]
        history = {"labels": sorted(labels), "sources": labels, "complete": is_whole and not seen[Seen.GAP]}
        return history, [_provenance(each, seen) for each in found]

    async def note(
        self, caller: Caller, body: Object, pinned: Descriptor | None, operation: Operation | None, *, vouches: bool
    ) -> None:
        """Before the host is given `body`. Only a result `vouches` for its values, and never for those it echoes."""
        if not (self._is_kept and body):
            return
        pin = self._pins.get(pinned.key) if pinned else None
        labels = {*self._parts.upstream.labels, *(pin.labels if pin else self._unpinned)}
        seen: dict[Seen, Collection[str]] = {Seen.LABEL: labels}
        if UNTRUSTED in labels:
            found, is_whole = await self._find(body, MAX_IN_RESULT)
            # A value that the caller brought along did not come from this result.
            brought, _ = await self._find(operation.arguments if operation else {}, MAX_IN_ARGUMENTS)
            seen |= {Seen.UNTRUSTED: _values(found) - _values(brought), Seen.GAP: () if is_whole else [""]}
        elif vouches and operation and (found := (await self._find(body, MAX_IN_RESULT))[0]):
            echoed, is_whole = await self._find(operation.arguments, MAX_IN_RESULT)
            seen[Seen.TRUSTED] = _values(found) - _values(echoed) if is_whole else ()
        if any(seen.values()):
            name = pinned.name if pinned else operation.method.name if operation else "a notification"
            source = {"operation_id": operation and operation.id, "upstream": self._parts.name, "name": name}
            await self._history.note(caller, seen, source, self._window)

    async def _find(self, value: Object, limit: int) -> tuple[list[Identifier], bool]:
        """And whether those are all."""
        if not self._traces_values:
            return [], True
        found: dict[tuple[str, bool], Identifier] = {}
        read = rested = 0
        for path, text in texts(value):
            part, read = text[: MAX_TEXT - read], read + len(text) + 1
            if read - rested > _SLICE:
                rested, new = read, await asyncio.to_thread(list, identifiers_in(part, path))
            else:
                new = list(identifiers_in(part, path))
            found |= {(each.value, each.whole): each for each in new}
            if read > MAX_TEXT or len(found) > limit:
                return list(found.values())[:limit], False
        return list(found.values()), True


def origins_in_words(provenance: Collection[Object]) -> list[str]:
    """For a person who is asked to approve."""
    lines = []
    for each in (each for each in provenance if each["origin"] == UNTRUSTED):
        source = each["source"]
        when = ago((datetime.now(UTC) - datetime.fromisoformat(source["time"])).total_seconds())
        what = f"The {each['kind']} {one_line(each['value'])} in {one_line(spelt(each['path']))}"
        lines.append(f"{what} came from untrusted content: {one_line(source['name'])} on {source['upstream']}, {when}.")
    return lines


def _values(found: Collection[Identifier]) -> set[str]:
    return {value for each in found for value in (each.value, each.host) if value}


def _provenance(identifier: Identifier, seen: Sightings) -> Object:
    """A new URL on a host that only untrusted content named is untrusted. A trusted host vouches for no URL on it."""
    trusted, untrusted, host = seen[Seen.TRUSTED], seen[Seen.UNTRUSTED], identifier.host or ""
    source = trusted.get(identifier.value) or untrusted.get(identifier.value)
    origin = "trusted" if identifier.value in trusted else UNTRUSTED
    if source is None and host not in trusted:
        source = untrusted.get(host)
    return {**identifier._asdict(), "origin": origin if source else "none", "source": source}
