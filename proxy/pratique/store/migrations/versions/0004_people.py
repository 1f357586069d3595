"""Adds people's names, and lets an announcement name its channel and the approval it follows."""

from alembic import op
from sqlalchemy import Column, Double, LargeBinary, Text

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "people",
        Column("id", Text, primary_key=True),
        Column("subject", Text, nullable=False),
        Column("name_hash", Text),
        Column("address_hash", Text),
        Column("sealed", LargeBinary, nullable=False),
        Column("seen_at", Double, nullable=False),
    )
    for column in ("subject", "name_hash", "address_hash"):
        op.create_index(f"people_by_{column}", "people", [column])
    op.add_column("announcements", Column("channel", Text, nullable=False, server_default=""))
    op.add_column("announcements", Column("approval_id", Text))
    op.create_index("announcements_by_channel", "announcements", ["channel", "due_at"])
    op.create_index("announcements_by_approval_id", "announcements", ["approval_id"])
