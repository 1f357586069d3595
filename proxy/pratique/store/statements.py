"""Helpers that the queries of several tables share."""

from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, Table, and_, delete, insert
from sqlalchemy.engine.interfaces import DBAPICursor

_ROWS_AT_ONCE = 64


def timestamp(moment: datetime | None = None) -> str:
    """Return a moment, by default now, as RFC 3339 in UTC. The width is fixed, so it sorts."""
    moment = moment.astimezone(UTC) if moment else datetime.now(UTC)
    return moment.isoformat(timespec="microseconds")[:-6] + "Z"


def timestamp_of(seconds: float) -> str:
    return timestamp(datetime.fromtimestamp(min(seconds, 2e11), UTC))


def same_key(table: Table, row: Row[*tuple[Any, ...]]) -> ColumnElement[bool]:
    """Return the condition that finds this row again."""
    return and_(*(column == getattr(row, column.name) for column in table.primary_key))


def replace_row(connection: Connection, table: Table, row: Mapping[str, Any]) -> None:
    """Insert a row in place of any that has the same primary key."""
    connection.execute(delete(table).where(*(key == row[key.name] for key in table.primary_key)))
    connection.execute(insert(table), row)


def attempt(
    connection: Connection, *steps: Callable[[Connection], Any]
) -> tuple[Any, Exception | None]:
    """Run all the steps or none, and return the last result or the error.

    This raises only if the whole transaction is lost.
    """
    result = error = None
    change_rows(connection, "SAVEPOINT attempt")
    try:
        for step in steps:
            result = step(connection)
    except Exception as raised:
        if connection.invalidated:
            raise
        error = raised
        connection.exec_driver_sql("ROLLBACK TO SAVEPOINT attempt")
    change_rows(connection, "RELEASE SAVEPOINT attempt")
    return result, error


def select_rows(connection: Connection, statement: str, values: Sequence[Any]) -> Sequence[Any]:
    """Run a query quickly, straight through the driver. It has a `?` for each value."""
    return _executed(connection, statement, values).fetchall()


def change_rows(connection: Connection, statement: str, values: Sequence[Any] = ()) -> int:
    """Run a statement as `select_rows` does, and return how many rows it has changed."""
    return _executed(connection, statement, values).rowcount


def _executed(connection: Connection, statement: str, values: Sequence[Any]) -> DBAPICursor:
    cursor = connection.connection.cursor()
    cursor.execute(statement.replace("?", _placeholder(connection)), values)
    return cursor


def _placeholder(connection: Connection) -> str:
    return "?" if connection.dialect.paramstyle == "qmark" else "%s"


def insert_rows(
    connection: Connection,
    table: str,
    columns: Sequence[str],
    rows: Sequence[Sequence[Any]],
    tail: str = "",
) -> None:
    """Insert rows quickly, straight through the driver.

    One statement takes many rows, because each statement releases the interpreter's lock and must
    wait to get it back. `tail` is appended to the statement.
    """
    one_row = ",".join([_placeholder(connection)] * len(columns))
    cursor = connection.connection.cursor()
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        some = rows[start : start + _ROWS_AT_ONCE]
        values = ",".join([f"({one_row})"] * len(some))
        statement = f"INSERT INTO {table} ({','.join(columns)}) VALUES {values}"
        cursor.execute(statement + tail, [value for row in some for value in row])
