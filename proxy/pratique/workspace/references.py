"""Expands `${env:NAME}`, `${file:PATH}`, `${keyring:NAME}` and `${workspace}` as they are used."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from pratique.core import strictjson
from pratique.net.environment import variables
from pratique.workspace.keychain import KEYCHAIN, KeychainError

if TYPE_CHECKING:
    from pydantic import BaseModel

REFERENCE = re.compile(r"\$\{(?:workspace|(env|file|keyring):([^}]+))\}")


class MissingSecret(Exception):
    """A reference can't be expanded. The message names the reference, and never a value."""


def references_in(settings: "BaseModel") -> list[str]:
    """Return each reference to a variable, a file or the keychain that the settings hold."""
    texts = strictjson.texts(settings.model_dump(mode="json", warnings=False))
    matches = (match for _, text in texts for match in REFERENCE.finditer(text))
    return list(dict.fromkeys(match[0] for match in matches if match[1]))


@dataclass(frozen=True)
class References:
    root: Path

    def expand(self, text: str) -> str:
        return REFERENCE.sub(self._value, text)

    def path(self, text: str) -> str:
        return str(self.root / os.path.expanduser(self.expand(text)))

    def secrets(self, text: str) -> list[str]:
        """Return the values of the secret references in `text`."""
        return [self._value(match) for match in REFERENCE.finditer(text) if match[1]]

    async def preload(self, settings: "BaseModel") -> None:
        """Read the keychain's secrets ahead, so that a server never waits for one."""
        matches = map(REFERENCE.fullmatch, references_in(settings))
        names = [match[2] for match in matches if match and match[1] == "keyring"]
        await KEYCHAIN.preload(names, self.root)

    def _from_keychain(self, name: str) -> str:
        try:
            value = KEYCHAIN.read(name, self.root)
        except KeychainError as cause:
            raise MissingSecret(f"{name} can't be read from the keychain: {cause}") from None
        if value is None:
            raise MissingSecret(f"the keychain has no {name}; run pratique secret set {name}")
        return value

    def _value(self, match: re.Match[str]) -> str:
        source, name = match.groups()
        if source is None:
            return str(self.root)
        if source == "env":
            if name not in variables():
                raise MissingSecret(f"the environment variable {name} is not set")
            return variables()[name]
        if source == "keyring":
            return self._from_keychain(name)
        try:
            return (self.root / os.path.expanduser(name)).read_text(encoding="utf-8-sig").strip()
        except OSError as error:
            raise MissingSecret(f"the file {name} can't be read: {error.strerror}") from None
        except UnicodeDecodeError:
            raise MissingSecret(f"the file {name} is not UTF-8 text") from None
