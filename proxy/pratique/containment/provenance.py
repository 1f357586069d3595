"""Notes what each caller is given, and tells policy where the values in a call came from."""

import asyncio
from collections.abc import Collection

from pratique.containment.history import History, Seen, Sightings
from pratique.containment.identifiers import Identifier, identifiers_in
from pratique.core.caller import Caller
from pratique.core.descriptors import PRIVATE, UNTRUSTED, Descriptor
from pratique.core.exchange import Operation
from pratique.core.strictjson import Object, texts
from pratique.policy.input import NO_HISTORY
from pratique.workspace.release import Release

MAX_TEXT = 1 << 20
"""The most characters of one message that are searched for identifiers."""
MAX_IN_RESULT = 5000
MAX_IN_ARGUMENTS = 200
_SLICE = 20_000
"""After this many characters have been searched, other calls get a turn."""


class HistoryCheck:
    def __init__(self, name: str, release: Release, history: History) -> None:
        self._name = name
        self._history = history
        self._window = release.settings.history.window
        self._pins = release.registry[name]
        self._labels = release.settings.upstreams[name].labels
        self._is_kept = bool(release.labels and self._window)
        self._traces_values = UNTRUSTED in release.labels
        # A resource or a log line has no pin, so it counts as the worst that its upstream has.
        every_label = {label for pin in self._pins.values() for label in pin.labels}
        self._labels_without_pin = every_label & {UNTRUSTED, PRIVATE}

    async def recall(self, caller: Caller, arguments: Object) -> tuple[Object, list[Object]]:
        """Return `input.history` and `input.provenance` for a call."""
        if not self._is_kept:
            return NO_HISTORY, []
        found, is_whole = await self._find(arguments, MAX_IN_ARGUMENTS)
        seen = await self._history.look_up(caller, _values(found), self._window)
        labels, is_complete = seen[Seen.LABEL], is_whole and not seen[Seen.GAP]
        history = {"labels": sorted(labels), "sources": labels, "complete": is_complete}
        return history, [_provenance(each, seen) for each in found]

    async def note(
        self,
        caller: Caller,
        body: Object,
        pinned: Descriptor | None,
        operation: Operation | None,
        vouches: bool,
    ) -> None:
        """Add `body` to a caller's history, before their host is given it.

        Only a result `vouches` for the values in it, and never for those that it merely echoes.
        """
        if not (self._is_kept and body):
            return
        pin = self._pins.get(pinned.key) if pinned else None
        labels = {*self._labels, *(pin.labels if pin else self._labels_without_pin)}
        seen: dict[Seen, Collection[str]] = {Seen.LABEL: labels}
        if UNTRUSTED in labels:
            found, is_whole = await self._find(body, MAX_IN_RESULT)
            # A value that the caller brought along did not come from this result.
            brought, _ = await self._find(
                operation.arguments if operation else {}, MAX_IN_ARGUMENTS
            )
            seen[Seen.UNTRUSTED] = _values(found) - _values(brought)
            seen[Seen.GAP] = () if is_whole else [""]
        elif vouches and operation and (found := (await self._find(body, MAX_IN_RESULT))[0]):
            echoed, is_whole = await self._find(operation.arguments, MAX_IN_RESULT)
            seen[Seen.TRUSTED] = _values(found) - _values(echoed) if is_whole else ()
        if any(seen.values()):
            name = operation.method.name if operation else "a notification"
            source = {
                "operation_id": operation and operation.id,
                "upstream": self._name,
                "name": pinned.name if pinned else name,
            }
            await self._history.note(caller, seen, source, self._window)

    async def _find(self, value: Object, limit: int) -> tuple[list[Identifier], bool]:
        """Return up to `limit` identifiers in `value`, and False if the search stopped early."""
        if not self._traces_values:
            return [], True
        found: dict[tuple[str, bool], Identifier] = {}
        read = last_turn = 0
        for path, text in texts(value):
            part, read = text[: MAX_TEXT - read], read + len(text) + 1
            if read - last_turn > _SLICE:
                last_turn, new = read, await asyncio.to_thread(list, identifiers_in(part, path))
            else:
                new = list(identifiers_in(part, path))
            found |= {(each.value, each.whole): each for each in new}
            if read > MAX_TEXT or len(found) > limit:
                return list(found.values())[:limit], False
        return list(found.values()), True


def _values(found: Collection[Identifier]) -> set[str]:
    return {value for each in found for value in (each.value, each.host) if value}


def _provenance(identifier: Identifier, seen: Sightings) -> Object:
    """Return where a value came from.

    A new URL is untrusted if only untrusted content named its host. A trusted host does not make
    the URLs on it trusted.
    """
    trusted, untrusted, host = seen[Seen.TRUSTED], seen[Seen.UNTRUSTED], identifier.host or ""
    source = trusted.get(identifier.value) or untrusted.get(identifier.value)
    origin = "trusted" if identifier.value in trusted else UNTRUSTED
    if source is None and host not in trusted:
        source = untrusted.get(host)
    return {**identifier._asdict(), "origin": origin if source else "none", "source": source}
