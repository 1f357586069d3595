"""`.pratique/hosts.json`: which entry became which upstream, and the backups of rewritten files."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import msgspec

from pratique.workspace.files import locked, read_text, replace_file
from pratique.workspace.folder import Workspace
from pratique.workspace.problems import BrokenWorkspace, Problem

FILE = ".pratique/hosts.json"


class Import(msgspec.Struct, frozen=True):
    host: str
    file: str
    place: tuple[str, ...]
    upstream: str
    fingerprint: str


class Rewrite(msgspec.Struct, frozen=True):
    host: str
    file: str
    backup: str | None
    """None if there was no file."""
    places: tuple[tuple[str, ...], ...]
    written: str
    """The digest of the text that was written."""


class Journal(msgspec.Struct):
    version: Literal[1] = 1
    imports: list[Import] = []
    rewrites: list[Rewrite] = []

    def save(self, workspace: Workspace) -> None:
        replace_file(workspace, FILE, msgspec.json.format(msgspec.json.encode(self)).decode() + "\n")


@contextmanager
def journal_of(workspace: Workspace) -> Iterator[Journal]:
    """Other commands wait while it is open."""
    with locked(workspace, "hosts"):
        try:
            exists = (workspace.root / FILE).exists()
            journal = msgspec.json.decode(read_text(workspace, FILE), type=Journal) if exists else Journal()
        except msgspec.DecodeError:
            raise BrokenWorkspace(Problem(FILE, None, "is damaged, or was written by a newer pratique")) from None
        yield journal
