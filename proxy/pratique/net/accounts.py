"""Finds out which account of this machine made a TCP connection, by Linux's sock_diag(7)."""

import socket
import struct
import sys
from functools import cache
from typing import Any

_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_NLM_F_REQUEST = 1
_ANY = 0xFFFFFFFF
_HEADER = struct.Struct("=IHHII")
_ENDS = struct.Struct("!HH16s16s")
_ANSWER = struct.Struct("=6xH56xII")
"""Picks three fields out of `inet_diag_msg`: the remote port, the user id and the inode."""


def account_behind(client: tuple[Any, ...], server: tuple[Any, ...]) -> int | None:
    """Return the user id of the socket that connects `client` to `server`.

    Return None if no process on this machine has that socket open.
    """
    try:
        answer = _ask(client, server)
    except OSError:
        return None
    if _HEADER.unpack_from(answer)[1] != _SOCK_DIAG_BY_FAMILY:
        return None
    remote_port, uid, inode = _ANSWER.unpack_from(answer, _HEADER.size)
    # Linux names root as the owner of a closed socket, which has no inode. If no connection
    # matches, it describes a listener instead, which has no remote port.
    return int(uid) if inode and remote_port else None


@cache
def can_tell_accounts() -> bool:
    """Try it on a connection of our own, since a kernel or a container may lack sock_diag."""
    if sys.platform != "linux":
        return False
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_connection(server.getsockname()) as client,
    ):
        return account_behind(client.getsockname(), server.getsockname()) is not None


def _ask(client: tuple[Any, ...], server: tuple[Any, ...]) -> bytes:
    family = socket.AF_INET6 if ":" in client[0] else socket.AF_INET
    ends = _ENDS.pack(
        client[1],
        server[1],
        socket.inet_pton(family, client[0]),
        socket.inet_pton(family, server[0]),
    )
    # An `inet_diag_req_v2` for one socket in any state, on any interface and with any cookie.
    request = struct.pack("=BB2xI36sIII", family, socket.IPPROTO_TCP, _ANY, ends, 0, _ANY, _ANY)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(
            _HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, 0, 0)
            + request
        )
        # The kernel has answered by the time that `send` returns.
        return kernel.recv(4096, socket.MSG_DONTWAIT)
