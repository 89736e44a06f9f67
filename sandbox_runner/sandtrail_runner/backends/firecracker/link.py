"""The recorder's end of the vsock connections that the guest agent makes."""

import contextlib
import functools
import hmac
import socket
import time
from collections.abc import Callable
from typing import Final

import msgspec

from sandtrail.protocol.frames import CHUNK_BYTES, Frame, FrameError, FrameReader
from sandtrail_runner.backends.firecracker.protocol import TOKEN_BYTES, ClockOffset, NumberedStream
from sandtrail_runner.host.loop import Loop

_MAX_CANDIDATES: Final = 8
_MAX_BACKLOG_BYTES: Final = 64 * 1024 * 1024


class SavedLink(msgspec.Struct):
    token: bytes
    stream: tuple[bytes, int, int]
    unfinished: bytes


class Link:
    """Carries frames to and from the guest, over whichever connection last showed its token."""

    def __init__(
        self,
        loop: Loop,
        listener: socket.socket,
        on_frame: Callable[[Frame], None],
        on_fault: Callable[[str], None],
    ) -> None:
        self.clock = ClockOffset()
        self.messages = 0
        self._loop = loop
        self._listener = listener
        self._on_frame, self._on_fault = on_frame, on_fault
        self._stream, self._frames = NumberedStream(), FrameReader()
        self._token = b""
        self._candidates: dict[socket.socket, bytes] = {}  # with as much of a token as has come
        self._connection: socket.socket | None = None
        self._unsent = b""
        listener.setblocking(False)
        loop.watch(listener.fileno(), self._accept)

    def send(self, frame: Frame) -> None:
        self._stream.write(frame.pack())
        if self._stream.backlog > _MAX_BACKLOG_BYTES:
            self._on_fault("the guest stopped listening")
        self._flush()

    def saved(self) -> SavedLink:
        return SavedLink(self._token, self._stream.saved(), self._frames.unfinished)

    def load(self, saved: SavedLink) -> None:
        self._token = saved.token
        self._stream.load(*saved.stream)
        self._frames.feed(saved.unfinished)

    def restart_the_clock(self) -> None:
        self.clock = ClockOffset()
        self.clock.sample(self._stream.peer_clock_ns, time.monotonic_ns())

    def drain(self) -> None:
        """Take what a guest that is gone had sent."""
        while self._read():
            pass

    def close(self) -> None:
        for end in (self._listener, self._connection, *self._candidates):
            self._drop(end)

    def _drop(self, end: socket.socket | None) -> None:
        if end:
            self._loop.forget(end.fileno())
            self._candidates.pop(end, None)
            end.close()
        if end is self._connection:
            self._connection = None

    def _accept(self) -> None:
        with contextlib.suppress(BlockingIOError, ConnectionError):
            candidate, _ = self._listener.accept()
            if len(self._candidates) == _MAX_CANDIDATES:
                self._drop(next(iter(self._candidates)))
            candidate.setblocking(False)
            self._candidates[candidate] = b""
            self._loop.watch(candidate.fileno(), functools.partial(self._identify, candidate))

    def _identify(self, candidate: socket.socket) -> None:
        """The old connection may still look open: a snapshot breaks it without a sign."""
        more = _receive(candidate, TOKEN_BYTES - len(self._candidates[candidate]))
        token = self._candidates[candidate] = self._candidates[candidate] + (more or b"")
        if more != b"" and len(token) < TOKEN_BYTES:
            return
        if more == b"" or not hmac.compare_digest(token, self._token or token):
            self._drop(candidate)
            return
        del self._candidates[candidate]
        self._drop(self._connection)
        self._token, self._connection, self._unsent = token, candidate, b""
        self._stream.reconnected()
        self._flush()

    def _serve(self) -> None:
        self._read()
        self._flush()

    def _read(self) -> bool:
        wire = _receive(self._connection, 4 * CHUNK_BYTES) if self._connection else None
        if wire == b"":
            self._drop(self._connection)
        now = time.monotonic_ns()
        try:
            for data in self._stream.feed(wire or b""):
                self.messages += 1
                self.clock.sample(self._stream.peer_clock_ns, now)
                for frame in self._frames.feed(data):
                    self._on_frame(frame)
        except FrameError as error:
            self.close()
            self._on_fault(f"the guest sent what makes no sense ({error})")
        return bool(wire)

    def _flush(self) -> None:
        if not (connection := self._connection):
            return
        try:
            while unsent := self._unsent or self._stream.next_message():
                self._unsent = unsent
                self._unsent = unsent[connection.send(unsent) :]
        except BlockingIOError:
            pass
        except OSError:
            self._unsent = b""  # reading shows that it broke, and the next connection repeats it
        self._loop.watch(connection.fileno(), self._serve, writable=bool(self._unsent))


def _receive(connection: socket.socket, size: int) -> bytes | None:
    try:
        return connection.recv(size)
    except BlockingIOError:
        return None
    except OSError:
        return b""
