"""Wraps an upstream's command so that bubblewrap confines it."""

import math
import os
import platform
import re
import secrets
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from pratique.mcp.upstream.seccomp import MACHINES, system_call_filter
from pratique.net import sandbox_proxy
from pratique.net.environment import which
from pratique.net.http import Unreachable
from pratique.workspace.context import UpstreamContext
from pratique.workspace.exposure import gate_parts
from pratique.workspace.settings import SandboxSettings

_ETC = (
    "alternatives ssl/certs ssl/openssl.cnf ssl/cert.pem pki/tls/certs pki/ca-trust "
    "ca-certificates ld.so.cache localtime passwd group nsswitch.conf hosts resolv.conf"
)
_SYSTEM = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64"]
_SYSTEM += [f"/etc/{name}" for name in _ETC.split()]
_APART = [
    "--unshare-pid",
    "--unshare-ipc",
    "--unshare-uts",
    "--unshare-cgroup-try",
    "--new-session",
]
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
_UNUSED_IDS = range(0x7000_0000, 0x7FFF_0000)

NO_NAMESPACES = re.compile(
    r"bwrap: (setting up uid map|loopback: Failed RTM_NEW|No permissions to creat)"
)
"""Matches what bubblewrap prints when the system denies it user namespaces."""
NO_NAMESPACES_ADVICE = (
    "This system denies bubblewrap user namespaces. On Ubuntu 24.04 and later, give bwrap an "
    "AppArmor profile with the rule `userns,`. The manual's page on the sandbox has one."
)


def sandboxed(
    context: UpstreamContext,
    sandbox: SandboxSettings,
    command: Sequence[str],
    cwd: Path,
    proxy_socket: Path | None,
    filter_file: IO[bytes],
) -> list[str]:
    """Return the command line that runs `command` in its sandbox.

    `proxy_socket` is the socket through which the child reaches the hosts that it is allowed.
    The system-call filter is written to `filter_file`, which the command must inherit.
    Raises `Unreachable` if any part of the sandbox is unavailable.
    """
    bwrap = [_program("bwrap"), "--die-with-parent"]
    if platform.machine() not in MACHINES:
        raise _refused(f"there is no system-call filter for {platform.machine()} processors")
    filter_file.write(system_call_filter(platform.machine()))
    filter_file.seek(0)
    mounts = sorted(
        [
            *_declared(context, sandbox.read, "--ro-bind"),
            *_declared(context, sandbox.write, "--bind"),
        ]
    )
    is_seen = context.upstream.cwd is not None or any(
        cwd.is_relative_to(path) for path, _ in mounts
    )
    privileges, limits = _limits(sandbox)
    words = [
        *bwrap,
        *_APART,
        *privileges,
        *("--seccomp", str(filter_file.fileno())),
        *(["--unshare-net"] if sandbox.network != "on" and proxy_socket is None else []),
        *_files(context.root, mounts, sandbox.memory),
        *_environment(proxy_socket is not None),
        *("--chdir", str(cwd) if is_seen else "/tmp", "--", *limits, *command),
    ]
    if proxy_socket:
        # An outer bubblewrap creates the empty network, so that the sandbox does not need the
        # proxy's Python interpreter.
        opener = [sys.executable, "-I", "-S", "-c", sandbox_proxy.OPENER, str(proxy_socket)]
        words = [*bwrap, "--dev-bind", "/", "/", "--unshare-net", "--", *opener, *words]
    if sandbox.lifetime and math.isfinite(sandbox.lifetime):
        words = [
            _program("timeout"),
            "--foreground",
            "--signal=KILL",
            str(sandbox.lifetime),
            *words,
        ]
    return words


def _declared(
    context: UpstreamContext, paths: Sequence[str], how: str
) -> Iterator[tuple[Path, str]]:
    root = context.root.resolve()
    for written in paths:
        path = Path(os.path.normpath(context.root / os.path.expanduser(context.expand(written))))
        real = path.resolve()
        if not real.exists():
            raise _refused(f"{written} does not exist")
        if any(real.is_relative_to(part) for part in gate_parts(root)):
            raise _refused(f"{written} is part of the workspace")
        # Hiding the workspace is not enough: whoever can rename a folder above it can put another
        # in its place.
        if how == "--bind" and any(part.is_relative_to(real) for part in gate_parts(root)):
            raise _refused(f"{written} is writable and holds the workspace")
        yield path, how


def _files(root: Path, mounts: list[tuple[Path, str]], memory: int | None) -> list[str]:
    """Return the mount options, with each folder before its contents.

    An empty folder covers the workspace wherever it would be visible.
    """
    steps = [(Path(path), ["--ro-bind-try", path, path]) for path in _SYSTEM]
    steps += [(path, [how, str(path), str(path)]) for path, how in mounts]
    covers = {
        path / part.relative_to(path.resolve()): part
        for path, _ in steps
        for part in (
            root.resolve(),
            *(part for part in gate_parts(root) if not part.is_relative_to(root.resolve())),
        )
        if part.is_relative_to(path.resolve()) and part.exists()
    }
    steps += [
        (at, ["--tmpfs", str(at)] if part.is_dir() else ["--ro-bind", os.devnull, str(at)])
        for at, part in covers.items()
    ]
    size = ["--size", str(memory or 1 << 30)]
    own = {
        "/proc": ["--proc"],
        "/dev": ["--dev"],
        "/tmp": [*size, "--tmpfs"],
        "/dev/shm": [*size, "--tmpfs"],
    }
    steps = [*((Path(at), [*how, at]) for at, how in own.items()), *steps]
    frozen = [
        "/",
        "/dev",
        *(str(at) for at, part in covers.items() if part.is_dir() and str(at) != "/tmp"),
    ]
    ordered = [word for _, words in sorted(steps, key=lambda step: step[0]) for word in words]
    return [*ordered, *(word for at in frozen for word in ("--remount-ro", at))]


def _limits(sandbox: SandboxSettings) -> tuple[list[str], list[str]]:
    """Return the bubblewrap options and the command prefix that apply the resource limits."""
    seconds = sandbox.cpu_time and math.isfinite(sandbox.cpu_time) and math.ceil(sandbox.cpu_time)
    wanted = {"nproc": sandbox.processes, "data": sandbox.memory, "cpu": seconds}
    options = [f"--{name}={value}" for name, value in wanted.items() if value]
    limits = [_program("prlimit"), *options, "--"] if options else []
    if os.getuid() != 0 or not sandbox.processes:
        return ["--unshare-user", "--disable-userns", "--cap-drop", "ALL"], limits
    # The kernel applies no process limit to root. So the command runs as an unused user who keeps
    # root's access to files.
    user = secrets.choice(_UNUSED_IDS)
    needed = [
        word
        for name in ("SETUID", "SETGID", "DAC_OVERRIDE")
        for word in ("--cap-add", f"CAP_{name}")
    ]
    kept = [f"--{which}-caps=-all,+dac_override" for which in ("inh", "ambient")]
    becoming = [
        _program("setpriv"),
        f"--reuid={user}",
        f"--regid={user}",
        "--clear-groups",
        *kept,
        "--",
    ]
    return ["--cap-drop", "ALL", *needed], [*becoming, *limits]


def _environment(has_door: bool) -> list[str]:
    values = {"HOME": "/tmp", "TMPDIR": "/tmp"}
    dropped = ["XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"]
    if has_door:
        values |= {
            **dict.fromkeys(_PROXY_VARIABLES, f"http://127.0.0.1:{sandbox_proxy.PORT}"),
            "NODE_USE_ENV_PROXY": "1",
        }
        dropped += ["no_proxy", "NO_PROXY", "all_proxy", "ALL_PROXY"]
    setting = [word for pair in values.items() for word in ("--setenv", *pair)]
    return [*setting, *(word for name in dropped for word in ("--unsetenv", name))]


def _program(name: str) -> str:
    if found := which(name):
        return found
    raise _refused(
        f"{name} is not installed"
        + (" (it comes with bubblewrap, on Linux)" if name == "bwrap" else "")
    )


def _refused(cause: str) -> Unreachable:
    return Unreachable(
        f"it was not started, because its sandbox can't be made: {cause}", sent=False
    )
