"""A request and its answers, free of I/O, so that `Sandbox` and `AsyncSandbox` share the logic."""

import abc
import os
from collections import deque
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import msgspec

from sandtrail.model.errors import SandtrailError
from sandtrail.protocol import control
from sandtrail.protocol.client import frames_in, raise_if_error
from sandtrail.protocol.control import Message
from sandtrail.protocol.frames import CHUNK_BYTES, Frame, FrameReader
from sandtrail.sdk.ambient import traceparent_for
from sandtrail.sdk.handle import Handle

T = TypeVar("T")
Reply = TypeVar("Reply")


class Conversation(abc.ABC, Generic[T]):
    """A session sends `outgoing`, and gives what it reads to `receive`, until it `is_over`."""

    def __init__(self, request: control.Request) -> None:
        self.outgoing = control.request_frame(request).pack()
        self.is_over = False
        self.pieces: deque[Any] = deque()  # for a caller who iterates
        self._reader = FrameReader()

    @property
    def read_bytes(self) -> int:
        return 4 * CHUNK_BYTES

    def receive(self, data: bytes) -> None:
        """Take what was read, or nothing at the end of the connection."""
        for frame in frames_in(data, self._reader):
            if not self.is_over:
                self._take(raise_if_error(frame))

    def next_piece(self) -> Any:
        return self.pieces.popleft()

    @abc.abstractmethod
    def _take(self, frame: Frame) -> None: ...

    @abc.abstractmethod
    def value(self, handle: Handle) -> T:
        """Once it is over. It raises if the request has failed."""


class Question(Conversation[T]):
    """A request with one reply, of which `then` makes the value."""

    def __init__(
        self, request: control.Request, reply: type[Reply], then: Callable[[Reply], T]
    ) -> None:
        super().__init__(request)
        self._decoder: msgspec.msgpack.Decoder[Any] = msgspec.msgpack.Decoder(reply)
        self._then: Callable[[Any], T] = then

    def _take(self, frame: Frame) -> None:
        self._reply, self.is_over = frame.payload, frame.type == Message.REPLY

    def value(self, handle: Handle) -> T:
        return self._then(self._decoder.decode(self._reply))


class PortOpening(Conversation[None]):
    def __init__(self, port: int, traceparent: str | None) -> None:
        if not (isinstance(port, int) and 0 < port < 2**16):
            raise SandtrailError(f"a port is a number from 1 to 65535, not {port!r}")
        super().__init__(control.ConnectPort(port, traceparent_for(traceparent)))
        self._port = port

    @property
    def read_bytes(self) -> int:
        """No more than the answer: the server's first bytes may follow it at once."""
        return max(len(Frame(Message.ACK).pack()) - len(self._reader.unfinished), 0) or CHUNK_BYTES

    def _take(self, frame: Frame) -> None:
        self._error, self.is_over = frame.subject, True

    def value(self, handle: Handle) -> None:
        if self._error:
            raise OSError(self._error, f"{os.strerror(self._error)}: port {self._port}")


def to_set_the_lifetime(seconds: float | None) -> Question[None]:
    return Question(control.Lifetime(True, seconds), control.Deadline, lambda _: None)


def for_the_deadline() -> Question[int | None]:
    return Question(control.Lifetime(), control.Deadline, lambda deadline: deadline.time_ns)
