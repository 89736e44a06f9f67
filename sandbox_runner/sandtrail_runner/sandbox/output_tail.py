"""The end of a process's output, for readers that come later."""

from collections import deque
from collections.abc import Iterator
from typing import Final

from sandtrail.protocol.frames import CHUNK_BYTES

TAIL_BYTES: Final = 2**20
_PIECE_COST: Final = 128  # so that many tiny pieces are bounded too
_IN_FLIGHT: Final = 2 * (CHUNK_BYTES + _PIECE_COST)  # a chunk of each stream


class OutputTail:
    """Both streams in their order. An offset counts the bytes of both."""

    def __init__(self) -> None:
        self._pieces: deque[tuple[int, bytearray]] = deque()
        self.start = self.end = 0

    @property
    def size(self) -> int:
        return self.end - self.start + _PIECE_COST * len(self._pieces)

    @property
    def is_full(self) -> bool:
        """What is on its way still fits."""
        return self.size >= TAIL_BYTES

    def add(self, stream: int, chunk: bytes) -> None:
        last, piece = self._pieces[-1] if self._pieces else (None, bytearray())
        if last == stream and len(piece) + len(chunk) <= CHUNK_BYTES:
            piece += chunk
        else:
            self._pieces.append((stream, bytearray(chunk)))
        self.end += len(chunk)
        self.shrink(TAIL_BYTES + _IN_FLIGHT)

    def shrink(self, size: int) -> None:
        while self.size > size:
            self.start += len(self._pieces.popleft()[1])

    def since(self, offset: int) -> Iterator[tuple[int, bytes]]:
        position = self.start
        for stream, piece in self._pieces:
            if rest := piece[max(0, offset - position) :]:
                yield stream, bytes(rest)
            position += len(piece)
