"""Runs transactions, without ever making the event loop wait for a lock or for a sync.

Reads share a few threads. Writes run on one thread, which commits them in groups. With SQLite, the
smallest of both run on the event loop, because they take less time than waking a thread.
"""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from operator import methodcaller
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TypeVar

from msgspec import Struct
from sqlalchemy import URL, Connection, Engine, delete, exists, select
from sqlalchemy.exc import DBAPIError, IntegrityError

from pratique.core.refusals import Refusal, RefusalType
from pratique.core.text import one_line
from pratique.store.dialects import dialect_of
from pratique.store.statements import attempt
from pratique.store.tables import EXPIRING

T = TypeVar("T")

MAX_WAITING = 10_000
_READERS = 4
_JOTS_IN_A_ROW = 200
"""Only the writing thread empties SQLite's write-ahead log, so it must commit now and then."""


def store_url(folder: Path) -> str:
    return URL.create("sqlite", database=str(folder / "store.db")).render_as_string()


def unavailable(cause: str) -> Refusal:
    message = (
        f"pratique can't use its store: {cause}. "
        "If this lasts, a maintainer can run: pratique check"
    )
    return Refusal(RefusalType.STORE_UNAVAILABLE, message, retry_after=1)


class _Write(Struct, frozen=True):
    work: Callable[[Connection], Any]
    sync: bool
    done: asyncio.Future[Any]


class Store:
    """Runs functions in transactions.

    A failing database raises the refusal `store-unavailable`. A function's own errors pass through,
    and so does `IntegrityError`.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._dialect = dialect_of(engine.name)
        self._loop = asyncio.get_running_loop()
        self._closed = False
        self._readers = ThreadPoolExecutor(_READERS, "store-read")
        self._searchers = ThreadPoolExecutor(_READERS, "store-search")
        self._writes: SimpleQueue[_Write | None] = SimpleQueue()
        self._unanswered = self._jots = 0
        self._connection: Connection | None = None
        self._glancing: Connection | None = None
        self._writer = threading.Thread(
            target=self._write_until_closed, name="store-write", daemon=True
        )
        self._writer.start()

    async def read(self, work: Callable[[Connection], T], *, searching: bool = False) -> T:
        """Run `work` on one snapshot.

        A search may be slow, so `searching` runs it on threads that no call waits for.
        """
        if self._closed:
            raise unavailable("it is closed")
        return await self._loop.run_in_executor(
            self._searchers if searching else self._readers, self._read, work
        )

    async def glance(self, work: Callable[[Connection], T]) -> T:
        """Read a few rows by their keys with `select_rows`, at once if that is possible."""
        if self._glancing and not self._closed:
            with suppress(Exception):  # The store may be busy. The thread waits, or says why not.
                return work(self._glancing)
        return await self.read(work)

    async def prepare_to_glance(self) -> None:
        self._glancing = await self.read(lambda _: self._dialect.never_waiting(self._engine))

    async def write(self, work: Callable[[Connection], T], sync: bool = False) -> T:
        """Return once `work` is committed, and with `sync` once it is on disk.

        Cancelling the wait undoes nothing.
        """
        if self._closed:
            raise unavailable("it is closed")
        if self._writes.qsize() >= MAX_WAITING:
            raise unavailable("too many writes are waiting")
        done: asyncio.Future[T] = self._loop.create_future()
        self._writes.put(_Write(work, sync, done))
        self._unanswered += 1
        return await done

    async def jot(self, work: Callable[[Connection], T]) -> T:
        """Commit a few small rows with no sync, at once if nothing else is being written.

        If that fails, `work` runs a second time as any write does, so it must be safe to repeat.
        """
        self._jots += 1
        is_free = not (self._unanswered or self._closed)
        if (connection := self._glancing) and is_free and self._jots % _JOTS_IN_A_ROW:
            try:
                with connection.begin():
                    self._dialect.begin_write(connection, False)
                    return work(connection)
            except Exception:
                with suppress(Exception):
                    connection.connection.rollback()  # A failed commit may still hold the lock.
        return await self.write(work)

    async def remove_expired(self) -> None:
        """Remove expired rows. The write lock is taken only for a table that has some."""
        for table in EXPIRING:
            expired = table.c.expires_at <= time.time()
            if await self.read(methodcaller("scalar", select(exists().where(expired)))):
                await self.write(methodcaller("execute", delete(table).where(expired)))

    async def close(self) -> None:
        """Finish the work that was accepted, and disconnect."""
        self._closed = True
        self._writes.put(None)
        await asyncio.to_thread(self._shut_down)

    def explain(self, error: Exception) -> Exception:
        """Return what to raise for a transaction's error. A refusal has the cause, and no SQL."""
        is_wrapped = isinstance(error, DBAPIError) and not isinstance(error, IntegrityError)
        cause = getattr(error, "orig", error) if is_wrapped else error
        if isinstance(cause, self._engine.dialect.loaded_dbapi.Error):
            return unavailable(one_line(str(cause), 80))
        return error

    def is_outage(self, error: Exception) -> bool:
        """Return whether the database failed, so that the same work may succeed later."""
        why = self.explain(error)
        is_unavailable = isinstance(why, Refusal) and why.type is RefusalType.STORE_UNAVAILABLE
        breaks_constraint = isinstance(error, self._engine.dialect.loaded_dbapi.IntegrityError)
        return is_unavailable and not breaks_constraint

    def _read(self, work: Callable[[Connection], T]) -> T:
        try:
            with self._engine.connect() as connection:
                self._dialect.begin_read(connection)
                return work(connection)
        except Exception as error:
            raise self.explain(error) from None

    def _write_until_closed(self) -> None:
        closing = False
        while not closing:
            taken = [self._writes.get()]
            while not self._writes.empty():
                taken.append(self._writes.get())
            closing = None in taken
            if group := [write for write in taken if write]:
                outcomes = self._commit(group)
                with suppress(RuntimeError):  # The loop has closed, so nobody waits.
                    self._loop.call_soon_threadsafe(self._answer, group, outcomes)
        self._disconnect()

    def _commit(self, group: list[_Write]) -> list[tuple[Any, Exception | None]]:
        try:
            connection = self._connection = self._connection or self._engine.connect()
            with connection.begin():
                self._dialect.begin_write(connection, any(write.sync for write in group))
                if len(group) == 1:
                    return [(group[0].work(connection), None)]
                return [attempt(connection, write.work) for write in group]
        except Exception as error:
            # Reconnect, so that nothing is left of a failed commit or of an older schema.
            if self._connection and isinstance(self.explain(error), Refusal):
                self._connection.invalidate()
            self._disconnect()
            return [(None, error)] * len(group)

    def _answer(self, group: list[_Write], outcomes: list[tuple[Any, Exception | None]]) -> None:
        self._unanswered -= len(group)
        for write, (result, error) in zip(group, outcomes, strict=True):
            if write.done.cancelled():
                continue
            if error is None:
                write.done.set_result(result)
            else:
                write.done.set_exception(self.explain(error))

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def _shut_down(self) -> None:
        self._writer.join()
        self._readers.shutdown()
        self._searchers.shutdown()
        if self._glancing:
            self._glancing.close()
        self._engine.dispose()
