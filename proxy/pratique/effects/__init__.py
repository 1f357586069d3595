"""What must be on record with an intent: approvals, idempotency claims and spending."""
