"""Makes paths read-only for a confined child that is already running.

Run it as `remount.py PID PATH...`. It is a program of its own, because a process with several
threads can't enter a namespace.
"""

import ctypes
import os
import sys

MS_RDONLY, MS_REMOUNT, MS_BIND, MS_REC = 1, 32, 4096, 16384
LOCKED_FLAGS = 2 | 4 | 8
"""The flags nosuid, nodev and noexec must be kept. `statvfs` numbers them as `mount` does."""


def main(pid: str, *paths: str) -> None:
    libc = ctypes.CDLL(None, use_errno=True)

    def require(result: int) -> None:
        if result:
            sys.exit(os.strerror(ctypes.get_errno()))

    for kind in ("user", "mnt"):
        theirs = f"/proc/{pid}/ns/{kind}"
        if not os.path.samefile(theirs, f"/proc/self/ns/{kind}"):
            require(libc.setns(os.open(theirs, os.O_RDONLY), 0))
        elif kind == "mnt":
            sys.exit("the process has no mount namespace of its own")
    for path in map(os.fsencode, paths):
        require(libc.mount(path, path, None, ctypes.c_ulong(MS_BIND | MS_REC), None))
        flags = MS_REMOUNT | MS_BIND | MS_RDONLY | (os.statvfs(path).f_flag & LOCKED_FLAGS)
        require(libc.mount(None, path, None, ctypes.c_ulong(flags), None))


if __name__ == "__main__":
    main(*sys.argv[1:])
