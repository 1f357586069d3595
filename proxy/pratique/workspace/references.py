"""Expands `${env:NAME}`, `${file:PATH}` and `${workspace}`, at the moment that they are used."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from pratique.net.environment import variables

REFERENCE = re.compile(r"\$\{(?:workspace|(env|file):([^}]+))\}")


class MissingSecret(Exception):
    """A reference can't be expanded. The message names the reference, and never a value."""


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

    def _value(self, match: re.Match[str]) -> str:
        source, name = match.groups()
        if source is None:
            return str(self.root)
        if source == "env":
            if name not in variables():
                raise MissingSecret(f"the environment variable {name} is not set")
            return variables()[name]
        try:
            return (self.root / os.path.expanduser(name)).read_text(encoding="utf-8-sig").strip()
        except OSError as error:
            raise MissingSecret(f"the file {name} can't be read: {error.strerror}") from None
        except UnicodeDecodeError:
            raise MissingSecret(f"the file {name} is not UTF-8 text") from None
