"""Reads and writes secrets in the system's keychain: that of macOS, or the Secret Service.

A keychain can wait for ever for a person to unlock it. It is therefore asked in other threads, and
its answers are remembered.
"""

import asyncio
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from keyring.backend import KeyringBackend

SERVICE = "pratique"
"""The name under which the keychain lists the secrets."""
STAMP = ".pratique/keychain.changed"
"""The file whose time tells running servers to read the keychain again."""

COMMAND_WAIT = 30.0
"""Seconds that a command waits for an answer, which is long enough to type a password."""
PRELOAD_WAIT = 5.0
SERVER_WAIT = 0.05
RETRY_INTERVAL = 30.0
"""Seconds before a failed read is repeated. Each try may show a prompt to unlock the keychain."""


class KeychainError(Exception):
    """The keychain can't be used. The message says why, and never holds a secret."""


@dataclass(frozen=True)
class _Request:
    answer: Future[str | None]
    asked_at: float
    stamp: int = 0
    earlier: str | None = None
    """The value that the read before this one gave."""

    @property
    def value(self) -> str | None:
        has_answer = self.answer.done() and not self.answer.exception()
        return self.answer.result() if has_answer else self.earlier


class Keychain:
    def __init__(self) -> None:
        self._reads: dict[str, _Request] = {}
        self._newest: _Request | None = None
        self._busy_since = 0.0
        self._wait = COMMAND_WAIT
        self._lock = threading.Lock()

    def read(self, name: str, root: Path) -> str | None:
        """Return a secret, or None if the keychain has none of this name.

        While the keychain gives no answer, the value that it gave last stays in use.
        """
        request = self._reading(name, root)
        try:
            return self._outcome(request)
        except KeychainError:
            if request.earlier is None:
                raise
            return request.earlier

    async def preload(self, names: Iterable[str], root: Path) -> None:
        """Read these secrets for a server. From now on, no read holds up its event loop."""
        self._wait = SERVER_WAIT
        if answers := [self._reading(name, root).answer for name in names]:
            await asyncio.to_thread(wait, answers, self._left_of(PRELOAD_WAIT))

    def write(self, name: str, value: str | None, root: Path) -> None:
        """Store a secret, or delete it if `value` is None."""

        def change(backend: "KeyringBackend") -> str | None:
            if value is not None:
                backend.set_password(SERVICE, name, value)
            elif backend.get_password(SERVICE, name) is not None:
                backend.delete_password(SERVICE, name)
            return backend.get_password(SERVICE, name)

        with self._lock:
            request = self._ask(change)
        if self._outcome(request) != value:
            raise KeychainError("it did not keep the change")
        self._reads.pop(name, None)
        (root / STAMP).touch()

    def _reading(self, name: str, root: Path) -> _Request:
        """Return the newest read of a secret, and start another if that one is out of date."""
        stamp = (root / STAMP).stat().st_mtime_ns if (root / STAMP).exists() else 0
        with self._lock:
            last = self._reads.get(name)
            if last is None or (last.answer.done() and _is_outdated(last, stamp)):
                new = self._ask(lambda backend: backend.get_password(SERVICE, name))
                earlier = last.value if last else None
                self._reads[name] = _Request(new.answer, new.asked_at, stamp, earlier)
            return self._reads[name]

    def _ask(self, question: Callable[["KeyringBackend"], str | None]) -> _Request:
        """Start a request. It waits for the one before it, so that there is only one prompt."""
        before, request = self._newest, _Request(Future(), time.monotonic())
        if before is None or before.answer.done():
            self._busy_since = request.asked_at
        self._newest = request

        def run() -> None:
            wait([before.answer] if before else [])
            try:
                request.answer.set_result(question(_backend()))
            except Exception as error:  # Each backend has errors of its own.
                request.answer.set_exception(KeychainError(_cause(error)))

        if bus := _lasting_bus():
            os.environ.setdefault("DBUS_SESSION_BUS_ADDRESS", f"unix:path={bus}")
        # A pool's threads are joined at exit, so an open prompt would keep the process alive.
        threading.Thread(target=run, daemon=True).start()
        return request

    def _left_of(self, seconds: float) -> float:
        """Return what is left of a wait. Requests share it, so that their waits don't add up."""
        return max(0.0, self._busy_since + seconds - time.monotonic())

    def _outcome(self, request: _Request) -> str | None:
        try:
            failure = request.answer.exception(self._left_of(self._wait))
        except TimeoutError:
            raise KeychainError("it has not answered. Unlock it, and try again") from None
        if failure:
            raise KeychainError(str(failure))
        return request.answer.result()


KEYCHAIN = Keychain()


def is_available(root: Path) -> bool:
    """Return whether the keychain answers, both here and for a pratique that a host launches."""
    try:
        return is_within_hosts_reach() and KEYCHAIN.read("", root) is None
    except KeychainError:
        return False


def is_within_hosts_reach() -> bool:
    """Return whether a pratique that a host launches would find this command's keychain.

    Some hosts pass on neither the address of the session's bus nor the choice of a backend.
    """
    if os.environ.get("PYTHON_KEYRING_BACKEND"):
        return False
    bus, address = _lasting_bus(), os.environ.get("DBUS_SESSION_BUS_ADDRESS", "")
    is_on_bus = bus is not None and address.partition(",")[0] in ("", f"unix:path={bus}")
    return sys.platform == "darwin" or is_on_bus


def variables_for_hosts() -> dict[str, str]:
    """Return what a host must set for pratique to find a bus that is not in its usual place."""
    bus = _lasting_bus()
    return {"XDG_RUNTIME_DIR": str(bus.parent)} if bus and bus.parent != _usual_folder() else {}


def _usual_folder() -> Path:
    return Path(f"/run/user/{os.getuid()}")


def _lasting_bus() -> Path | None:
    """Return the socket of the user's D-Bus, if it is one whose path is the same at each login."""
    bus = Path(os.environ.get("XDG_RUNTIME_DIR") or _usual_folder(), "bus")
    return bus if os.path.exists(bus) else None


def _is_outdated(read: _Request, stamp: int) -> bool:
    gave_nothing = read.answer.exception() is not None or read.value is None
    is_due = time.monotonic() > read.asked_at + RETRY_INTERVAL
    return read.stamp != stamp or (gave_nothing and is_due)


def _backend() -> "KeyringBackend":
    """Return the system's backend, or the one that `PYTHON_KEYRING_BACKEND` names.

    The library's own choice could be a plain file, or code that its settings file names.
    """
    # The library is slow to import, and many workspaces have no use for it.
    from keyring.core import load_env, load_keyring

    system = "macOS" if sys.platform == "darwin" else "SecretService"
    return load_env() or load_keyring(f"keyring.backends.{system}.Keyring")


def _cause(error: Exception) -> str:
    if type(error).__name__ in ("KeyringLocked", "PromptDismissedException"):
        return "it is locked"
    return f"none is available here ({type(error).__name__})"
