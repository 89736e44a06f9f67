"""Who is at the other end of a Unix socket, by the kernel's word."""

import array
import pwd
import socket
import struct
from typing import Final

from sandtrail.options.sandbox import Caller

_CREDENTIALS: Final = struct.Struct("iII")
_SO_PEERGROUPS: Final = 59
_MAX_GROUP_BYTES: Final = 1024  # as much as Python can ask for


def uid_of_peer(connection: socket.socket) -> int:
    return _ids(connection)[1]


def pid_of_peer(connection: socket.socket) -> int:
    return _ids(connection)[0]


def name_of(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def peer_of(connection: socket.socket) -> Caller:
    (_, uid, gid), groups = _ids(connection), array.array("I")
    groups.frombytes(connection.getsockopt(socket.SOL_SOCKET, _SO_PEERGROUPS, _MAX_GROUP_BYTES))
    try:
        folder = pwd.getpwuid(uid).pw_dir
    except KeyError:
        folder = "/nonexistent"
    return Caller(uid, gid, list(groups), name_of(uid), folder)


def _ids(connection: socket.socket) -> tuple[int, ...]:
    packed = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return _CREDENTIALS.unpack(packed)
