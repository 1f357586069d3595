"""Builds the sandbox's system-call filter, which is a classic BPF program (see seccomp(2))."""

import errno
import socket
import struct

NUMBERS: dict[str, tuple[int, int | None]] = {
    "ptrace": (101, 117),
    "process_vm_readv": (310, 270),
    "process_vm_writev": (311, 271),
    "kcmp": (312, 272),
    "pidfd_getfd": (438, 438),
    "mount": (165, 40),
    "umount2": (166, 39),
    "pivot_root": (155, 41),
    "chroot": (161, 51),
    "unshare": (272, 97),
    "setns": (308, 268),
    "open_tree": (428, 428),
    "move_mount": (429, 429),
    "fsopen": (430, 430),
    "fsconfig": (431, 431),
    "fsmount": (432, 432),
    "fspick": (433, 433),
    "mount_setattr": (442, 442),
    "open_by_handle_at": (304, 265),
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "bpf": (321, 280),
    "perf_event_open": (298, 241),
    "userfaultfd": (323, 282),
    "io_uring_setup": (425, 425),
    "io_uring_enter": (426, 426),
    "io_uring_register": (427, 427),
    "init_module": (175, 105),
    "finit_module": (313, 273),
    "delete_module": (176, 106),
    "kexec_load": (246, 104),
    "kexec_file_load": (320, 294),
    "reboot": (169, 142),
    "swapon": (167, 224),
    "swapoff": (168, 225),
    "acct": (163, 89),
    "quotactl": (179, 60),
    "syslog": (103, 116),
    "iopl": (172, None),
    "ioperm": (173, None),
    "modify_ldt": (154, None),
    "clone": (56, 220),
    "clone3": (435, 435),
    "socket": (41, 198),
}
"""The number of each filtered call on x86-64 and on ARM64. All but the last three always fail."""

MACHINES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
"""For each processor, its column in `NUMBERS` and its AUDIT_ARCH value."""

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT = 0, 4, 16
_ALLOW, _FAIL, _KILL = 0x7FFF0000, 0x00050000, 0x80000000
_X32_CALL = 0x40000000
_NEW_NAMESPACES = 0x7E020000
_FAMILIES = (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, 16)  # The last is AF_NETLINK.


def system_call_filter(machine: str) -> bytes:
    column, architecture = MACHINES[machine]
    numbers = {name: number for name, row in NUMBERS.items() if (number := row[column])}
    allow, deny, absent = (
        _step(_RETURN, result) for result in (_ALLOW, _FAIL | errno.EPERM, _FAIL | errno.ENOSYS)
    )
    first_argument = _step(_LOAD, _FIRST_ARGUMENT)
    program = [
        # The calls of a 32-bit program have other numbers, and would get past the rest.
        _step(_LOAD, _ARCHITECTURE),
        _step(_IF_EQUAL, architecture, skip_if_true=1),
        _step(_RETURN, _KILL),
        _step(_LOAD, _NUMBER),
        *_when(_IF_AT_LEAST, _X32_CALL, absent),
        # A filter can't read the flags of clone3. If that seems absent, libc falls back to clone.
        *_when(_IF_EQUAL, numbers.pop("clone3"), absent),
        *_when(
            _IF_EQUAL,
            numbers.pop("clone"),
            first_argument,
            *_when(_IF_ANY_BIT, _NEW_NAMESPACES, deny),
            allow,
        ),
        *_when(
            _IF_EQUAL,
            numbers.pop("socket"),
            first_argument,
            *(step for family in _FAMILIES for step in _when(_IF_EQUAL, family, allow)),
            _step(_RETURN, _FAIL | errno.EAFNOSUPPORT),
        ),
        *(step for number in numbers.values() for step in _when(_IF_EQUAL, number, deny)),
        allow,
    ]
    return b"".join(program)


def _when(test: int, value: int, *steps: bytes) -> list[bytes]:
    """Return steps that run only if the test holds for the word that was last loaded."""
    return [_step(test, value, skip_if_false=len(steps)), *steps]


def _step(code: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("=HBBI", code, skip_if_true, skip_if_false, value)
