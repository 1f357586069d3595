"""Adds a proof to each row that grants authority, and the signed list of what is withdrawn."""

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Integer, LargeBinary, Text

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    """`store/unproven.py` then signs the rows, which takes the keys."""
    for table in ("approvals", "allowances", "tokens", "passes", "holdings", "claims", "writers"):
        op.add_column(table, Column("proof", Text))
    op.create_table(
        "announcements",
        Column("id", Text, primary_key=True),
        Column("sealed", LargeBinary, nullable=False),
        Column("attempts", Integer, nullable=False),
        Column("due_at", Double, nullable=False),
        Column("expires_at", Double, nullable=False),
    )
    op.create_table(
        "callers",
        Column("id", Text, primary_key=True),
        Column("expires_at", Double, nullable=False),
    )
    op.create_table(
        "withdrawals",
        Column("serial", BigInteger, primary_key=True, autoincrement=False),
        Column("store_id", Text, nullable=False),
        Column("entries", Text, nullable=False),
        Column("proof", Text),
    )
