"""Keeps a child that has no sandbox from pratique's own files, and from nothing else."""

import errno
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pratique.core import strictjson
from pratique.core.text import one_line
from pratique.mcp.upstream.sandbox import NO_NAMESPACES
from pratique.net.environment import which
from pratique.workspace.exposure import exposed_by, own_files, private_state
from pratique.workspace.folder import Workspace
from pratique.workspace.references import MissingSecret, References
from pratique.workspace.settings import Settings, UpstreamSettings

TIMEOUT = 10

_LEFT_ALONE = {
    **dict.fromkeys(("sudo", "doas", "su", "pkexec", "podman", "snap"), "needs privileges"),
    **dict.fromkeys(("docker", "nerdctl", "ssh"), "starts the server elsewhere"),
}
_working: set[str] = set()
"""The copies of bubblewrap that have worked. One that fails later stops the child from starting."""


def obstacle(upstream: UpstreamSettings, root: Path) -> str | None:
    """Return why a command with no sandbox runs unconfined here, or None if it is confined."""
    if not upstream.confine:
        return "it has confine: false"
    with suppress(MissingSecret, ValueError):
        program = References(root).expand((upstream.command or ("",))[0])
        # A program from a snap is a link to `snap`.
        for name in map(os.path.basename, (program, os.path.realpath(which(program) or ""))):
            if name in _LEFT_ALONE:
                return f"{name} {_LEFT_ALONE[name]}"
    if sys.platform != "linux":
        return "bubblewrap runs only on Linux"
    bwrap = which("bwrap")
    if bwrap is None:
        return "bubblewrap is not installed"
    return None if bwrap in _working else _trial(bwrap)


def _trial(bwrap: str) -> str | None:
    try:
        tried = subprocess.run(
            [bwrap, *_everything(), "--", bwrap, "--version"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            env={},
            timeout=TIMEOUT,
        )
    except (OSError, subprocess.TimeoutExpired):
        return "bubblewrap can't be run"
    if NO_NAMESPACES.match(tried.stderr):
        return "this system denies bubblewrap user namespaces"
    if tried.returncode:
        return f"bubblewrap fails here ({one_line(tried.stderr.strip())})"
    _working.add(bwrap)
    return None


def isolation(upstream: UpstreamSettings, root: Path) -> str | None:
    """Return what keeps an upstream's process from the workspace, or None if it has no process."""
    if not upstream.command:
        return None
    if upstream.sandbox:
        return "in its sandbox"
    cause = obstacle(upstream, root)
    return f"not confined, because {cause}" if cause else "confined, away from pratique's own files"


def exposure_warnings(workspace: Workspace, settings: Settings) -> list[str]:
    """Return a warning for each unconfined command that is given a part of the workspace."""
    warnings = []
    for name, upstream in settings.upstreams.items():
        cause = upstream.command and not upstream.sandbox and obstacle(upstream, workspace.root)
        if cause and (path := exposed_by(upstream, workspace.root)):
            warnings.append(
                f"{name} is given {one_line(str(path))}, which holds pratique's own files. Calls "
                "that name them are refused, but a call could reach them without naming them, as "
                f"a search of the folder does. It is not confined, because {cause}."
            )
    return warnings


class Confinement:
    """Confines one child. Close it when the child has ended."""

    def __init__(self, root: Path) -> None:
        workspace = Workspace(root)
        workspace.state()
        for folder in (workspace.policies, workspace.registry):
            with suppress(OSError):  # A folder that is missing could be made by the child.
                folder.mkdir()
        self._state = private_state(root)
        self._own = sorted(str(part) for part in own_files(root) if self._state not in part.parents)
        self._pid: int | None = None
        self.report = tempfile.TemporaryFile()  # noqa: SIM115
        """Bubblewrap must inherit this file, to which it writes the child's process id."""

    def close(self) -> None:
        self.report.close()

    def wrap(self, command: Sequence[str], cwd: Path, search_path: str) -> list[str]:
        """Return the command line that confines `command`. Raises `OSError` if it can't be run."""
        _require_program(command[0], cwd, search_path)
        state = str(self._state)
        # Whoever can rename a folder above the workspace can put another in its place. A folder
        # can't be renamed while anything is mounted on it. Those mounts are made in a second view
        # of the files, which is then covered, so that the child sees no new boundary between
        # file systems.
        above = {folder for part in (state, *self._own) for folder in Path(part).parents[:-1]}
        held = [f"{state}{folder}" for folder in sorted(above, reverse=True) if folder.is_dir()]
        return [
            which("bwrap") or "bwrap",
            *_everything(),
            *("--dev-bind", "/", state),
            *(word for folder in held for word in ("--tmpfs", folder)),
            *("--tmpfs", state, "--remount-ro", state),
            *(word for part in self._own for word in ("--ro-bind-try", part, part)),
            *("--info-fd", str(self.report.fileno()), "--chdir", str(cwd), "--"),
            *command,
        ]

    def renew(self) -> bool:
        """Protect whatever has been replaced since the child started, and say if all is protected.

        A mount belongs to a file and not to its name, and most editors save by replacing the file.
        """
        try:
            if self._pid is None:
                written = os.pread(self.report.fileno(), 4096, 0)
                self._pid = int(strictjson.loads(written)["child-pid"])
            if self._is_writable(str(self._state)):
                return False
            if replaced := list(filter(self._is_writable, self._own)):
                script = Path(__file__).with_name("remount.py")
                command = [sys.executable, "-I", "-S", str(script), str(self._pid), *replaced]
                subprocess.run(command, capture_output=True, timeout=TIMEOUT, check=True)
        except (OSError, strictjson.MalformedJson, subprocess.SubprocessError):
            return False
        return True

    def _is_writable(self, path: str) -> bool:
        try:
            return not os.statvfs(f"/proc/{self._pid}/root{path}").f_flag & os.ST_RDONLY
        except FileNotFoundError:
            return False


def _everything() -> list[str]:
    """Return the options that give a child every file and device, but no way to undo a mount.

    They also keep it from looking through another process, by way of /proc/PID/root.
    """
    # In a user namespace, root would lose its access to other users' files.
    as_root = ["--cap-drop", "CAP_SYS_ADMIN", "--cap-drop", "CAP_SYS_PTRACE"]
    return ["--dev-bind", "/", "/", *(as_root if os.getuid() == 0 else ["--unshare-user"])]


def _require_program(program: str, cwd: Path, search_path: str) -> None:
    """Raise the error that starting the program would raise, which bubblewrap only prints."""
    folders = [""] if "/" in program else search_path.split(os.pathsep)
    found = [path for folder in folders if (path := cwd / folder / program).exists()]
    if not any(map(shutil.which, found)):
        number = errno.EACCES if found else errno.ENOENT
        raise OSError(number, os.strerror(number))
