"""Makes and opens session ids and the handles of parked calls.

Each is sealed to its caller, and names the process that holds what it stands for.
"""

from dataclasses import dataclass

from pratique.keys.keyring import Keyring


@dataclass(eq=False)
class HeldElsewhere(Exception):
    """The request is for a session or a parked call that another process holds."""

    process: str


@dataclass(frozen=True)
class Seals:
    keyring: Keyring
    process: str

    def seal(self, purpose: str, name: str, bound_to: str) -> str:
        return self.keyring.seal(purpose, f"{self.process} {name}".encode(), bound_to)

    def open(self, purpose: str, sealed: str, bound_to: str) -> tuple[str, str]:
        """Return the process that made a seal and the name in it. An invalid seal has neither."""
        text = (self.keyring.unseal(purpose, sealed, bound_to) or b"").decode()
        process, _, name = text.partition(" ")
        return process, name
