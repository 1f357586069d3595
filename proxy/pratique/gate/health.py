"""One upstream's circuit breaker and retry budget. Both keep a failing upstream from being pressed harder."""

import math
import random
import time

from pratique.core.exchange import Unknown
from pratique.core.refusals import Refusal, RefusalType
from pratique.workspace.settings import Breaker

RETRY_SHARE = 0.1
"""Each answer earns this much of a retry."""
MOST_SAVED = 10.0


class Health:
    def __init__(self, name: str, breaker: Breaker) -> None:
        self._name = name
        self._breaker = breaker
        self._failures = 0
        self._closed_until = 0.0
        self._saved = MOST_SAVED
        self.state = "idle"
        """Until it is first called, and then `answering` or `failing`."""

    def admit(self) -> None:
        """After a pause one operation goes through as a trial, and starts the next pause for the others."""
        if not self._breaker.failures or self._failures < self._breaker.failures:
            return
        now = time.monotonic()
        if now < self._closed_until:
            wait = math.ceil(self._closed_until - now)
            message = f"{self._name} keeps failing, so it is left alone for a while. Try again in {wait} s."
            raise Refusal(RefusalType.UPSTREAM_UNAVAILABLE, message, retry_after=wait, details={"breaker": "open"})
        self._closed_until = now + self._breaker.pause

    def answered(self) -> None:
        self._failures, self.state = 0, "answering"
        self._saved = min(self._saved + RETRY_SHARE, MOST_SAVED)

    def ended_with(self, failure: BaseException, *, sent: bool) -> None:
        if is_outage(failure) or (sent and isinstance(failure, TimeoutError)):
            self._failures, self.state = self._failures + 1, "failing"
            self._closed_until = time.monotonic() + self._breaker.pause
        else:
            self._closed_until = 0  # It says nothing of the upstream, so the next operation may be the trial.

    def pause_before_retry(self, attempt: int) -> float | None:
        """None when the budget is spent."""
        if self._saved < 1:
            return None
        self._saved -= 1
        return random.uniform(0.02, 0.1 * 2**attempt)

    async def close(self) -> None:
        """It holds nothing."""


def is_outage(failure: BaseException) -> bool:
    return isinstance(failure, Unknown | Refusal) and failure.type is RefusalType.UPSTREAM_UNAVAILABLE
