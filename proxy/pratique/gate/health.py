"""Remembers whether each upstream answered when this server last needed it, and if not, why."""

from dataclasses import dataclass

from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.gate.state import CallState
from pratique.store.statements import timestamp

_BROKEN = (
    RefusalType.UPSTREAM_UNAVAILABLE,
    RefusalType.CREDENTIAL_REFUSED,
    RefusalType.CREDENTIAL_UNAVAILABLE,
)
_TOO_LATE = (RefusalType.DEADLINE_EXCEEDED, RefusalType.OUTCOME_UNKNOWN)


@dataclass
class Health:
    """Only people read this. The circuit breaker keeps its own count."""

    state: str = "idle"
    """It is `idle` until the upstream is first asked, and then `answering` or `failing`."""
    last_failure: Object | None = None
    """The `time` and the `message` of the latest refusal that a host got for a failure."""

    def answered(self) -> None:
        self.state = "answering"

    def failed(self) -> None:
        self.state = "failing"

    def ended(self, call: CallState, refusal: Refusal | None) -> None:
        """Note what the end of an operation, or a refused list, shows of the upstream."""
        method, delivery = call.operation.method, call.delivery
        if method.inbound or method.lasting:
            return
        if delivery.is_answered:
            self.answered()
        # An upstream that has spoken is alive. It may have been waiting for the host.
        elif refusal and refusal.type in (_BROKEN if delivery.has_spoken else _BROKEN + _TOO_LATE):
            self.failed()
            self.last_failure = {"time": timestamp(), "message": refusal.message}
