"""Steps for the functions that the store runs."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection

from pratique.store.dialects import dialect_of

_ROWS_AT_ONCE = 64


def timestamp(moment: datetime | None = None) -> str:
    """RFC 3339 in UTC and of one width, so that it sorts as text. By default, now."""
    moment = moment.astimezone(UTC) if moment else datetime.now(UTC)
    return moment.isoformat(timespec="microseconds")[:-6] + "Z"


def timestamp_of(seconds: float) -> str:
    return timestamp(datetime.fromtimestamp(min(seconds, 2e11), UTC))


def attempt(connection: Connection, *steps: Callable[[Connection], Any]) -> tuple[Any, Exception | None]:
    """Run all the steps or none, and give the last result or the error. This raises only if the transaction is lost."""
    result = error = None
    connection.exec_driver_sql("SAVEPOINT attempt")
    try:
        for step in steps:
            result = step(connection)
    except Exception as raised:
        if connection.invalidated:
            raise
        error = raised
        connection.exec_driver_sql("ROLLBACK TO SAVEPOINT attempt")
    connection.exec_driver_sql("RELEASE SAVEPOINT attempt")
    return result, error


def insert_rows(
    connection: Connection, table: str, columns: Sequence[str], rows: Sequence[Sequence[Any]], tail: str = ""
) -> None:
    """For the call path: straight to the driver, and many rows a statement, since each gives up the interpreter."""
    placeholders = dialect_of(connection.dialect.name).placeholders
    cursor = connection.connection.cursor()
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        some = rows[start : start + _ROWS_AT_ONCE]
        statement = f"INSERT INTO {table} ({','.join(columns)}) VALUES {placeholders(len(columns), len(some))}"
        cursor.execute(statement + tail, [value for row in some for value in row])
