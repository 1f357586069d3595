"""Session ids and handles. Each is sealed to its caller, and names the process that holds what it stands for."""

from dataclasses import dataclass

from pratique.keys.keyring import Keyring


@dataclass(frozen=True)
class Seals:
    keyring: Keyring
    process: str

    def seal(self, purpose: str, name: str, bound_to: str) -> str:
        return self.keyring.seal(purpose, f"{self.process} {name}".encode(), bound_to)

    def open(self, purpose: str, sealed: str, bound_to: str) -> str | None:
        process, _, name = (self.keyring.unseal(purpose, sealed, bound_to) or b"").decode().partition(" ")
        return name if process == self.process else None
