"""All that is particular to PostgreSQL. Writers take turns, as they do in SQLite, so both stores behave alike."""

from functools import lru_cache

from sqlalchemy import Connection, Engine, create_engine, make_url

LOCK_WAIT = 5.0
_WRITE_LOCK = 0x7072617469717565


def engine(url: str) -> Engine:
    address = make_url(url).set(drivername="postgresql+psycopg")
    patience = {"connect_timeout": 5, "tcp_user_timeout": 10_000, "keepalives_idle": 10}
    arguments = {name: value for name, value in patience.items() if name not in address.query}
    return create_engine(address, connect_args=arguments, hide_parameters=True, pool_pre_ping=True)


def begin_read(connection: Connection) -> None:
    connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")


def begin_write(connection: Connection, sync: bool) -> None:
    """Every commit is synced: a writer keeps its chain's head in memory, so the server must lose nothing under it."""
    wait = int(LOCK_WAIT * 1000)
    connection.exec_driver_sql(
        "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; "
        f"SET LOCAL lock_timeout = {wait}; SET LOCAL idle_in_transaction_session_timeout = {4 * wait}; "
        f"SET LOCAL synchronous_commit = on; SELECT pg_advisory_xact_lock({_WRITE_LOCK})"
    )


@lru_cache(maxsize=256)
def placeholders(columns: int, rows: int) -> str:
    return ",".join(["(" + ",".join(["%s"] * columns) + ")"] * rows)
