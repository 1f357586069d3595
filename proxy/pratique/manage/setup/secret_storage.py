"""Saves and deletes secrets: in the system's keychain where there is one, and else in files."""

import os
import re
from contextlib import suppress
from pathlib import Path

from pratique.core.digests import bytes_digest
from pratique.core.errors import UsageError
from pratique.workspace import keychain
from pratique.workspace.files import write_private
from pratique.workspace.folder import Workspace
from pratique.workspace.keychain import KEYCHAIN, KeychainError
from pratique.workspace.references import REFERENCE

FOLDER = ".pratique/secrets"

_NAME = re.compile(r"[\w-][\w.-]{0,127}(?:/[\w-][\w.-]{0,127}){0,2}", re.ASCII)


def save_imported(workspace: Workspace, name: str, value: str, *, is_local: bool) -> str:
    """Save a secret from a host's file, and return a reference to it.

    A team's proxy runs outside any desktop session, so only local mode uses the keychain. An empty
    secret becomes a file for a person to fill in.
    """
    if value and is_local and keychain.is_within_hosts_reach():
        with suppress(KeychainError):
            return _to_keychain(workspace, _own_prefix(workspace) + name, value)
    if value or not (workspace.root / FOLDER / name).exists():
        _to_file(workspace, name, value)
    return f"${{file:{FOLDER}/{name}}}"


def imported_reference(workspace: Workspace, name: str) -> str:
    """Return the reference that `save_imported` gave for this name."""
    if (workspace.root / FOLDER / name).exists():
        return f"${{file:{FOLDER}/{name}}}"
    return f"${{keyring:{_own_prefix(workspace)}{name}}}"


def save(workspace: Workspace, name: str, value: str, *, in_file: bool) -> str:
    """Save a secret that a person gave, and return a reference to it."""
    check_name(name)
    if not value or "\0" in value:
        raise UsageError("Nothing was saved, because the secret is empty or is not UTF-8 text.")
    if in_file:
        return _to_file(workspace, name, value)
    try:
        return _to_keychain(workspace, name, value)
    except KeychainError as cause:
        raise UsageError(
            f"Nothing was saved, because the keychain can't be used: {cause}.\n"
            "To keep the secret in a file that only you can read, add --file."
        ) from None


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise UsageError("A secret's name is made of letters, digits and _ . - /")


def is_own(workspace: Workspace, reference: str) -> bool:
    """Return whether this workspace saved the secret, so that no other can be using it."""
    source, name = _parts(reference)
    if source == "keyring":
        return name.startswith(_own_prefix(workspace))
    folder = (workspace.root / FOLDER).resolve()
    return source == "file" and folder in file_of(workspace, reference).parents


def file_of(workspace: Workspace, reference: str) -> Path:
    return (workspace.root / os.path.expanduser(_parts(reference)[1])).resolve()


def delete(workspace: Workspace, reference: str) -> None:
    """Delete the secret behind a reference, or raise `KeychainError`."""
    source, name = _parts(reference)
    if source == "keyring":
        workspace.state()
        KEYCHAIN.write(name, None, workspace.root)
    else:
        path = file_of(workspace, reference)
        path.unlink(missing_ok=True)
        with suppress(OSError):
            path.parent.rmdir()


def _to_keychain(workspace: Workspace, name: str, value: str) -> str:
    workspace.state()
    KEYCHAIN.write(name, value, workspace.root)
    return f"${{keyring:{name}}}"


def _to_file(workspace: Workspace, name: str, value: str) -> str:
    write_private(workspace.state().parent / FOLDER / name, value)
    return f"${{file:{FOLDER}/{name}}}"


def _own_prefix(workspace: Workspace) -> str:
    """Return what sets this workspace's secrets apart, since all workspaces share one keychain."""
    return f"{bytes_digest(os.fsencode(workspace.root))[-8:]}/"


def _parts(reference: str) -> tuple[str, str]:
    match = REFERENCE.fullmatch(reference)
    assert match
    return match[1] or "", match[2] or ""
