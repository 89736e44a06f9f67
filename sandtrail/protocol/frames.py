"""The framing between a client and a recorder, and between a recorder and its init."""

import struct
from typing import Final, NamedTuple

_HEADER: Final = struct.Struct("<III")  # type, subject, length of the payload
MAX_PAYLOAD_BYTES: Final = 4 * 1024 * 1024
CHUNK_BYTES: Final = 64 * 1024


class FrameError(Exception):
    """The peer broke the protocol."""


class Frame(NamedTuple):
    type: int
    subject: int = 0
    payload: bytes = b""

    def pack(self) -> bytes:
        return _HEADER.pack(self.type, self.subject, len(self.payload)) + self.payload


class FrameReader:
    def __init__(self) -> None:
        self._buffer = bytearray()

    @property
    def unfinished(self) -> bytes:
        return bytes(self._buffer)

    def feed(self, data: bytes) -> list[Frame]:
        self._buffer += data
        frames, start = [], 0
        while len(self._buffer) - start >= _HEADER.size:
            frame_type, subject, length = _HEADER.unpack_from(self._buffer, start)
            if length > MAX_PAYLOAD_BYTES:
                raise FrameError(f"a frame of {length} bytes is over the limit")
            end = start + _HEADER.size + length
            if end > len(self._buffer):
                break
            frames.append(Frame(frame_type, subject, bytes(self._buffer[end - length : end])))
            start = end
        del self._buffer[:start]
        return frames
