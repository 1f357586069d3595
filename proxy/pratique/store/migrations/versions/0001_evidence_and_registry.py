"""Records, checkpoints, writers, findings, revocations and holdings."""

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Integer, Text, text

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "records",
        Column("position", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        Column("writer", Text, nullable=False),
        Column("sequence", BigInteger, nullable=False),
        Column("digest", Text, nullable=False),
        Column("time", Text, nullable=False),
        Column("kind", Text, nullable=False),
        Column("operation_id", Text),
        Column("outcome", Text),
        Column("upstream", Text),
        Column("subject", Text),
        Column("target", Text),
        Column("body", Text, nullable=False),
    )
    op.create_index("records_by_chain", "records", ["writer", "sequence"], unique=True)
    op.create_index("records_by_operation", "records", ["operation_id"])
    op.create_index(
        "records_for_filters", "records", ["position", "time", "kind", "outcome", "upstream", "subject", "target"]
    )
    unknown = text("outcome = 'unknown'")
    op.create_index("records_unknown", "records", ["position"], sqlite_where=unknown, postgresql_where=unknown)
    op.create_table(
        "checkpoints",
        Column("number", BigInteger, primary_key=True, autoincrement=False),
        Column("body", Text, nullable=False),
        Column("signature", Text, nullable=False),
    )
    op.create_table(
        "writers",
        Column("id", Text, primary_key=True),
        Column("role", Text, nullable=False),
        Column("started_at", Text, nullable=False),
        Column("expires_at", Double, nullable=False),
        Column("settled", BigInteger, nullable=False),
        Column("status", Text, nullable=False),
    )
    op.create_table(
        "findings",
        Column("upstream", Text, primary_key=True),
        Column("id", Text, primary_key=True),
        Column("origin", Text, nullable=False),
        Column("size", Integer, nullable=False),
        Column("seen_at", Text, nullable=False),
        Column("shown_at", Text),
        Column("rejected_at", Text),
        Column("descriptor", Text, nullable=False),
    )
    op.create_table(
        "revocations",
        Column("upstream", Text, primary_key=True),
        Column("kind", Text, primary_key=True),
        Column("name", Text, primary_key=True),
        Column("digest", Text, primary_key=True),
        Column("revoked_by", Text, nullable=False),
        Column("revoked_at", Text, nullable=False),
    )
    op.create_table(
        "holdings",
        Column("upstream", Text, primary_key=True),
        Column("owner", Text, primary_key=True),
        Column("kind", Text, primary_key=True),
        Column("id", Text, primary_key=True),
        Column("created_at", Double, nullable=False),
        Column("origin", Text, nullable=False),
    )
