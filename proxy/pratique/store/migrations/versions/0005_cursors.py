"""Adds the table that says how far each sink has received the evidence."""

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Text

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "cursors",
        Column("sink", Text, primary_key=True),
        Column("position", BigInteger, nullable=False),
        Column("due_at", Double, nullable=False),
        Column("failures", BigInteger, nullable=False),
        Column("cause", Text),
        Column("proof", Text),
    )
