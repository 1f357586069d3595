"""Holds what is particular to SQLite. The store is one file in WAL mode, which processes share."""

import os
import sqlite3
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Engine, create_engine, event, make_url

LOCK_WAIT = 5.0
"""A write waits this many seconds for another process to release the write lock."""


def engine(url: str) -> Engine:
    # With no isolation level, the driver begins no transaction by itself. `begin_read` and
    # `begin_write` choose the kind.
    arguments = {"isolation_level": None, "timeout": LOCK_WAIT, "cached_statements": 256}
    made = create_engine(url, connect_args=arguments, hide_parameters=True)
    files = _Files(_path(url))
    event.listen(made, "do_connect", files.require_same)
    event.listen(made, "connect", _prepare)
    event.listen(made, "connect", files.remember)
    event.listen(made, "begin", files.require_same)
    return made


def place(url: str) -> str:
    return "sqlite"


def is_missing(url: str) -> bool:
    return not _path(url).exists()


def never_waiting(engine: Engine) -> Connection | None:
    connection = engine.connect()
    connection.detach()  # The pool must not hand it to anything else.
    # A checkpoint waits for the disk, so it is left to the commits of other connections.
    for setting in ("busy_timeout", "wal_autocheckpoint"):
        connection.connection.cursor().execute(f"PRAGMA {setting} = 0").close()
    return connection


def begin_read(connection: Connection) -> None:
    connection.exec_driver_sql("BEGIN")


def begin_write(connection: Connection, sync: bool) -> None:
    """Take the write lock. Without `sync`, the commit survives a crash but maybe no power cut."""
    driver = connection.connection
    if driver.info.get("sync") != sync:
        driver.cursor().execute(
            "PRAGMA synchronous = FULL" if sync else "PRAGMA synchronous = NORMAL"
        )
        driver.info["sync"] = sync
    driver.cursor().execute("BEGIN IMMEDIATE")


def _path(url: str) -> Path:
    return Path(make_url(url).database or "")


class _Files:
    """Notices that the store's file, or its write-ahead log, was deleted or replaced.

    SQLite itself would go on using the deleted files, while other processes made new ones. It
    removes the log only when its last connection closes, and the pool keeps one open.
    """

    def __init__(self, path: Path) -> None:
        self._paths = [f"{path}{suffix}" for suffix in ("", "-wal", "-shm")]
        self._first: dict[str, os.stat_result] = {}

    def remember(self, *_: Any) -> None:
        self._first = self._first or {path: os.stat(path) for path in self._paths}

    def require_same(self, *_: Any) -> None:
        for path, first in self._first.items():
            with suppress(OSError):
                if os.path.samestat(first, os.stat(path)):
                    continue
            message = f"{Path(path).name} was deleted or replaced while in use"
            raise sqlite3.OperationalError(message)


def _prepare(driver: sqlite3.Connection, _: Any) -> None:
    # Processes that switch a new file to WAL at the same moment are told "busy" at once, whatever
    # the timeout.
    deadline = time.monotonic() + LOCK_WAIT
    while True:
        try:
            driver.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
    # A damaged record must be readable, so that verification can name it.
    driver.text_factory = partial(str, encoding="utf-8", errors="replace")
    # On macOS, a plain fsync leaves the data in the drive's cache. Other systems ignore these.
    driver.execute("PRAGMA fullfsync = ON")
    driver.execute("PRAGMA checkpoint_fullfsync = ON")
    driver.execute("PRAGMA secure_delete = ON")
    driver.execute("PRAGMA temp_store = MEMORY")
    # Another connection's write empties this cache anyway, and each thread that has filled one
    # keeps its memory. The size is in KiB.
    driver.execute("PRAGMA cache_size = -256")
    driver.execute("PRAGMA wal_autocheckpoint = 4000")
    driver.execute("PRAGMA journal_size_limit = 67108864")
    driver.execute("PRAGMA schema_version").close()  # A first read makes the log's files.
