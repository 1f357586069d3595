"""Brings a store's tables up to date, and records which keys the store belongs with."""

from pathlib import Path

from sqlalchemy import Connection, insert, select

from pratique.core.refusals import Refusal, RefusalType
from pratique.core.text import one_line
from pratique.store import unproven
from pratique.store.proofs import Keys
from pratique.store.tables import keyrings

VERSION = "0007"
"""This names the newest migration, so that an ordinary start need not import Alembic."""

MIGRATIONS = Path(__file__).with_name("migrations")


def version(connection: Connection) -> str:
    """Return the store's schema version, which is empty if the store has no tables."""
    if not connection.dialect.has_table(connection, "alembic_version"):
        return ""
    query = "SELECT version_num FROM alembic_version"
    found: str = connection.exec_driver_sql(query).scalar() or ""
    if found > VERSION:
        raise Refusal(
            RefusalType.STORE_UNAVAILABLE,
            f"The store was written by a newer pratique: its schema is {one_line(found)}, "
            f"and this one knows {VERSION}. Upgrade pratique. The store was not changed.",
        )
    return found


def upgrade(connection: Connection, keys: Keys | None = None) -> None:
    """Run the missing migrations.

    Call this under the write lock, so that of several processes that start together only the first
    does the work.
    """
    found = version(connection)
    if found == VERSION:
        return
    if found == unproven.SCHEMA and keys is None:
        raise Refusal(RefusalType.STORE_UNAVAILABLE, "The store's rows have no proofs.")

    # Alembic is slow to import, and only a start that migrates needs it.
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(config, VERSION)
    if found == unproven.SCHEMA and keys:
        unproven.sign_rows(connection, keys)


def keyring_of(connection: Connection) -> str | None:
    """Return the identity of the store's keys, or None if the store has not been used yet."""
    has_table = connection.dialect.has_table(connection, keyrings.name)
    return connection.scalar(select(keyrings.c.id)) if has_table else None


def set_keyring(connection: Connection, identity: str) -> None:
    connection.execute(insert(keyrings), {"id": identity})
