"""The catalogue of refusals. A type, once released, never changes its name or meaning."""

from dataclasses import dataclass, field
from enum import Enum

from pratique.core.strictjson import Object


class RefusalType(Enum):
    """Each row is the type's public name, its status in a problem document, and whether retrying can help."""

    INVALID_REQUEST = "invalid-request", 400, False
    HEADER_MISMATCH = "header-mismatch", 400, False
    TOO_LARGE = "too-large", 413, False
    UNSUPPORTED_MEDIA = "unsupported-media", 415, False
    UNAUTHENTICATED = "unauthenticated", 401, False
    INSUFFICIENT_SCOPE = "insufficient-scope", 403, False
    FORBIDDEN_ORIGIN = "forbidden-origin", 403, False
    WRONG_HOST = "wrong-host", 421, False
    NOT_FOUND = "not-found", 404, False
    UNSUPPORTED = "unsupported", 501, False
    UNAPPROVED = "unapproved", 403, False
    QUARANTINED = "quarantined", 403, False
    REVOKED = "revoked", 403, False
    NOT_OFFERED = "not-offered", 404, False
    INVALID_ARGUMENTS = "invalid-arguments", 400, False
    DENIED = "denied", 403, False
    APPROVAL_PENDING = "approval-pending", 403, True
    RATE_LIMITED = "rate-limited", 429, True
    UNANSWERED = "unanswered", 400, False
    POLICY_ERROR = "policy-error", 500, False
    POLICY_UNAVAILABLE = "policy-unavailable", 503, True
    ISSUER_UNAVAILABLE = "issuer-unavailable", 503, True
    CREDENTIAL_REFUSED = "credential-refused", 502, False
    CREDENTIAL_UNAVAILABLE = "credential-unavailable", 503, True
    STORE_UNAVAILABLE = "store-unavailable", 503, True
    UPSTREAM_UNAVAILABLE = "upstream-unavailable", 502, True
    DEADLINE_EXCEEDED = "deadline-exceeded", 504, True
    LAPSED = "lapsed", 408, True
    OUTCOME_UNKNOWN = "outcome-unknown", 502, False
    INVALID_RESULT = "invalid-result", 502, False
    INTERNAL_ERROR = "internal-error", 500, False

    def __init__(self, slug: str, status: int, retry: bool) -> None:
        self.slug = slug
        self.status = status
        self.retry = retry


@dataclass(eq=False)
class Refusal(Exception):
    """Raised by the step that refuses, and returned by the gate as the operation's outcome.

    Requests that wait on the same work share one instance, so make a copy instead of changing it.
    """

    type: RefusalType
    message: str
    """For the model and its person: the cause and the next step. It holds no secret and no unapproved text."""
    sent: bool = False
    """Whether the upstream may have received the request."""
    retry_after: float | None = None
    details: Object = field(default_factory=dict)
    operation_id: str | None = None

    def __str__(self) -> str:
        return self.message

    def to_json(self) -> Object:
        return {
            "type": self.type.slug,
            "operation_id": self.operation_id,
            "retry": self.type.retry,
            "retry_after": self.retry_after,
            "may_have_been_sent": self.sent,
            **self.details,
        }
