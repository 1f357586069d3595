"""Bringing a store's tables up to date."""

from pathlib import Path

from sqlalchemy import Connection

from pratique.core.refusals import Refusal, RefusalType
from pratique.core.text import one_line

VERSION = "0001"
"""The newest migration. Knowing it here spares every ordinary start the import of Alembic."""

MIGRATIONS = Path(__file__).with_name("migrations")


def is_current(connection: Connection) -> bool:
    if not connection.dialect.has_table(connection, "alembic_version"):
        return False
    found: str = connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar() or ""
    if found > VERSION:
        raise Refusal(
            RefusalType.STORE_UNAVAILABLE,
            f"The store was written by a newer pratique: its schema is {one_line(found)}, and this one knows "
            f"{VERSION}. Upgrade pratique. The store was not changed.",
        )
    return found == VERSION


def upgrade(connection: Connection) -> None:
    """Call this under the write lock. Of several processes that start together, the first does the work."""
    if is_current(connection):
        return

    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(config, VERSION)
