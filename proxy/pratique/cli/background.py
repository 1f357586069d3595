"""The background proxy's process. `relay/link.py` starts it, with its socket and its lock."""

import gc
import os
import socket
import sys
from pathlib import Path


def main(root: str, listening: int, lock: int) -> None:
    # Hosts kill all the descendants of what they launched, so this leaves the relay's family.
    if os.fork():
        os._exit(0)
    os.ftruncate(lock, 0)
    os.write(lock, str(os.getpid()).encode())
    for descriptor in (listening, lock):
        os.set_inheritable(descriptor, False)
    # The first host's folder may be deleted or unmounted, so nothing may depend on it.
    if os.environ.get("PRATIQUE_KEYS"):
        os.environ["PRATIQUE_KEYS"] = os.path.abspath(os.environ["PRATIQUE_KEYS"])
    if os.sep in os.environ.get("PRATIQUE_OPA", ""):
        os.environ["PRATIQUE_OPA"] = os.path.abspath(os.environ["PRATIQUE_OPA"])
    os.chdir("/")

    # These imports are slow, and the relay waits for the fork.
    gc.set_threshold(100_000, 20, 20)
    from pratique.cli.serving import run_until_signalled
    from pratique.server.background import BackgroundProxy
    from pratique.workspace.folder import Workspace

    proxy = BackgroundProxy(Workspace(Path(root)), socket.socket(fileno=listening))
    run_until_signalled(proxy.run(), proxy.log)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
