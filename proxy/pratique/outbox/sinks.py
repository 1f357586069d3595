"""Streams the evidence to the operator's sinks, in order and at least once.

The records themselves are the queue, so a call does no work for a sink. A sink's cursor moves only
after the sink has accepted a batch, and one process at a time has a lease on it.
"""

import asyncio
import logging
import random
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from pratique.core import strictjson
from pratique.core.people import PeopleNames
from pratique.core.refusals import Refusal
from pratique.evidence import ocsf, queries
from pratique.evidence.people import People
from pratique.evidence.queries import StoredRecord
from pratique.net.http import Fetched, HttpClient, Unreachable
from pratique.outbox.runner import LEASE, JobRunner, requested_pause
from pratique.store import cursors, records
from pratique.store.cursors import Cursor
from pratique.store.payloads import Payloads
from pratique.store.proofs import Proofs
from pratique.store.store import Store
from pratique.store.transactions import Transaction
from pratique.workspace.references import MissingSecret, References
from pratique.workspace.settings import SinkSettings

BATCH = 200
PAUSE = 0.5
"""Seconds for which records gather, after a batch that was not full."""
FIRST_RETRY = 1.0
LONGEST_RETRY = 60

_MEDIA_TYPES = {
    "ndjson": "application/x-ndjson",
    "json": "application/json",
    "otlp": "application/x-protobuf",
}

log = logging.getLogger(__name__)


class _NotAccepted(Exception):
    def __init__(self, answer: Fetched) -> None:
        super().__init__(f"it answered HTTP {answer.status}")
        self.is_too_large = answer.status == 413
        self.retry_after = requested_pause(answer)


class Sinks:
    def __init__(
        self,
        settings: Callable[[], Mapping[str, SinkSettings]],
        references: References,
        http: HttpClient,
        store: Store,
        proofs: Proofs,
        payloads: Payloads,
        people: People,
    ) -> None:
        """`settings` returns the sinks of the release that serves now."""
        self._settings = settings
        self._references = references
        self._http = http
        self._store = store
        self._proofs = proofs
        self._payloads = payloads
        self._people = people
        self._sizes: dict[str, int] = {}
        """How many records to send at once, for each sink that has found a batch too large."""

    async def run(self) -> None:
        names: list[str] = []

        def is_needed() -> bool:
            # The settings may be read only in the event loop, and `_due` runs in a thread.
            nonlocal names
            names = list(self._settings())
            return bool(names)

        def due(tx: Transaction, most: int) -> list[Cursor]:
            newest, now = records.last_position(tx), time.time()
            every = cursors.of_sinks(tx, self._proofs, names)
            return [each for each in every if each.position < newest and each.due_at <= now][:most]

        await JobRunner(self._store, due, self._claim, self._work, is_needed).run()

    def _claim(self, tx: Transaction, cursor: Cursor) -> None:
        cursors.save(tx, self._proofs, cursor._replace(due_at=time.time() + LEASE))

    async def _work(self, cursor: Cursor) -> None:
        """Deliver one batch, and give back the lease. After a fault, the lease runs out instead."""
        try:
            if sink := self._settings().get(cursor.sink):
                cursor = await self._advance(sink, cursor)
        except asyncio.CancelledError:
            with suppress(Refusal):
                await self._save(cursor)
            raise
        await self._save(cursor)

    async def _save(self, cursor: Cursor) -> None:
        await self._store.write(lambda tx: cursors.save(tx, self._proofs, cursor))

    async def _advance(self, sink: SinkSettings, cursor: Cursor) -> Cursor:
        name, size = cursor.sink, self._sizes.get(cursor.sink, BATCH)
        batch = await queries.following(self._store, cursor.position, size)
        try:
            await self._send(name, sink, batch)
        except _NotAccepted as answer:
            if answer.is_too_large and len(batch) > 1:
                self._sizes[name] = len(batch) // 2
                return cursor
            return _failed(cursor, str(answer), answer.retry_after)
        except (Unreachable, MissingSecret) as failure:
            return _failed(cursor, str(failure))
        if cursor.cause:
            log.warning("the sink %s receives evidence again", name)
        if len(batch) < size:
            self._sizes.pop(name, None)
        return Cursor(name, batch[-1].position, time.time() + PAUSE * (len(batch) < size))

    async def _send(self, name: str, sink: SinkSettings, batch: Sequence[StoredRecord]) -> None:
        url = self._references.expand(sink.url)
        headers = {"content-type": _MEDIA_TYPES[sink.format]} | {
            header.lower(): self._references.expand(text) for header, text in sink.headers.items()
        }
        calls = {each.call_id for each in batch if each.call_id and sink.arguments}
        arguments = await self._payloads.arguments(calls, ocsf.LONGEST_ARGUMENTS + 1)
        names = await self._people.named_in(each.fields for each in batch)
        body = await asyncio.to_thread(_body, sink.format, batch, names, arguments)
        answer = await self._http.fetch("POST", url, headers=headers, body=body)
        if not 200 <= answer.status < 300:
            raise _NotAccepted(answer)
        if sink.format == "otlp":
            from pratique.outbox import otlp

            # OTLP forbids sending such a batch again, and does not say which records it means.
            if rejected := otlp.rejected_in(answer.body):
                span = batch[0].position, batch[-1].position
                log.error("the sink %s rejected %d of the records %d to %d", name, rejected, *span)


def _body(
    form: str, batch: Sequence[StoredRecord], names: PeopleNames, arguments: Mapping[str, str]
) -> bytes:
    events = [ocsf.event_of(each, names, arguments.get(each.call_id or "")) for each in batch]
    if form == "otlp":
        from pratique.outbox import otlp  # Protocol Buffers are slow to import.

        return otlp.request_of(events)
    if form == "json":
        return strictjson.dumps(events)
    return b"".join(strictjson.dumps(event) + b"\n" for event in events)


def _failed(cursor: Cursor, cause: str, retry_after: float = 0) -> Cursor:
    if cause != cursor.cause:
        log.warning("the sink %s receives no evidence, which is kept: %s", cursor.sink, cause)
    pause = min(FIRST_RETRY * 2 ** min(cursor.failures, 16), LONGEST_RETRY)
    due_at = time.time() + max(pause * random.uniform(0.75, 1), retry_after)
    return cursor._replace(due_at=due_at, failures=cursor.failures + 1, cause=cause)
