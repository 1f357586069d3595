"""What an operation puts at stake. It commits with the intent or not at all, and is settled with the receipt."""

from dataclasses import dataclass
from typing import Protocol

from sqlalchemy import Connection

from pratique.core.exchange import Answer
from pratique.core.refusals import Refusal


class Contended(Exception):
    """Another operation took it first."""


@dataclass(frozen=True, slots=True)
class Ending:
    answer: Answer | None
    refusal: Refusal | None
    attempts: int
    """How often the request may have been sent."""
    acted: bool
    """Whether the upstream may have acted on it."""
    unknown: bool
    undelivered: bool
    """The upstream answered, and the host will not see that answer."""


class Stake(Protocol):
    def place(self, connection: Connection) -> None:
        """Raises `Contended`, or a refusal."""

    def settle(self, connection: Connection, ending: Ending) -> None: ...
