"""Appends evidence. Records that arrive together commit together, in their order of arrival."""

import asyncio
import logging
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from pratique.core.exchange import new_operation_id
from pratique.core.refusals import Refusal
from pratique.core.strictjson import Object
from pratique.evidence.chain import RENEWALS_PER_LEASE, Chain, Upkeep
from pratique.evidence.records import Entry, RecordKind, make_entry
from pratique.keys.keyring import Keyring
from pratique.store.payloads import Row
from pratique.store.statements import timestamp
from pratique.store.store import Store, unavailable
from pratique.store.transactions import TxHook
from pratique.store.writers import Writer

LEASE = 30.0
RETRY_AFTER = 0.25
MAX_WAITING = 10_000
MAX_BACKLOG = 10_000
SMALL_COUNT = 64
SMALL_SIZE = 256 << 10

log = logging.getLogger(__name__)


@dataclass
class _Batch:
    """Collects what the next transaction will write."""

    entries: list[Entry] = field(default_factory=list)
    waiters: list[tuple[Entry | None, asyncio.Future[None]]] = field(default_factory=list)
    sync: bool = False
    upkeep: Upkeep = Upkeep.IF_DUE

    @property
    def is_small(self) -> bool:
        """Whether it only appends a few records, and need not wait for the disk."""
        if self.sync or self.upkeep is not Upkeep.IF_DUE or any(e.hooks for e in self.entries):
            return False
        kept = sum(len(row[-1]) for entry in self.entries for row in entry.kept)
        return len(self.entries) <= SMALL_COUNT and kept <= SMALL_SIZE


class Ledger:
    """Writes this process's records to its own chain, and keeps that chain's lease alive."""

    def __init__(self, store: Store, chain: Chain, lease: float) -> None:
        self._store = store
        self._chain = chain
        self._renew_after = lease / RENEWALS_PER_LEASE
        self._loop = asyncio.get_running_loop()
        self._next = _Batch()
        self._backlog: list[Entry] = []
        self._failure: str | None = None
        self._closed = False
        self._wake = asyncio.Event()
        self._timer = self._loop.call_later(self._renew_after, self._tick)
        self._writing = asyncio.create_task(self._write_until_closed())

    @classmethod
    async def open(
        cls, store: Store, keyring: Keyring, role: str, *, lease: float = LEASE
    ) -> "Ledger":
        """Register a new writer, and close what expired writers left open."""
        chain = Chain(
            Writer(f"{role}-{secrets.token_hex(6)}", role, timestamp(), {}), keyring, lease
        )
        chain.confirm(await store.write(lambda tx: chain.extend(tx, (), Upkeep.NOW)))
        return cls(store, chain, lease)

    @property
    def writer_id(self) -> str:
        return self._chain.writer.id

    async def append(
        self,
        kind: str,
        operation_id: str | None,
        fields: Object,
        *,
        sync: bool,
        hooks: Sequence[TxHook] = (),
        kept: Sequence[Row] = (),
    ) -> None:
        """Return once the record is committed, and with `sync` once it is on disk.

        The `hooks` run in the same transaction. If one raises, neither they nor the record are
        written, and this raises the same error. Cancelling the wait undoes nothing.

        If the store fails, this raises too, except for a receipt. A receipt's call has already
        happened, so the receipt is kept in memory and written later.
        """
        entry = make_entry(kind, operation_id, fields, hooks, kept)
        if kind != RecordKind.RECEIPT and len(self._next.entries) >= MAX_WAITING:
            raise unavailable("too many records are waiting")
        done = self._join(entry)
        self._next.entries.append(entry)
        self._next.sync |= sync
        await done

    async def act(self, fields: Object, *hooks: TxHook) -> None:
        """Record a management act under a new operation id. It is on disk when this returns."""
        await self.append("act", new_operation_id(), fields, sync=True, hooks=hooks)

    def require_healthy(self) -> None:
        """Raise a refusal if the last write failed."""
        if self._failure:
            raise unavailable(self._failure)

    async def announce(self, status: Object) -> None:
        """Publish `status` for `live_writers`. If the store is failing, that happens later."""
        self._chain.writer = replace(self._chain.writer, status=dict(status))
        if not self._closed:
            self._next.upkeep = Upkeep.NOW
            await self._join(None)

    async def close(self) -> None:
        """Write what is waiting, close open intents as unknown, sign, and give up the lease."""
        if not self._closed:
            self._closed = True
            self._timer.cancel()
            self._next.upkeep = Upkeep.LAST
            self._next.sync = True
            self._wake.set()
        await asyncio.shield(self._writing)

    def _join(self, entry: Entry | None) -> asyncio.Future[None]:
        if self._closed:
            raise unavailable("the ledger is closed")
        done = self._loop.create_future()
        self._next.waiters.append((entry, done))
        self._wake.set()
        return done

    def _tick(self) -> None:
        self._next.upkeep = Upkeep.NOW
        self._wake.set()
        self._tick_after(self._renew_after)

    def _tick_after(self, delay: float) -> None:
        self._timer.cancel()
        if not self._closed:
            self._timer = self._loop.call_later(delay, self._tick)

    async def _write_until_closed(self) -> None:
        while True:
            await self._wake.wait()
            self._wake.clear()
            batch, self._next = self._next, _Batch()
            errors = await self._write(batch)
            for entry, done in batch.waiters:
                if done.cancelled():
                    continue
                if entry in errors:
                    done.set_exception(errors[entry])
                else:
                    done.set_result(None)
            if batch.upkeep is Upkeep.LAST:
                break
        self._failure = "the ledger is closed"
        if self._backlog:
            log.error(
                "%d receipts were never written, because the store was failing", len(self._backlog)
            )

    async def _write(self, batch: _Batch) -> dict[Entry, Exception]:
        """Write a batch, and return the error of each entry that is neither written nor kept."""
        retried, self._backlog = self._backlog, []
        entries = retried + batch.entries
        extend = partial(self._chain.extend, entries=entries, upkeep=batch.upkeep)
        try:
            if batch.is_small and not retried:
                draft = await self._store.jot(extend)
            else:
                draft = await self._store.write(extend, batch.sync or bool(retried))
        except Exception as error:
            return self._keep_receipts(entries, error)
        self._chain.confirm(draft)
        if self._failure:
            log.warning("evidence is being written again")
            self._failure = None
        errors = {entry: self._store.explain(error) for entry, error in draft.failed.items()}
        # The store may fail only in a hook, as when nothing else in the batch had a row to write.
        for entry in [each for each in errors if each.kind == RecordKind.RECEIPT]:
            if self._store.is_outage(draft.failed[entry]) and len(self._backlog) < MAX_BACKLOG:
                self._backlog.append(entry)
                del errors[entry]
        for entry in retried:
            if entry in errors:
                log.error(
                    "the receipt of %s was dropped",
                    entry.operation_id,
                    exc_info=draft.failed[entry],
                )
        return errors

    def _keep_receipts(self, entries: list[Entry], error: Exception) -> dict[Entry, Exception]:
        if not self._failure:
            log.error(
                "evidence can't be written: %s", error, exc_info=not isinstance(error, Refusal)
            )
        self._failure = "evidence can't be written"
        self._tick_after(RETRY_AFTER)
        receipts = [entry for entry in entries if entry.kind == RecordKind.RECEIPT]
        self._backlog = receipts[:MAX_BACKLOG]
        refusal = error if isinstance(error, Refusal) else unavailable(self._failure)
        return dict.fromkeys(set(entries).difference(self._backlog), refusal)
