"""Connects to a workspace's background proxy, and starts it if there is none.

The socket is in the workspace's private folder, which other accounts can't enter and which is
hidden from confined and sandboxed children. A client sends one line of JSON that says what it
wants. The proxy's own lines begin with `CONTROL`, and every other line is an MCP message. Relays
outlive upgrades, so members may be added to these lines but never changed.
"""

import fcntl
import json
import os
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress
from typing import Any

from pratique import VERSION

STATE = ".pratique"
SOCKET = "proxy.sock"
LOCK = "proxy.lock"
"""The proxy holds this file's lock until its process ends, so two never run at once."""
LOG = "proxy.log"
CONTROL = b"!"

PATIENCE = 60
"""The seconds to wait for a proxy to end."""
ATTEMPTS = 4
MAX_ADDRESS = 100
MAX_LOG = 1 << 20


class Unavailable(Exception):
    """The proxy can't be started or won't serve. `status` is the exit status to end with."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


class Link:
    """One connection to the proxy."""

    def __init__(self, connected: socket.socket) -> None:
        self.socket = connected
        self.greeting: dict[str, Any] = {}
        self._lines = connected.makefile("rb")

    def greet(self, hello: dict[str, Any]) -> bool:
        """Say what is wanted, and wait until the proxy is ready. Return False if it hangs up."""
        with suppress(OSError):
            self.socket.sendall(json.dumps(hello).encode() + b"\n")
        answer = next(self.lines(), None)
        if answer is not None:
            self.greeting = json.loads(answer.removeprefix(CONTROL))
        if answer is None or "error" in self.greeting:
            self.close()
        if "error" in self.greeting:
            raise Unavailable(self.greeting["error"], self.greeting["status"])
        return answer is not None

    def lines(self) -> Iterator[bytes]:
        """Yield whole lines until the proxy hangs up. Lines of its log go to stderr instead."""
        with suppress(ConnectionError):
            while (line := self._lines.readline()).endswith(b"\n"):
                if line.startswith(CONTROL + b'{"log"'):
                    log(json.loads(line.removeprefix(CONTROL))["log"])
                else:
                    yield line

    def close(self) -> None:
        self._lines.close()
        self.socket.close()


def log(text: str) -> None:
    # If nobody reads the log any more, that is no reason to stop serving.
    with suppress(OSError):
        print(text, file=sys.stderr, flush=True)


def connect(root: str, hello: dict[str, Any]) -> Link:
    """Return a link to a proxy that is ready, or raise `Unavailable`.

    A client that `is_new` has the version that is installed now, so a proxy of another version
    gives way to it. It asks for that only once, in case two installations start at the same time.
    """
    for attempt in range(ATTEMPTS):
        link = _reach(root, may_start=True)
        version = {"version": VERSION} if hello.get("is_new") and not attempt else {}
        if link and link.greet(hello | version):
            return link
    raise Unavailable(f"The background proxy ends as it starts. See {root}/{STATE}/{LOG}.")


def join(root: str, hello: dict[str, Any]) -> Link | None:
    """Return a link if a proxy is running and will serve. This starts none."""
    with suppress(OSError, Unavailable):
        if (link := _dial(root)) and link.greet(hello):
            return link
    return None


def stop(root: str) -> bool:
    """End the proxy, and wait until its process has gone. Return whether one was running."""
    link = _reach(root, may_start=False) if os.path.exists(f"{root}/{STATE}/{LOCK}") else None
    if link is None:
        return False
    link.socket.settimeout(PATIENCE)
    try:
        link.greet({"wants": "stop"})
    except TimeoutError:
        raise _stuck(root) from None
    return True


def _reach(root: str, *, may_start: bool) -> Link | None:
    """Connect to the proxy. If it is just starting or ending, wait for that."""
    give_up_at = time.monotonic() + PATIENCE
    try:
        while not (link := _dial(root)):
            with _lock(root) as lock:
                if lock is not None:
                    return _start(root, lock) if may_start else None
            if time.monotonic() > give_up_at:
                raise _stuck(root)
            time.sleep(0.02)
    except OSError as error:
        cause = f"{error.filename or f'{root}/{STATE}/{SOCKET}'}: {error.strerror}"
        raise Unavailable(cause) from None
    return link


def _dial(root: str) -> Link | None:
    dialling = socket.socket(socket.AF_UNIX)
    try:
        with _address(root) as address:
            dialling.connect(address)
    except OSError as error:
        dialling.close()
        if isinstance(error, FileNotFoundError | ConnectionError):
            return None
        raise
    return Link(dialling)


@contextmanager
def _address(root: str) -> Iterator[str]:
    """Yield the socket's path. One that is too long for an address is given from its folder."""
    path = f"{root}/{STATE}/{SOCKET}"
    if len(os.fsencode(path)) <= MAX_ADDRESS:
        yield path
    else:
        with chdir(os.path.dirname(path)):
            yield SOCKET


@contextmanager
def _lock(root: str) -> Iterator[int | None]:
    """Yield the descriptor of the locked file, or None if another process holds the lock."""
    if not os.path.isdir(f"{root}/{STATE}"):
        # These imports are slow, and only the first use of a workspace needs them.
        from pathlib import Path

        from pratique.workspace.folder import Workspace

        Workspace(Path(root)).state()
    with open(f"{root}/{STATE}/{LOCK}", "ab", opener=_private) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            yield None
        else:
            yield file.fileno()


def _start(root: str, lock: int) -> Link | None:
    """Open the socket, and hand it and the lock to a new proxy. Clients queue until it accepts."""
    import subprocess  # Of all the relays that a host starts, only one needs this.

    with (
        socket.socket(socket.AF_UNIX) as listening,
        open(f"{root}/{STATE}/{LOG}", "ab", opener=_private) as log_file,
    ):
        if log_file.tell() > MAX_LOG:
            log_file.truncate(0)
        with _address(root) as address:
            with suppress(FileNotFoundError):
                os.unlink(address)
            listening.bind(address)
            os.chmod(address, 0o600)
        listening.listen(socket.SOMAXCONN)
        link = _dial(root)
        files = [listening.fileno(), lock]
        # -P stops Python from importing a fake pratique from the host's working folder.
        subprocess.run(
            [sys.executable, "-P", "-m", "pratique.cli.background", root, *map(str, files)],
            stdin=subprocess.DEVNULL,
            stdout=log_file,
            stderr=log_file,
            pass_fds=files,
            start_new_session=True,
        )
    return link


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _stuck(root: str) -> Unavailable:
    with open(f"{root}/{STATE}/{LOCK}") as file:
        pid = file.read()
    return Unavailable(f"The background proxy does not answer. End it with: kill -9 {pid}")
