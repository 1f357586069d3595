"""Finds and reads a workspace's files within size limits, and replaces them atomically."""

import fcntl
import os
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Literal

from pratique.workspace.folder import Workspace
from pratique.workspace.problems import BrokenWorkspace

MAX_YAML = 1 << 20
MAX_FILE = 32 << 20
MAX_ENTRIES = 2000
"""The most files and folders under `policies/`."""
LOCK_WAIT = 30.0

# The prefixes of Emacs lock files, macOS resource forks and a Kubernetes volume's own folders.
_LITTER = (".#", "._", "..")


def policy_files(workspace: Workspace) -> list[str]:
    """Return the paths of the Rego and data files, relative to the workspace."""
    found = []
    folders = ["policies"] if workspace.policies.exists() else []
    seen = 0
    for folder in folders:
        with failing_as(folder, "can't be read"), os.scandir(workspace.root / folder) as entries:
            for entry in entries:
                seen += 1
                if seen > MAX_ENTRIES:
                    raise BrokenWorkspace.at(
                        "policies", f"holds more than {MAX_ENTRIES} files and folders"
                    )
                if entry.name.startswith(_LITTER):
                    continue
                if entry.is_dir():
                    folders.append(f"{folder}/{entry.name}")
                elif entry.name.endswith((".rego", ".json", ".yaml", ".yml")):
                    found.append(f"{folder}/{entry.name}")
    return sorted(found)


def read_text(workspace: Workspace, file: str) -> str:
    """Return a file's text without a byte-order mark, and with line feeds as line ends."""
    return normalised(read_verbatim(workspace, file))


def read_verbatim(workspace: Workspace, file: str) -> str:
    path = workspace.root / file
    with failing_as(file, "can't be read"):
        check_size(file, path.stat().st_size)
        if not path.is_file():
            raise BrokenWorkspace.at(file, "is not a regular file")
        data = path.read_bytes()
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BrokenWorkspace.at(file, "is not UTF-8 text. Save it as UTF-8.", line) from None


def normalised(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def check_size(file: str, size: int) -> None:
    limit = MAX_YAML if file.endswith((".yaml", ".yml")) else MAX_FILE
    if size > limit:
        raise BrokenWorkspace.at(file, f"is over the limit of {limit >> 20} MiB")


def replace_file(workspace: Workspace, file: str, text: str) -> None:
    """Replace a file atomically. A symbolic link stays a link, and permissions are kept."""
    data = text.encode()
    check_size(file, len(data))
    path = (workspace.root / file).resolve()
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    with failing_as(file, "is unchanged, because it can't be written"):
        path.parent.mkdir(exist_ok=True)
        try:
            with draft.open("xb") as stream:
                with suppress(FileNotFoundError):
                    shutil.copymode(path, draft)
                stream.write(data)
                stream.flush()
                os.fsync(stream.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def locked(workspace: Workspace, file: str) -> Iterator[None]:
    """Keep other processes and threads from editing `file`. A crash releases the lock."""
    with failing_as(file, "can't be locked in .pratique"):
        lock = (workspace.state() / f"{file.replace('/', '-')}.lock").open("a")
    with lock:
        give_up_at = time.monotonic() + LOCK_WAIT
        while not try_lock(lock.fileno()):
            if time.monotonic() >= give_up_at:
                raise BrokenWorkspace.at(
                    file, "is being edited by another pratique command. Try again."
                )
            time.sleep(0.01)
        yield


@contextmanager
def failing_as(file: str, cause: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BrokenWorkspace.at(file, f"{cause}: {error.strerror}") from None


def try_lock(lock: int) -> bool:
    """Lock an open file without waiting, and return whether that succeeded."""
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def open_private(path: Path, mode: Literal["wb", "xb"]) -> BinaryIO:
    """Open a file for writing. If it is created, only its owner can read it."""
    return open(path, mode, opener=lambda name, flags: os.open(name, flags, 0o600))


def write_private(path: Path, text: str) -> None:
    """Write a file inside `.pratique/` that only its owner may read."""
    with failing_as(str(path), "can't be written"):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open_private(path, "wb") as stream:
            stream.write(text.encode())
            stream.flush()
            os.fsync(stream.fileno())
