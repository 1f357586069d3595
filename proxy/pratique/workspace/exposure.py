"""Finds the workspace's own files, and the paths that an upstream is given."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pratique.workspace.files import policy_files
from pratique.workspace.folder import Workspace
from pratique.workspace.problems import BrokenWorkspace
from pratique.workspace.references import MissingSecret, References
from pratique.workspace.settings import UpstreamSettings

STATE = ".pratique"
OWN = ("pratique.yaml", "policies", "registry")

_VOLUME = re.compile(r"(?:--volume=|-v)?(?P<source>[~/.][^:]*):(?P<target>/[^:]*)(?::[\w,]+)?")
_MOUNT = re.compile(
    r"(?=.*\b(?:src|source)=(?P<source>[^,]+))(?=.*\b(?:dst|destination|target)=(?P<target>/[^,]*))"
)


def private_state(root: Path) -> Path:
    return Path(os.path.realpath(root / STATE))


def own_files(root: Path) -> set[Path]:
    """Return the real paths of the settings, policies and registry, and of what they link to."""
    parts = {Path(os.path.realpath(root / name)) for name in OWN}
    inner = [path for path in root.glob("registry/*.json") if path.is_symlink()]
    with suppress(BrokenWorkspace):
        inner += [root / file for file in policy_files(Workspace(root))]
    linked = {Path(os.path.realpath(path)) for path in inner}
    return parts | {path for path in linked if parts.isdisjoint(path.parents)}


def gate_parts(root: Path) -> set[Path]:
    return {private_state(root), *own_files(root)}


def exposed_by(upstream: UpstreamSettings, root: Path) -> Path | None:
    """Return a path that the upstream is given and that holds a part of the workspace."""
    parts = gate_parts(root)
    for given in given_paths(upstream, root, None):
        real = Path(os.path.realpath(given))
        if any(part.is_relative_to(real) for part in parts):
            return real
    return None


def given_paths(upstream: UpstreamSettings, root: Path, default_cwd: Path | None) -> Iterator[Path]:
    """Yield the upstream's folder, and whatever may be a path in its command or its variables.

    `default_cwd` is where a child without a `cwd` starts, unless that is an empty private folder.
    """
    cwd = _cwd(upstream, root, default_cwd)
    if cwd is not None:
        yield cwd
    for word in _words(upstream, root):
        # Paths also occur inside words such as `--root=/srv`, `/srv:/data:ro` and
        # `type=bind,src=/srv`.
        for piece in dict.fromkeys(filter(None, (word, *re.split(r"[=:,]", word)))):
            path = Path(os.path.expanduser(piece))
            if path.is_absolute():
                yield path
            elif cwd is not None and os.path.lexists(os.path.normpath(cwd / path)):
                yield cwd / path


def container_mounts(
    upstream: UpstreamSettings, root: Path, default_cwd: Path | None
) -> dict[str, str]:
    """Return the folders that a command such as `docker run` mounts, by their paths inside."""
    cwd = _cwd(upstream, root, default_cwd) or ""
    matches = (_VOLUME.fullmatch(word) or _MOUNT.match(word) for word in _words(upstream, root))
    return {
        match["target"].rstrip("/"): os.path.join(cwd, os.path.expanduser(match["source"]))
        for match in matches
        if match
    }


def _cwd(upstream: UpstreamSettings, root: Path, default: Path | None) -> Path | None:
    with suppress(MissingSecret, ValueError):
        if upstream.cwd is not None and "\0" not in (path := References(root).path(upstream.cwd)):
            return Path(path)
    return default


def _words(upstream: UpstreamSettings, root: Path) -> Iterator[str]:
    for setting in (*(upstream.command or ())[1:], *upstream.env.values()):
        with suppress(MissingSecret, ValueError):
            if "\0" not in (word := References(root).expand(setting)):
                yield word
