"""What a call takes from the store before it is sent: an approval, a key, or part of a budget."""

from dataclasses import dataclass
from typing import Protocol

from pratique.core.exchange import Answer
from pratique.store.transactions import Transaction


class LostRace(Exception):
    """Another operation took what this one wanted to reserve."""


@dataclass(frozen=True, slots=True)
class Ending:
    """How an operation ended, which decides what becomes of its reservations."""

    answer: Answer | None
    attempts: int
    """How often the request may have been sent."""
    acted: bool
    """Whether the upstream may have acted on the request."""
    unknown: bool
    """Whether the request was sent and nobody knows what it did."""
    undelivered: bool
    """Whether the upstream answered and the host will not see that answer."""


class Reservation(Protocol):
    """It is placed in the transaction of the intent, and settled in that of the receipt."""

    def place(self, tx: Transaction, /) -> None:
        """Take what is needed, or raise `LostRace` or a refusal."""

    def settle(self, tx: Transaction, ending: Ending, /) -> None:
        """Keep what was used, and give back the rest."""
