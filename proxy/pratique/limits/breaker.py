"""One upstream's circuit breaker and retry budget. Both spare an upstream that is failing."""

import math
import random
import time

from pratique.core.cache import Cache
from pratique.core.exchange import Unknown
from pratique.core.refusals import Refusal, RefusalType
from pratique.workspace.settings import BreakerSettings

RETRY_SHARE = 0.1
"""Each answer earns this much of a retry."""
MOST_SAVED_RETRIES = 10.0


class CircuitBreaker:
    def __init__(self, name: str, settings: BreakerSettings) -> None:
        self._name = name
        self._settings = settings
        self._failures = 0
        self._failed_children: Cache[str, bool] = Cache(1024)
        self._paused_until = 0.0
        self._saved_retries = MOST_SAVED_RETRIES

    def admit(self, child: str | None) -> bool:
        """Refuse during a pause. After one, let a single operation through and return True.

        `child` names a process that one session or caller has. Only one that failed is paused.
        """
        if not self._settings.failures or self._failures < self._settings.failures:
            return False
        if child and not self._failed_children.get(child):
            return False
        now = time.monotonic()
        if now < self._paused_until:
            wait = math.ceil(self._paused_until - now)
            raise Refusal(
                RefusalType.UPSTREAM_UNAVAILABLE,
                f"{self._name} keeps failing, so it is left alone for a while. "
                f"Try again in {wait} s.",
                retry_after=wait,
                details={"breaker": "open"},
            )
        self._paused_until = now + self._settings.pause
        return True

    def answered(self) -> None:
        self._failures = 0
        self._failed_children.clear()
        self._saved_retries = min(self._saved_retries + RETRY_SHARE, MOST_SAVED_RETRIES)

    def failed(self, child: str | None) -> None:
        if child:
            self._failed_children.put(child, True)
        self._failures += 1
        self._paused_until = time.monotonic() + self._settings.pause

    def allow_another_trial(self) -> None:
        """The operation that was let through ended without showing whether the upstream works."""
        self._paused_until = 0

    def pause_before_retry(self, attempt: int) -> float | None:
        """Spend one retry and return the seconds to wait first, or None if none is saved."""
        if self._saved_retries < 1:
            return None
        self._saved_retries -= 1
        return random.uniform(0.02, 0.1 * 2**attempt)


def is_outage(failure: BaseException) -> bool:
    return (
        isinstance(failure, Unknown | Refusal) and failure.type is RefusalType.UPSTREAM_UNAVAILABLE
    )
