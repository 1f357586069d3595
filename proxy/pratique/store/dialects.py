"""The two kinds of store."""

from typing import Protocol

from sqlalchemy import Connection, Engine

from pratique.store import postgresql, sqlite


class Dialect(Protocol):
    def engine(self, url: str) -> Engine: ...

    def begin_read(self, connection: Connection) -> None: ...

    def begin_write(self, connection: Connection, sync: bool) -> None: ...

    def placeholders(self, columns: int, rows: int) -> str: ...


def dialect_of(url_or_name: str) -> Dialect:
    return sqlite if url_or_name.startswith("sqlite") else postgresql
