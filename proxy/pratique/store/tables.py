"""Defines the current tables. Every change here needs a migration and a new `schema.VERSION`."""

from sqlalchemy import (
    BigInteger,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    text,
)

metadata = MetaData()

IS_UNKNOWN = text("outcome = 'unknown'")
"""A query uses the partial index only if it spells the condition the same way."""

records = Table(
    "records",
    metadata,
    Column("position", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("writer", Text, nullable=False),
    Column("sequence", BigInteger, nullable=False),
    Column("digest", Text, nullable=False),
    # These repeat parts of the body, for searching. Verification compares them with it.
    Column("time", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("operation_id", Text),
    Column("outcome", Text),
    Column("upstream", Text),
    Column("subject", Text),
    Column("target", Text),
    Column("body", Text, nullable=False),
    Index("records_by_chain", "writer", "sequence", unique=True),
    Index("records_by_operation", "operation_id"),
    # One narrow index serves every filter. It grows at its end, so a commit writes one page of it,
    # where separate indexes would need six.
    Index(
        "records_for_filters",
        "position",
        "time",
        "kind",
        "outcome",
        "upstream",
        "subject",
        "target",
    ),
    # The index is partial in PostgreSQL too. Saying so here would load that dialect at every start.
    Index("records_unknown", "position", sqlite_where=IS_UNKNOWN),
)

checkpoints = Table(
    "checkpoints",
    metadata,
    Column("number", BigInteger, primary_key=True, autoincrement=False),
    Column("body", Text, nullable=False),
    Column("signature", Text, nullable=False),
)

archives = Table(
    "archives",
    metadata,
    Column("number", BigInteger, primary_key=True, autoincrement=False),
    Column("body", Text, nullable=False),
)

writers = Table(
    "writers",
    metadata,
    Column("id", Text, primary_key=True),
    Column("role", Text, nullable=False),
    Column("started_at", Text, nullable=False),
    Column("expires_at", Double, nullable=False),
    Column("settled", BigInteger, nullable=False),
    Column("status", Text, nullable=False),
    Column("proof", Text),
)

findings = Table(
    "findings",
    metadata,
    Column("upstream", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("origin", Text, nullable=False),
    Column("size", Integer, nullable=False),
    Column("seen_at", Text, nullable=False),
    Column("shown_at", Text),
    Column("rejected_at", Text),
    Column("descriptor", Text, nullable=False),
)

revocations = Table(
    "revocations",
    metadata,
    Column("upstream", Text, primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("digest", Text, primary_key=True),
    Column("revoked_by", Text, nullable=False),
    Column("revoked_at", Text, nullable=False),
)

holdings = Table(
    "holdings",
    metadata,
    Column("upstream", Text, primary_key=True),
    Column("owner", Text, primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("created_at", Double, nullable=False),
    Column("origin", Text, nullable=False),
    Column("proof", Text),
    Index("holdings_by_id", "upstream", "id"),
)

payloads = Table(
    "payloads",
    metadata,
    Column("operation_id", Text, primary_key=True),
    Column("part", Text, primary_key=True),
    Column("sealed", LargeBinary, nullable=False),
)

approvals = Table(
    "approvals",
    metadata,
    Column("id", Text, primary_key=True),
    Column("binding", Text, nullable=False),
    Column("owner", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("consents", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("expires_at", Double, nullable=False),
    Column("request", LargeBinary, nullable=False),
    Column("proof", Text),
    Index("approvals_by_binding", "binding"),
    Index("approvals_by_owner", "owner"),
)

allowances = Table(
    "allowances",
    metadata,
    Column("id", Text, primary_key=True),
    Column("approval_id", Text, nullable=False),
    Column("about", Text, nullable=False),
    Column("expires_at", Double, nullable=False),
    Column("proof", Text),
)

claims = Table(
    "claims",
    metadata,
    Column("id", Text, primary_key=True),
    Column("payload", Text, nullable=False),
    Column("operation_id", Text, nullable=False),
    Column("writer", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("expires_at", Double, nullable=False),
    Column("proof", Text),
    Index("claims_by_expires_at", "expires_at"),
)

spending = Table(
    "spending",
    metadata,
    Column("id", Text, primary_key=True),
    Column("amount", BigInteger, nullable=False),
    Column("expires_at", Double, nullable=False),
)

tasks = Table(
    "tasks",
    metadata,
    Column("upstream", Text, primary_key=True),
    Column("owner", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("operation_id", Text, nullable=False),
    Column("viewer", LargeBinary, nullable=False),
    Column("standing", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("due_at", Double),
    Column("expires_at", Double, nullable=False),
    Index("tasks_by_due_at", "due_at"),
)

relays = Table(
    "relays",
    metadata,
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
    Index("relays_by_owner", "upstream", "owner", "task_id"),
    Index("relays_by_due_at", "due_at"),
)

pushes = Table(
    "pushes",
    metadata,
    Column("relay", Text, primary_key=True),
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("digest", Text, nullable=False),
    Column("sealed", LargeBinary),
    Column("created_at", Double, nullable=False),
    Column("expires_at", Double, nullable=False),
)

tokens = Table(
    "tokens",
    metadata,
    Column("id", Text, primary_key=True),
    Column("digest", Text, nullable=False),
    Column("claims", Text, nullable=False),
    Column("expires_at", Double, nullable=False),
    Column("proof", Text),
)

logins = Table(
    "logins",
    metadata,
    Column("upstream", Text, primary_key=True),
    Column("owner", Text, primary_key=True),
    Column("subject", Text, nullable=False),
    Column("sealed", LargeBinary, nullable=False),
    Column("taken_until", Double, nullable=False),
)

registrations = Table(
    "registrations",
    metadata,
    Column("id", Text, primary_key=True),
    Column("sealed", LargeBinary, nullable=False),
    Column("expires_at", Double, nullable=False),
)

sightings = Table(
    "sightings",
    metadata,
    Column("owner", Text, primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("subject", Text, nullable=False),
    Column("source", Text, nullable=False),
    Column("seen_at", Double, nullable=False),
    Column("expires_at", Double, nullable=False),
)

passes = Table(
    "passes",
    metadata,
    Column("id", Text, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("holder", Text, nullable=False),
    Column("expires_at", Double, nullable=False),
    Column("proof", Text),
)

bundles = Table(
    "bundles",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("bundle", LargeBinary, nullable=False),
    Column("envelope", Text, nullable=False),
)

publications = Table(
    "publications",
    metadata,
    Column("sequence", BigInteger, primary_key=True, autoincrement=False),
    Column("envelope", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("effective_at", Double),
    Column("halted", Text),
)

tallies = Table(
    "tallies",
    metadata,
    Column("sequence", BigInteger, primary_key=True, autoincrement=False),
    Column("writer", Text, primary_key=True),
    Column("counts", Text, nullable=False),
    Column("expires_at", Double, nullable=False),
)

traffic = Table(
    "traffic",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("position", BigInteger, nullable=False),
    Column("counts", Text, nullable=False),
)

barred = Table(
    "barred",
    metadata,
    Column("subject", Text, primary_key=True),
    Column("revoked_by", Text, nullable=False),
    Column("revoked_at", Text, nullable=False),
)

buckets = Table(
    "buckets",
    metadata,
    Column("id", Text, primary_key=True),
    Column("expires_at", Double, nullable=False),
)

places = Table(
    "places",
    metadata,
    Column("id", Text, primary_key=True),
    Column("holder", Text, primary_key=True),
    Column("writer", Text, nullable=False),
    Column("expires_at", Double, nullable=False),
)

keyrings = Table(
    "keyrings",
    metadata,
    Column("id", Text, primary_key=True),
)

withdrawals = Table(
    "withdrawals",
    metadata,
    Column("serial", BigInteger, primary_key=True, autoincrement=False),
    Column("store_id", Text, nullable=False),
    Column("entries", Text, nullable=False),
    Column("proof", Text),
)

callers = Table(
    "callers",
    metadata,
    Column("id", Text, primary_key=True),
    Column("expires_at", Double, nullable=False),
)

announcements = Table(
    "announcements",
    metadata,
    Column("id", Text, primary_key=True),
    Column("sealed", LargeBinary, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("due_at", Double, nullable=False),
    Column("expires_at", Double, nullable=False),
    Column("channel", Text, nullable=False, server_default=""),
    Column("approval_id", Text),
    Index("announcements_by_channel", "channel", "due_at"),
    Index("announcements_by_approval_id", "approval_id"),
)

people = Table(
    "people",
    metadata,
    Column("id", Text, primary_key=True),
    Column("subject", Text, nullable=False),
    Column("name_hash", Text),
    Column("address_hash", Text),
    Column("sealed", LargeBinary, nullable=False),
    Column("seen_at", Double, nullable=False),
    Index("people_by_subject", "subject"),
    Index("people_by_name_hash", "name_hash"),
    Index("people_by_address_hash", "address_hash"),
)

cursors = Table(
    "cursors",
    metadata,
    Column("sink", Text, primary_key=True),
    Column("position", BigInteger, nullable=False),
    Column("due_at", Double, nullable=False),
    Column("failures", BigInteger, nullable=False),
    Column("cause", Text),
    Column("proof", Text),
)

grants = Table(
    "grants",
    metadata,
    Column("id", Text, primary_key=True),
    Column("owner", Text, nullable=False),
    Column("sealed", LargeBinary, nullable=False),
    Column("expires_at", Double, nullable=False),
    Column("proof", Text),
    Index("grants_by_owner", "owner"),
)

PROVEN = tuple(table for table in metadata.sorted_tables if "proof" in table.c)
"""A row of these tables counts only with a proof, as `store/proofs.py` describes."""

EXPIRING = (
    announcements,
    callers,
    places,
    buckets,
    tallies,
    passes,
    sightings,
    approvals,
    allowances,
    claims,
    spending,
    tasks,
    relays,
    pushes,
    tokens,
    grants,
    registrations,
)
"""A row of these tables is removed once its `expires_at` has passed."""
