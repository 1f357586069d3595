"""The MCP revisions, and the keys that they reserve in `_meta`.

Revisions are dates, so they can be compared as text.
"""

from collections.abc import Collection

STATELESS = "2026-07-28"
SESSION = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
ALL = (STATELESS, *SESSION)
BATCHING = "2025-03-26"
TASK_PARAMETER = "2025-11-25"
"""The one revision in which a request's `task` parameter has a meaning. The others ignore it."""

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
    """Return the pinned revisions in the order in which to try them.

    The host's own comes first. Those that agree with it on having sessions come next, and then the
    rest, each newest first.
    """
    known = [revision for revision in ALL if revision in pinned]
    return sorted(
        known, key=lambda revision: (revision != own, is_stateless(revision) != is_stateless(own))
    )
