"""Keeps `.pratique/hosts.json`, which records imported entries and rewritten host files."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import msgspec

from pratique.workspace.files import locked, read_text, replace_file
from pratique.workspace.folder import Workspace
from pratique.workspace.problems import BrokenWorkspace, Problem

FILE = ".pratique/hosts.json"


class Import(msgspec.Struct, frozen=True):
    """Records which upstream an entry of a host's file became."""

    host: str
    file: str
    place: tuple[str, ...]
    upstream: str
    fingerprint: str
    since: float | None = None
    """When the server was imported, or last given back to the host, as a Unix time."""


class Rewrite(msgspec.Struct, frozen=True):
    """Records one rewrite of a host's file, so that it can be undone."""

    host: str
    file: str
    backup: str | None
    """The path of the backup, or None if the file did not exist."""
    places: tuple[tuple[str, ...], ...]
    written: str
    """The digest of the text that was written."""


class Journal(msgspec.Struct):
    """Holds the content of `.pratique/hosts.json`."""

    version: Literal[1] = 1
    imports: list[Import] = []
    rewrites: list[Rewrite] = []

    def save(self, workspace: Workspace) -> None:
        replace_file(
            workspace, FILE, msgspec.json.format(msgspec.json.encode(self)).decode() + "\n"
        )


def read_journal(workspace: Workspace) -> Journal:
    if not (workspace.root / FILE).exists():
        return Journal()
    try:
        return msgspec.json.decode(read_text(workspace, FILE), type=Journal)
    except (msgspec.DecodeError, RecursionError):
        raise BrokenWorkspace(
            Problem(FILE, None, "is damaged, or was written by a newer pratique")
        ) from None


@contextmanager
def journal_of(workspace: Workspace) -> Iterator[Journal]:
    """Yield the journal, and hold a lock on it that makes other commands wait."""
    with locked(workspace, "hosts"):
        yield read_journal(workspace)
