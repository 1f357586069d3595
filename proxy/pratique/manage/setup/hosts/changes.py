"""Backs up a host's file, and describes a change to it."""

import difflib
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from pratique.core import strictjson
from pratique.core.detectors import BUILT_IN
from pratique.core.errors import UsageError
from pratique.core.jsonrpc import member
from pratique.core.masking import mask
from pratique.credentials.secrecy import secrets_in
from pratique.manage.setup.hosts.hostfile import HostFile
from pratique.manage.setup.hosts.translation import Translation
from pratique.workspace.files import normalised, write_private
from pratique.workspace.folder import Workspace


@dataclass(frozen=True)
class Written:
    """Describes a change that was made to one host file."""

    path: Path
    diff: Sequence[str]
    backup: str | None
    left: Mapping[str, str]
    """Maps the name of each server that was not rewritten to the reason."""
    notes: Sequence[str] = ()
    servers: Sequence[str] = ()
    """The names of the servers whose entries were changed."""


def back_up(workspace: Workspace, file: HostFile) -> str | None:
    """Save the file's text, and return the path of the copy, or None if there is no file."""
    if not file.path.exists():
        return None
    backup = f".pratique/backups/{time.time_ns()}-{file.path.name}"
    write_private(workspace.root / backup, file.text)
    return backup


def diff(before: HostFile, after: HostFile) -> list[str]:
    """Return a diff with every entry's secrets masked, since it is shown in a terminal."""
    secrets = {secret for file in (before, after) for secret in _secrets(file)}
    old, new = [
        BUILT_IN["secrets"](mask(normalised(file.text), secrets)).split("\n")
        for file in (before, after)
    ]
    return list(difflib.unified_diff(old, new, lineterm="", n=1))[2:]


def _secrets(file: HostFile) -> Iterator[str]:
    """Yield what `import` takes for a secret. Of an entry that it can't read, yield what may be."""
    for place, entry in file.entries.items():
        translation = Translation(file, file.project(place) or Path())
        try:
            translation.upstream(member(entry))
        except UsageError:
            # A value follows its key or its option.
            for (_, name), (path, text) in pairwise(strictjson.texts(entry)):
                if text != path[-1] and not text.startswith("--"):
                    yield from secrets_in(text, name)
                elif "=" in text:
                    yield from secrets_in(*reversed(text.split("=", 1)))
        yield from translation.secrets.values()
