"""Keeps the descriptors that wait for review, and those that a person has rejected."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

from pratique.core import strictjson
from pratique.core.descriptors import Descriptor, Key, Kind
from pratique.core.digests import value_digest
from pratique.core.strictjson import Object
from pratique.registry.compare import form_of, stored_keys
from pratique.store import findings as table
from pratique.store.statements import timestamp
from pratique.store.store import Store
from pratique.store.transactions import Transaction

MAX_FINDINGS = 5000
MAX_BYTES = 32 * 1024 * 1024
"""Both limits apply to the waiting findings of one upstream."""


log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Finding:
    upstream: str
    origin: str
    """This is the digest of the origin under which the descriptor was seen."""
    descriptor: Descriptor
    seen_at: str
    shown_at: str | None


@dataclass(frozen=True)
class Findings:
    store: Store

    async def add(
        self, upstream: str, origin: Descriptor, descriptors: Iterable[Descriptor]
    ) -> int:
        """Store the descriptors that are neither waiting nor rejected, and return their number.

        If there are none, no write lock is taken.
        """
        seen = {_identify(origin.digest, *form_of(each)): each for each in descriptors}

        def plan(tx: Transaction) -> tuple[list[Object], list[str]]:
            return _plan(table.sizes(tx, upstream), upstream, origin.digest, seen)

        def write(tx: Transaction) -> int:
            rows, displaced = plan(tx)
            if displaced:
                message = "%s has too many findings, so %d older ones were dropped"
                log.warning(message, upstream, len(displaced))
            table.remove(tx, [(upstream, each) for each in displaced])
            table.add(tx, rows)
            return len(rows)

        has_news = seen and (await self.store.read(plan))[0]
        return await self.store.write(write) if has_news else 0

    async def waiting(self, upstream: str | None = None) -> list[Finding]:
        """Return the findings that wait for review, by upstream and then oldest first."""
        return await self._list(upstream, rejected=False)

    async def rejected(self, upstream: str | None = None) -> list[Finding]:
        return await self._list(upstream, rejected=True)

    async def mark_shown(self, findings: Iterable[Finding]) -> None:
        await self._change(partial(table.stamp, "shown_at"), findings)

    async def reject(self, findings: Iterable[Finding]) -> None:
        await self._change(partial(table.stamp, "rejected_at"), findings)

    async def reopen(self, findings: Iterable[Finding]) -> None:
        await self._change(table.reopen, findings)

    async def remove(self, findings: Iterable[Finding]) -> None:
        await self._change(table.remove, findings)

    async def _list(self, upstream: str | None, *, rejected: bool) -> list[Finding]:
        found = await self.store.read(
            lambda tx: list(map(_finding, table.listed(tx, upstream, rejected=rejected)))
        )
        return sorted(found, key=lambda each: (each.upstream, each.seen_at, each.descriptor.key))

    async def _change(self, change: Callable[..., None], findings: Iterable[Finding]) -> None:
        keys = [
            (each.upstream, identity)
            for each in findings
            for identity in _identities(each.origin, each.descriptor)
        ]
        if keys:
            await self.store.write(lambda tx: change(tx, keys), sync=True)


def _plan(
    stored: list[table.FindingSize], upstream: str, origin: str, seen: dict[str, Descriptor]
) -> tuple[list[Object], list[str]]:
    """Return the rows to add, and the ids of the findings to drop to make room for them.

    The oldest are dropped first, but never one that is seen now or that a person has been shown.
    """
    known = {row.id for row in stored}
    waiting = [row for row in stored if not row.rejected_at]
    kept = [row.size for row in waiting if row.shown_at or row.id in seen]
    count, size = len(kept), sum(kept)

    def take_room(wanted: int) -> bool:
        nonlocal count, size
        if count >= MAX_FINDINGS or size + wanted > MAX_BYTES:
            return False
        count += 1
        size += wanted
        return True

    rows = []
    shared = {"upstream": upstream, "origin": origin, "seen_at": timestamp()}
    for identity, descriptor in seen.items():
        if known.isdisjoint(_identities(origin, descriptor)):
            text = strictjson.dumps(
                {"kind": descriptor.kind, "name": descriptor.name, "body": descriptor.body}
            )
            if take_room(len(text)):
                rows.append(
                    {**shared, "id": identity, "size": len(text), "descriptor": text.decode()}
                )
    older = [row for row in waiting if not row.shown_at and row.id not in seen]
    return rows, [row.id for row in older if not take_room(row.size)]


def _identify(origin: str, key: Key, digest: str) -> str:
    return value_digest([origin, key.kind, key.name, digest])


def _identities(origin: str, descriptor: Descriptor) -> list[str]:
    """Return the ids under which a finding may be stored."""
    return [_identify(origin, *each) for each in stored_keys(descriptor)]


def _finding(row: Object) -> Finding:
    stored = strictjson.loads(row["descriptor"].encode())
    descriptor = Descriptor(Kind(stored["kind"]), stored["name"], stored["body"])
    return Finding(row["upstream"], row["origin"], descriptor, row["seen_at"], row["shown_at"])
