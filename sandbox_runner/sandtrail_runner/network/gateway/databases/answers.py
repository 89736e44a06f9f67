"""Follows what a server says, without I/O and without holding more than the head of a message."""

import abc
import struct
from typing import Final

from sandtrail_runner.network.gateway.databases.ledger import Ledger

HEAD_BYTES: Final = 1024
MALFORMED: Final = (ValueError, IndexError, struct.error)


class Answers(abc.ABC):
    def __init__(self, ledger: Ledger) -> None:
        self.is_lost = False  # then the bytes are only carried
        self._ledger = ledger
        self._held = b""
        self._to_skip = 0

    def feed(self, data: bytes) -> bytes:
        """What goes on to the client. No bytes mean that the server has ended."""
        has_ended, data, self._held = not data, self._held + data, b""
        if self.is_lost or has_ended:
            return data
        pieces, start, position = list[bytes](), 0, self._to_skip
        try:
            while position < len(data):
                size = self._size_at(data, position)
                if size is None or (head_end := position + min(size, HEAD_BYTES)) > len(data):
                    data, self._held = data[:position], data[position:]
                    break
                other = self._take(data[position:head_end], size)
                if other is not None and size <= HEAD_BYTES:
                    pieces += (data[start:position], other)
                    start = head_end
                position += size
        except MALFORMED:
            self.is_lost = True
        self._to_skip = position - len(data)
        return b"".join((*pieces, data[start:])) if pieces else data

    @abc.abstractmethod
    def _size_at(self, data: bytes, position: int) -> int | None:
        """Of the message that begins there, or None if that is not known yet."""

    @abc.abstractmethod
    def _take(self, head: bytes, size: int) -> bytes | None:
        """Returns what the client gets in its place, if anything."""
