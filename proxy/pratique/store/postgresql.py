"""Holds what is particular to PostgreSQL.

Writers take turns, as they do in SQLite, so that both stores behave alike.
"""

from sqlalchemy import Connection, Engine, create_engine, make_url

LOCK_WAIT = 5.0
_WRITE_LOCK = 0x7072617469717565


def engine(url: str) -> Engine:
    address = make_url(url).set(drivername="postgresql+psycopg")
    timeouts = {"connect_timeout": 5, "tcp_user_timeout": 10_000, "keepalives_idle": 10}
    arguments = {name: value for name, value in timeouts.items() if name not in address.query}
    # A prepared statement belongs to one server connection, and a pooler such as PgBouncer gives
    # each transaction any of them.
    options = {**arguments, "prepare_threshold": None}
    return create_engine(address, connect_args=options, hide_parameters=True, pool_pre_ping=True)


def place(url: str) -> str:
    address = make_url(url)
    return f"{address.host}:{address.port or 5432}/{address.database}"


def is_missing(url: str) -> bool:
    return False


def never_waiting(engine: Engine) -> Connection | None:
    return None


def begin_read(connection: Connection) -> None:
    connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")


def begin_write(connection: Connection, sync: bool) -> None:
    """Take the write lock.

    Every commit is synced, because a writer keeps its chain's head in memory, and the server must
    not lose the records under it.
    """
    wait = int(LOCK_WAIT * 1000)
    connection.exec_driver_sql(
        "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; "
        f"SET LOCAL lock_timeout = {wait}; SET LOCAL idle_in_transaction_session_timeout = "
        f"{4 * wait}; "
        f"SET LOCAL synchronous_commit = on; SELECT pg_advisory_xact_lock({_WRITE_LOCK})"
    )
