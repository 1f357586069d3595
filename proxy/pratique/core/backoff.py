"""Computes pauses that grow while something keeps failing."""

import random
import time

FIRST = 0.25
LONGEST = 30.0


class Backoff:
    """Holds the pause before the next attempt.

    The first failure causes no pause. Failures are forgotten after twice the longest pause has
    passed without one.
    """

    def __init__(self) -> None:
        self._failures = 0
        self._until = 0.0

    @property
    def remaining(self) -> float:
        return max(0.0, self._until - time.monotonic())

    def fail(self) -> None:
        now = time.monotonic()
        if now > self._until + 2 * LONGEST:
            self._failures = 0
        pause = min(FIRST * 2 ** min(self._failures - 1, 16), LONGEST) if self._failures else 0
        self._until = now + pause * random.uniform(0.75, 1)
        self._failures += 1
