"""Takes many packets from a socket with one syscall, and makes room for more to wait."""

import contextlib
import ctypes
import errno
import mmap
import os
import socket
import stat
import struct
from typing import Final

from sandtrail.protocol.peers import pid_of_peer
from sandtrail_probes.linux import pidfd_getfd, pidfd_open
from sandtrail_probes.seccheck.messages import MAX_PACKET_BYTES

SLOTS: Final = 128
_VECTOR: Final = struct.Struct("PN")
_HEADER: Final = struct.Struct("PIPNPNi4xI4x")  # mmsghdr
_FLAGS_WORD, _LENGTH_WORD, _WORDS = 12, 14, _HEADER.size // 4
_SO_SNDBUFFORCE: Final = 32
_libc = ctypes.CDLL(None, use_errno=True)


class PacketReader:
    def __init__(self) -> None:
        # Only the pages that a packet touches take memory.
        self._slots = mmap.mmap(-1, SLOTS * MAX_PACKET_BYTES, flags=mmap.MAP_PRIVATE)
        with contextlib.suppress(OSError):
            self._slots.madvise(mmap.MADV_NOHUGEPAGE)
        self._starts = range(0, len(self._slots), MAX_PACKET_BYTES)
        base = ctypes.addressof(ctypes.c_char.from_buffer(self._slots))
        vectors = b"".join(_VECTOR.pack(base + start, MAX_PACKET_BYTES) for start in self._starts)
        self._vectors = ctypes.create_string_buffer(vectors)
        places = range(first := ctypes.addressof(self._vectors), first + len(vectors), _VECTOR.size)
        headers = b"".join(_HEADER.pack(0, 0, place, 1, 0, 0, 0, 0) for place in places)
        self._headers = (ctypes.c_char * len(headers)).from_buffer_copy(headers)
        self._words = memoryview(self._headers).cast("B").cast("I")

    def read(self, fd: int) -> list[bytes]:
        """Return the waiting packets. An empty one is the end of the stream."""
        count = _libc.recvmmsg(fd, self._headers, SLOTS, socket.MSG_DONTWAIT, None)
        if count < 0:
            return [] if ctypes.get_errno() in (errno.EAGAIN, errno.EINTR) else [b""]
        slots, lengths = self._slots, self._words[_LENGTH_WORD : count * _WORDS : _WORDS].tolist()
        packets = [slots[at : at + size] for at, size in zip(self._starts, lengths, strict=False)]
        if max(lengths, default=0) > 4 * mmap.PAGESIZE:
            slots.madvise(mmap.MADV_DONTNEED)
            flags = self._words[_FLAGS_WORD : count * _WORDS : _WORDS].tolist()
            # What was cut must not pass for a shorter message.
            return [
                b"?" if f & socket.MSG_TRUNC else p for p, f in zip(packets, flags, strict=True)
            ]
        return packets


def widen_the_senders_buffer(connection: socket.socket, size: int) -> int:
    """Enlarge runsc's send buffer: at its 280 packets, each pause of ours stalls the sandbox.

    Use it while runsc waits for the handshake. Returns the size that it got, or 0.
    """
    with contextlib.suppress(OSError), contextlib.ExitStack() as closing:
        process = pidfd_open(pid := pid_of_peer(connection))
        closing.callback(os.close, process)
        for name in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):  # closed meanwhile
                closing.callback(os.close, fd := pidfd_getfd(process, int(name)))
                if not stat.S_ISSOCK(os.fstat(fd).st_mode):
                    continue  # `fromfd` would leak its copy, and so keep a pipe open
                theirs = socket.fromfd(fd, socket.AF_UNIX, socket.SOCK_SEQPACKET)
                closing.enter_context(theirs)
                if theirs.getpeername() == connection.getsockname():
                    option = socket.SO_SNDBUF if os.geteuid() else _SO_SNDBUFFORCE
                    theirs.setsockopt(socket.SOL_SOCKET, option, size // 2)  # the kernel doubles it
                    return theirs.getsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF)
    return 0
