"""All that is particular to SQLite: one file in WAL mode, which several processes share."""

import sqlite3
import time
from functools import lru_cache, partial
from typing import Any

from sqlalchemy import Connection, Engine, create_engine, event

LOCK_WAIT = 5.0
"""Seconds for which another process may hold the write lock before this one gives up."""


def engine(url: str) -> Engine:
    # With no isolation level the driver begins no transaction by itself, and the functions below choose the kind.
    arguments = {"isolation_level": None, "timeout": LOCK_WAIT, "cached_statements": 256}
    made = create_engine(url, connect_args=arguments, hide_parameters=True)
    event.listen(made, "connect", _prepare)
    return made


def begin_read(connection: Connection) -> None:
    connection.exec_driver_sql("BEGIN")


def begin_write(connection: Connection, sync: bool) -> None:
    """Without `sync`, a commit survives the process but maybe not a power cut."""
    driver = connection.connection
    if driver.info.get("sync") != sync:
        driver.cursor().execute("PRAGMA synchronous = FULL" if sync else "PRAGMA synchronous = NORMAL")
        driver.info["sync"] = sync
    driver.cursor().execute("BEGIN IMMEDIATE")


@lru_cache(maxsize=256)
def placeholders(columns: int, rows: int) -> str:
    return ",".join(["(" + ",".join("?" * columns) + ")"] * rows)


def _prepare(driver: sqlite3.Connection, _: Any) -> None:
    # Processes that turn a new file to WAL at the same moment are told "busy" at once, whatever the timeout.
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
    driver.execute("PRAGMA secure_delete = ON")
    driver.execute("PRAGMA temp_store = MEMORY")
    driver.execute("PRAGMA wal_autocheckpoint = 4000")
    driver.execute("PRAGMA journal_size_limit = 67108864")
