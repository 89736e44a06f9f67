"""The socket and the FIFO that gVisor writes to."""

import contextlib
import fcntl
import os
import socket
import sys
import termios
from pathlib import Path
from typing import Final, Generic, TypeVar

from sandtrail_probes.seccheck.decoder import Decoder
from sandtrail_probes.seccheck.messages import HANDSHAKE
from sandtrail_probes.seccheck.packets import SLOTS, PacketReader
from sandtrail_probes.seccheck.pod_decoder import PodDecoder

SOCKET_NAME: Final = "trace.sock"
LOG_NAME: Final = "strace.fifo"
_BATCH_READS: Final = 8
_BATCH_BYTES: Final = 8 * 1024 * 1024
_LOG_BYTES: Final = 1024 * 1024
_MAX_LOG_READS: Final = 256
D = TypeVar("D", bound=Decoder | PodDecoder)


class SeccheckSource(Generic[D]):
    """Reads gVisor's packets in batches, and feeds the decoder the log before each."""

    def __init__(self, decoder: D, log_fd: int | None = None) -> None:
        self.decoder = decoder
        self.log_fd = log_fd
        self.connection: socket.socket | None = None
        self.ended = self.is_behind = False
        self._has_handshake = False
        self._reader = PacketReader()

    def take(self, connection: socket.socket) -> None:
        self.connection = connection
        connection.setblocking(False)

    def catch_up(self) -> None:
        """Decode all that has been sent so far, however fast more follows."""
        if self.connection:
            queued = fcntl.ioctl(self.connection, termios.FIONREAD, bytes(4))
            waiting = int.from_bytes(queued, sys.byteorder)
            while waiting > 0 and (size := self.read()):
                waiting -= size

    def read(self) -> int:
        """Decode one batch, and return its size in bytes."""
        packets = self._receive()
        if packets and not self._has_handshake and self.connection:
            self._has_handshake = True
            del packets[0]
            self.connection.send(HANDSHAKE)
        # Only now: the log must be at least as far on as the packets.
        with contextlib.suppress(BlockingIOError):
            for _ in range(_MAX_LOG_READS):
                if self.log_fd is None:
                    break
                self.decoder.log.feed(os.read(self.log_fd, 64 * 1024))
        self.decoder.decode(packets)
        return sum(map(len, packets))

    def _receive(self) -> list[bytes]:
        packets: list[bytes] = []
        if self.connection is None or self.ended:
            return packets
        for _ in range(_BATCH_READS):
            packets += (more := self._reader.read(self.connection.fileno()))
            if b"" in more:
                self.ended = True
                return packets[: packets.index(b"")]
            if len(more) < SLOTS or sum(map(len, more)) > _BATCH_BYTES:
                break
        self.is_behind = len(packets) == _BATCH_READS * SLOTS
        return packets


def open_log(path: Path) -> int:
    os.mkfifo(path, 0o600)
    # Open for writing too, so that it does not read as ended between runsc's processes.
    fd = os.open(path, os.O_RDWR | os.O_NONBLOCK)
    with contextlib.suppress(PermissionError):  # over the user's allowance: only slower
        fcntl.fcntl(fd, fcntl.F_SETPIPE_SZ, _LOG_BYTES)
    return fd
