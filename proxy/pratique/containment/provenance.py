"""Notes what each caller is given, and tells policy where the values in a call came from."""

import asyncio
from collections.abc import Callable, Collection
from typing import TypeVar

from pratique.containment.history import History, Seen, Sightings
from pratique.containment.identifiers import Identifier
from pratique.containment.records import fields_of
from pratique.containment.tracing import find, find_in_arguments
from pratique.core.caller import Caller
from pratique.core.descriptors import PRIVATE, UNTRUSTED, Descriptor, Effect
from pratique.core.exchange import Operation
from pratique.core.strictjson import Object, bare_texts
from pratique.policy.input import NO_HISTORY
from pratique.workspace.release import Release

T = TypeVar("T")

MAX_IN_ARGUMENTS = 200
_SMALL = 2000
"""A message with more text is searched in a thread, so that other calls go on meanwhile."""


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
        found = await _search(find_in_arguments, arguments if self._traces_values else {})
        kept = found.identifiers[:MAX_IN_ARGUMENTS]
        asked = {value for each in kept for value in (each.value, *each.broader)}
        seen = await self._history.look_up(caller, asked, self._window)
        labels = seen[Seen.LABEL]
        is_complete = found.is_complete and kept == found.identifiers and not seen[Seen.GAP]
        history = {"labels": sorted(labels), "sources": labels, "complete": is_complete}
        return history, [provenance_of(each, seen) for each in kept]

    async def note(
        self,
        caller: Caller,
        body: Object,
        pinned: Descriptor | None,
        operation: Operation | None,
        vouches: bool,
    ) -> None:
        """Add `body` to a caller's history, before their host is given it.

        Only the result of a read `vouches` for the values in it, and never for those that it merely
        echoes. A probe's result reaches no host, so it neither taints nor vouches.
        """
        if not (self._is_kept and body) or (operation and operation.is_probe):
            return
        pin = self._pins.get(pinned.key) if pinned else None
        labels = {*self._labels, *(pin.labels if pin else self._labels_without_pin)}
        seen: dict[Seen, Collection[str]] = {Seen.LABEL: labels}
        arguments = operation.chosen_values if operation else {}
        if UNTRUSTED in labels:
            seen |= await _in_untrusted(body, arguments)
        elif vouches and self._traces_values and (pin is None or pin.effect is Effect.READ):
            seen[Seen.TRUSTED] = await _search(_in_trusted, body, arguments)
        if any(seen.values()):
            name = operation.method.name if operation else "a notification"
            source = {
                "operation_id": operation and operation.id,
                "upstream": self._name,
                "name": pinned.name if pinned else name,
                "labels": sorted(labels),
            }
            await self._history.note(caller, seen, source, self._window)


async def _search(search: Callable[..., T], *messages: Object) -> T:
    size = 0
    for text in bare_texts(list(messages)):
        if (size := size + len(text) + 4) > _SMALL:
            return await asyncio.to_thread(search, *messages)
    return search(*messages)


async def _in_untrusted(body: Object, arguments: Object) -> dict[Seen, set[str]]:
    found, fields = await _search(find, body), set()
    # A value that the caller brought along did not come from this result.
    values = found.values and found.values - (await _search(find, arguments)).values
    kinds = {each.kind for each in found.identifiers if each.value in values}
    if found.is_complete and kinds & {"url", "email", "account"}:
        fields = await asyncio.to_thread(fields_of, body) & values
    hosts = values - {each.value for each in found.identifiers}
    return {
        Seen.UNTRUSTED: values - fields - hosts,
        Seen.FIELD: fields - hosts,
        Seen.HOST: hosts,
        Seen.GAP: set() if found.is_complete else {""},
    }


def _in_trusted(body: Object, arguments: Object) -> set[str]:
    if not (values := find(body).values):
        return values
    echoed = find(arguments)
    return values - echoed.values if echoed.is_complete else set()


def provenance_of(identifier: Identifier, seen: Sightings) -> Object:
    """Return where a value came from.

    A new value is untrusted if only untrusted content named its host or a parent domain. A trusted
    host does not make the URLs on it trusted.
    """
    fields = {**identifier._asdict(), "origin": "none", "seen_as": None, "source": None}
    if source := seen[Seen.TRUSTED].get(identifier.value):
        return {**fields, "origin": "trusted", "source": source}
    for value in (identifier.value, *identifier.broader):
        if value in seen[Seen.TRUSTED]:
            break
        for kind, seen_as in ((Seen.UNTRUSTED, "text"), (Seen.FIELD, "field"), (Seen.HOST, "host")):
            if source := seen[kind].get(value):
                seen_as = seen_as if value == identifier.value else "host"
                return {**fields, "origin": UNTRUSTED, "seen_as": seen_as, "source": source}
    return fields
