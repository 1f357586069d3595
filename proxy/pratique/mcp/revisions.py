"""The protocol revisions, and the keys that they reserve in `_meta`. Revisions are dates, so they compare as text."""

from collections.abc import Collection

STATELESS = "2026-07-28"
SESSION = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
ALL = (STATELESS, *SESSION)
BATCHING = "2025-03-26"

VERSION = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
CLIENT_INFO = "io.modelcontextprotocol/clientInfo"
SERVER_INFO = "io.modelcontextprotocol/serverInfo"
LOG_LEVEL = "io.modelcontextprotocol/logLevel"
SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"
RELATED_TASK = "io.modelcontextprotocol/related-task"
PROGRESS_TOKEN = "progressToken"
IDEMPOTENCY_KEY = "pratique/idempotency-key"

TASKS_EXTENSION = "io.modelcontextprotocol/tasks"
LOG_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")


def is_stateless(revision: str) -> bool:
    return revision >= STATELESS


def by_preference(own: str, pinned: Collection[str]) -> list[str]:
    """The host's own revision, then the rest of its era, then the other era, each newest first."""
    known = [revision for revision in ALL if revision in pinned]
    return sorted(known, key=lambda revision: (revision != own, is_stateless(revision) != is_stateless(own)))
