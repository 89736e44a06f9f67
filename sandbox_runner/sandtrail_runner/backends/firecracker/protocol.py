"""What the recorder and the guest agent say to each other. guest/guest.h has the same numbers."""

import enum
import struct
from collections.abc import Iterator
from typing import Final

from sandtrail.protocol.frames import CHUNK_BYTES, FrameError

PORT: Final = 5000
TOKEN_BYTES: Final = 16
# Bytes received so far, the offset of those that follow, the sender's clock, and how many follow.
MESSAGE: Final = struct.Struct("<4Q")
# Memory, uid, gid, barred mode bits, whether /usr is read-only, its address, gateway and netmask.
START: Final = struct.Struct("<Q4I4s4s4s")
COUNTS: Final = struct.Struct("<3Q")  # lost records, skipped probes, kills for memory
CLOCK: Final = struct.Struct("<2q")
_DRIFT: Final = 5e-4  # the most that the guest's clock is taken to lose


class Guest(enum.IntEnum):
    CLOCK = 1  # set the time of day
    RULES = 2  # for the probes, one for each syscall; without them nothing is recorded
    MOUNT = 3  # a tree's name, NUL, its destination, NUL
    START = 4
    INIT = 5  # both ways: bytes of the init's connection
    INIT_CLOSED = 6
    RECORDS = 7  # a stretch of the ring
    COUNTS = 8
    FREEZE = 9  # the answer follows the last record
    THAW = 10  # answered
    PACK = 11  # subject: whether it is the last time. Answered when the transfer disk is ready
    HELLO = 12  # from the agent: it has booted
    SEED = 13  # random bytes, so that the copies of a snapshot differ


class NumberedStream:
    """A byte stream each way that outlasts its connections, as in guest/link.c."""

    def __init__(self) -> None:
        self.peer_clock_ns = 0
        self._unacknowledged = bytearray()
        self._acknowledged = self._sent = self._received = self._reported = 0
        self._partial = bytearray()

    @property
    def backlog(self) -> int:
        return len(self._unacknowledged)

    def saved(self) -> tuple[bytes, int, int]:
        return bytes(self._unacknowledged), self._acknowledged, self._received

    def load(self, unacknowledged: bytes, acknowledged: int, received: int) -> None:
        self._unacknowledged[:] = unacknowledged
        self._acknowledged, self._received = acknowledged, received

    def write(self, data: bytes) -> None:
        self._unacknowledged += data

    def reconnected(self) -> None:
        self._sent, self._reported = self._acknowledged, -1
        self._partial.clear()

    def next_message(self) -> bytes:
        start = self._sent - self._acknowledged
        data = self._unacknowledged[start : start + CHUNK_BYTES]
        if not data and self._reported == self._received:
            return b""
        message = MESSAGE.pack(self._received, self._sent, 0, len(data)) + data
        self._sent, self._reported = self._sent + len(data), self._received
        return message

    def feed(self, wire: bytes) -> Iterator[bytes]:
        """Take bytes from the wire, and yield those of the stream that are new."""
        self._partial += wire
        while len(self._partial) >= MESSAGE.size:
            received, offset, clock_ns, length = MESSAGE.unpack_from(self._partial)
            newly = max(0, received - self._acknowledged)
            if length > CHUNK_BYTES or offset > self._received or newly > self.backlog:
                raise FrameError("its bytes are numbered wrongly")
            if len(self._partial) < (end := MESSAGE.size + length):
                return
            new = bytes(self._partial[MESSAGE.size + self._received - offset : end])
            del self._partial[:end], self._unacknowledged[:newly]
            self._acknowledged += newly
            self._sent = max(self._sent, self._acknowledged)
            self._received += len(new)
            self.peer_clock_ns = clock_ns
            yield new


class ClockOffset:
    """How far the host's clock is ahead. The message that travelled fastest tells best."""

    def __init__(self) -> None:
        self.offset_ns = 0
        self._sampled_ns: int | None = None

    def sample(self, guest_ns: int, host_ns: int) -> None:
        offset = host_ns - guest_ns
        if self._sampled_ns is not None:
            offset = min(offset, self.offset_ns + int((host_ns - self._sampled_ns) * _DRIFT))
        self.offset_ns, self._sampled_ns = offset, host_ns
