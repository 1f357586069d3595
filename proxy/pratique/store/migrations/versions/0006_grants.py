"""Adds the table of the authorization server's grants."""

from alembic import op
from sqlalchemy import Column, Double, LargeBinary, Text

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "grants",
        Column("id", Text, primary_key=True),
        Column("owner", Text, nullable=False),
        Column("sealed", LargeBinary, nullable=False),
        Column("expires_at", Double, nullable=False),
        Column("proof", Text),
    )
    op.create_index("grants_by_owner", "grants", ["owner"])
