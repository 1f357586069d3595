"""`${env:NAME}`, `${file:PATH}` and `${workspace}`, expanded where they are used and never before."""

import os
import re
from pathlib import Path

REFERENCE = re.compile(r"\$\{(?:workspace|(env|file):([^}]+))\}")


class MissingSecret(Exception):
    """The message names the reference, never a value."""


class References:
    def __init__(self, root: Path) -> None:
        self._root = root

    def expand(self, text: str) -> str:
        return REFERENCE.sub(self._value, text)

    def path(self, text: str) -> str:
        return str(self._root / os.path.expanduser(self.expand(text)))

    def secrets(self, text: str) -> list[str]:
        """The values of the secret references in `text`."""
        return [self._value(match) for match in REFERENCE.finditer(text) if match[1]]

    def _value(self, match: re.Match[str]) -> str:
        source, name = match.groups()
        if source is None:
            return str(self._root)
        if source == "env":
            if name not in os.environ:
                raise MissingSecret(f"the environment variable {name} is not set")
            return os.environ[name]
        try:
            return (self._root / os.path.expanduser(name)).read_text(encoding="utf-8-sig").strip()
        except OSError as error:
            raise MissingSecret(f"the file {name} can't be read: {error.strerror}") from None
        except UnicodeDecodeError:
            raise MissingSecret(f"the file {name} is not UTF-8 text") from None
