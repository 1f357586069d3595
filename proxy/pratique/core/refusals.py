"""The catalogue of refusals. A type, once released, never changes its name or meaning."""

from dataclasses import dataclass, field
from enum import Enum

from pratique.core.strictjson import Object


class RefusalType(Enum):
    """Lists the types of refusal.

    Each has a public name, the status of its problem document, whether retrying can help, and a
    meaning.
    """

    INVALID_REQUEST = "invalid-request", 400, False, "It is malformed or ambiguous."
    HEADER_MISMATCH = "header-mismatch", 400, False, "A routing header disagrees with the body."
    TOO_LARGE = "too-large", 413, False, "A request, result or list is past its limit."
    UNSUPPORTED_MEDIA = "unsupported-media", 415, False, "The body is not plain UTF-8 JSON."
    UNAUTHENTICATED = "unauthenticated", 401, False, "The token is missing or not accepted."
    INSUFFICIENT_SCOPE = "insufficient-scope", 403, False, "The token lacks a scope."
    FORBIDDEN_ORIGIN = "forbidden-origin", 403, False, "The page's origin is not allowed."
    WRONG_HOST = (
        "wrong-host",
        421,
        False,
        "The Host header is wrong, or local mode was forwarded to.",
    )
    NOT_FOUND = "not-found", 404, False, "There is no such route, session or task for this caller."
    UNSUPPORTED = "unsupported", 501, False, "The method, revision or feature is not relayed."
    UNAPPROVED = "unapproved", 403, False, "Nobody has approved it."
    QUARANTINED = "quarantined", 403, False, "It changed since it was approved."
    REVOKED = "revoked", 403, False, "Its approval was withdrawn."
    PAUSED = "paused", 503, False, "A person has paused every call."
    NOT_OFFERED = "not-offered", 404, False, "It is approved, but not offered to this caller now."
    INVALID_ARGUMENTS = (
        "invalid-arguments",
        400,
        False,
        "They do not fit the method or the pinned schema.",
    )
    WRONG_EFFECT = (
        "wrong-effect",
        403,
        False,
        "A tool was called through a search's tool for a milder effect.",
    )
    DENIED = "denied", 403, False, "Policy does not allow it."
    PROTECTED = (
        "protected",
        403,
        False,
        "It would read pratique's private state, or change the workspace's own files.",
    )
    APPROVAL_PENDING = "approval-pending", 403, True, "A person must approve it first."
    RATE_LIMITED = "rate-limited", 429, True, "A limit on calls or connections is reached."
    BUDGET_EXCEEDED = (
        "budget-exceeded",
        429,
        True,
        "A budget has too little money, or no call, left. If it is one task's, `retry` is false.",
    )
    DUPLICATE = (
        "duplicate",
        409,
        False,
        "The same call is running, or was carried out and its result is gone.",
    )
    IDEMPOTENCY_CONFLICT = "idempotency-conflict", 422, False, "The key was used for another call."
    UNANSWERED = "unanswered", 400, False, "The host did not answer the upstream's question."
    POLICY_ERROR = "policy-error", 500, False, "The policy failed, or took too long."
    POLICY_UNAVAILABLE = "policy-unavailable", 503, True, "OPA is down."
    RELEASE_EXPIRED = "release-expired", 503, False, "The published release is past its expiry."
    NOT_READY = (
        "not-ready",
        503,
        True,
        "Only of `/readyz`: the server is stopping, or behind the fleet.",
    )
    ISSUER_UNAVAILABLE = "issuer-unavailable", 503, True, "The issuer's keys can't be fetched."
    LOGIN_REQUIRED = (
        "login-required",
        403,
        False,
        "The caller's person must first sign in to the upstream, allow more scope or enter a key.",
    )
    CREDENTIAL_REFUSED = (
        "credential-refused",
        502,
        False,
        "The provider or the upstream refused it, or a scope that it needs.",
    )
    CREDENTIAL_UNAVAILABLE = (
        "credential-unavailable",
        503,
        True,
        "The provider is down, a secret is missing, or a repeat will have more scope.",
    )
    STORE_UNAVAILABLE = "store-unavailable", 503, True, "Evidence can't be read or written."
    UPSTREAM_UNAVAILABLE = "upstream-unavailable", 502, True, "It is down, or broke off a read."
    DEADLINE_EXCEEDED = (
        "deadline-exceeded",
        504,
        True,
        "The deadline passed during a read, or before a call was sent.",
    )
    LAPSED = "lapsed", 408, True, "A stream's token or release ended, or a body came too slowly."
    OUTCOME_UNKNOWN = (
        "outcome-unknown",
        502,
        False,
        "A call with an effect was sent and got no answer.",
    )
    HAPPENED = "happened", 502, False, "A call got no answer, and its probe found its effect."
    DID_NOT_HAPPEN = (
        "did-not-happen",
        502,
        True,
        "A call got no answer, and its probe found that it had no effect.",
    )
    INVALID_RESULT = (
        "invalid-result",
        502,
        False,
        "The upstream's answer is malformed, and withheld.",
    )
    INTERNAL_ERROR = "internal-error", 500, False, "A fault in pratique. The log has the cause."

    def __init__(self, slug: str, status: int, retry: bool, meaning: str) -> None:
        self.slug = slug
        self.status = status
        self.retry = retry
        self.meaning = meaning


@dataclass(eq=False)
class Refusal(Exception):
    """Says why an operation is refused. A step raises it, and the gate returns it.

    Requests that wait on the same work share one instance, so make a copy instead of changing it.
    """

    type: RefusalType
    message: str
    """This tells the model and its person the cause and the next step.

    It holds no secret and no unapproved text.
    """
    sent: bool = False
    """This is true if the upstream may have received the request."""
    retry_after: float | None = None
    details: Object = field(default_factory=dict)
    operation_id: str | None = None
    is_repeatable: bool = False
    """This is true if the operation could be sent again, or elsewhere, and not act twice."""
    is_final: bool = False
    """This is true if the host should not retry, although the type usually allows that."""

    def __str__(self) -> str:
        return self.message

    def to_json(self) -> Object:
        return {
            "type": self.type.slug,
            "operation_id": self.operation_id,
            "retry": self.type.retry and not self.is_final,
            "retry_after": self.retry_after,
            "may_have_been_sent": self.sent,
            **self.details,
        }


@dataclass(eq=False)
class ScopeWanted(Refusal):
    """An upstream has turned a request down, because the token lacks some of these scopes."""

    scopes: tuple[str, ...] = field(default=(), repr=False)
    """The upstream wrote them, so they are never shown to a host."""


def invalid_request(cause: str) -> Refusal:
    return Refusal(RefusalType.INVALID_REQUEST, f"The request is not valid: {cause}.")
