"""Creates the first tables."""

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Integer, LargeBinary, Text, text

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
        "records_for_filters",
        "records",
        ["position", "time", "kind", "outcome", "upstream", "subject", "target"],
    )
    unknown = text("outcome = 'unknown'")
    op.create_index(
        "records_unknown", "records", ["position"], sqlite_where=unknown, postgresql_where=unknown
    )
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
    op.create_index("holdings_by_id", "holdings", ["upstream", "id"])
    op.create_table(
        "payloads",
        Column("operation_id", Text, primary_key=True),
        Column("part", Text, primary_key=True),
        Column("sealed", LargeBinary, nullable=False),
    )
    op.create_table(
        "approvals",
        Column("id", Text, primary_key=True),
        Column("binding", Text, nullable=False),
        Column("owner", Text, nullable=False),
        Column("state", Text, nullable=False),
        Column("consents", Text, nullable=False),
        Column("created_at", Double, nullable=False),
        Column("expires_at", Double, nullable=False),
        Column("request", LargeBinary, nullable=False),
    )
    op.create_index("approvals_by_binding", "approvals", ["binding"])
    op.create_index("approvals_by_owner", "approvals", ["owner"])
    op.create_table(
        "allowances",
        Column("id", Text, primary_key=True),
        Column("approval_id", Text, nullable=False),
        Column("about", Text, nullable=False),
        Column("expires_at", Double, nullable=False),
    )
    op.create_table(
        "claims",
        Column("id", Text, primary_key=True),
        Column("payload", Text, nullable=False),
        Column("operation_id", Text, nullable=False),
        Column("writer", Text, nullable=False),
        Column("state", Text, nullable=False),
        Column("expires_at", Double, nullable=False),
    )
    op.create_index("claims_by_expires_at", "claims", ["expires_at"])
    op.create_table(
        "spending",
        Column("id", Text, primary_key=True),
        Column("amount", BigInteger, nullable=False),
        Column("expires_at", Double, nullable=False),
    )
    op.create_table(
        "tasks",
        Column("upstream", Text, primary_key=True),
        Column("owner", Text, primary_key=True),
        Column("id", Text, primary_key=True),
        Column("operation_id", Text, nullable=False),
        Column("viewer", LargeBinary, nullable=False),
        Column("standing", Text, nullable=False),
        Column("created_at", Double, nullable=False),
        Column("due_at", Double),
        Column("expires_at", Double, nullable=False),
    )
    op.create_index("tasks_by_due_at", "tasks", ["due_at"])
    op.create_table(
        "relays",
        Column("id", Text, primary_key=True),
        Column("upstream", Text, nullable=False),
        Column("owner", Text, nullable=False),
        Column("task_id", Text),
        Column("webhook_id", Text),
        Column("sealed", LargeBinary, nullable=False),
        Column("attempts", Integer, nullable=False),
        Column("taken_until", Double, nullable=False),
        Column("due_at", Double),
        Column("expires_at", Double, nullable=False),
    )
    op.create_index("relays_by_owner", "relays", ["upstream", "owner", "task_id"])
    op.create_index("relays_by_due_at", "relays", ["due_at"])
    op.create_table(
        "pushes",
        Column("relay", Text, primary_key=True),
        Column("number", Integer, primary_key=True, autoincrement=False),
        Column("digest", Text, nullable=False),
        Column("sealed", LargeBinary),
        Column("created_at", Double, nullable=False),
        Column("expires_at", Double, nullable=False),
    )
    op.create_table(
        "tokens",
        Column("id", Text, primary_key=True),
        Column("digest", Text, nullable=False),
        Column("claims", Text, nullable=False),
        Column("expires_at", Double, nullable=False),
    )
    op.create_table(
        "logins",
        Column("upstream", Text, primary_key=True),
        Column("owner", Text, primary_key=True),
        Column("subject", Text, nullable=False),
        Column("sealed", LargeBinary, nullable=False),
        Column("taken_until", Double, nullable=False),
    )
    op.create_table(
        "registrations",
        Column("id", Text, primary_key=True),
        Column("sealed", LargeBinary, nullable=False),
        Column("expires_at", Double, nullable=False),
    )
    op.create_table(
        "sightings",
        Column("owner", Text, primary_key=True),
        Column("kind", Text, primary_key=True),
        Column("id", Text, primary_key=True),
        Column("subject", Text, nullable=False),
        Column("source", Text, nullable=False),
        Column("seen_at", Double, nullable=False),
        Column("expires_at", Double, nullable=False),
    )
    op.create_table(
        "passes",
        Column("id", Text, primary_key=True),
        Column("kind", Text, nullable=False),
        Column("holder", Text, nullable=False),
        Column("expires_at", Double, nullable=False),
    )
    op.create_table(
        "bundles",
        Column("digest", Text, primary_key=True),
        Column("bundle", LargeBinary, nullable=False),
        Column("envelope", Text, nullable=False),
    )
    op.create_table(
        "publications",
        Column("sequence", BigInteger, primary_key=True, autoincrement=False),
        Column("envelope", Text, nullable=False),
        Column("state", Text, nullable=False),
        Column("effective_at", Double),
        Column("halted", Text),
    )
    op.create_table(
        "tallies",
        Column("sequence", BigInteger, primary_key=True, autoincrement=False),
        Column("writer", Text, primary_key=True),
        Column("counts", Text, nullable=False),
        Column("expires_at", Double, nullable=False),
    )
    op.create_table(
        "barred",
        Column("subject", Text, primary_key=True),
        Column("revoked_by", Text, nullable=False),
        Column("revoked_at", Text, nullable=False),
    )
    op.create_table(
        "buckets",
        Column("id", Text, primary_key=True),
        Column("expires_at", Double, nullable=False),
    )
    op.create_table(
        "places",
        Column("id", Text, primary_key=True),
        Column("holder", Text, primary_key=True),
        Column("writer", Text, nullable=False),
        Column("expires_at", Double, nullable=False),
    )
    op.create_table(
        "keyrings",
        Column("id", Text, primary_key=True),
    )
