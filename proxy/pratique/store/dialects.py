"""Chooses between the two kinds of store, SQLite and PostgreSQL."""

from typing import Protocol

from sqlalchemy import Connection, Engine

from pratique.store import postgresql, sqlite


class Dialect(Protocol):
    """Lists what `store/sqlite.py` and `store/postgresql.py` both have."""

    def engine(self, url: str) -> Engine: ...

    def place(self, url: str) -> str:
        """Return a name for the store that outlasts a new password or a moved workspace."""

    def is_missing(self, url: str) -> bool:
        """Return whether connecting would create the store."""

    def never_waiting(self, engine: Engine) -> Connection | None:
        """Return a connection that fails instead of waiting, if this kind of store can have one."""

    def begin_read(self, connection: Connection) -> None: ...

    def begin_write(self, connection: Connection, sync: bool) -> None: ...


def dialect_of(url_or_name: str) -> Dialect:
    return sqlite if url_or_name.startswith("sqlite") else postgresql
