"""A client's side of the conversation with a recorder."""

import os
import re
import socket
import threading
from collections import deque
from collections.abc import Callable
from typing import TypeVar

import msgspec

from sandtrail.home.layout import Home, connect_to, public_socket
from sandtrail.home.spawning import RECORDER_LOG, start_recorder
from sandtrail.model.errors import NotFoundError, SandtrailError
from sandtrail.model.records import SandboxRecord
from sandtrail.options.checks import NAME
from sandtrail.protocol import control
from sandtrail.protocol.control import Message
from sandtrail.protocol.frames import CHUNK_BYTES, Frame, FrameReader

T = TypeVar("T")
_SANDBOX_ID = re.compile(r"[0-9a-f]{20}")


class Link:
    """One request and what follows from it. One thread may receive while others send."""

    def __init__(self, connection: socket.socket, request: control.Request) -> None:
        self.connection = connection
        self._reader = FrameReader()
        self._received: deque[Frame] = deque()
        self._sending = threading.Lock()
        self.send(control.request_frame(request))

    @classmethod
    def to(cls, home: Home, name: str, request: control.Request) -> "Link":
        return cls(connect_to_recorder(home, name), request)

    def __enter__(self) -> "Link":
        return self

    def __exit__(self, *_: object) -> None:
        self.connection.close()

    def send(self, frame: Frame) -> None:
        try:
            with self._sending:
                self.connection.sendall(frame.pack())
        except OSError:
            pass  # the recorder has replied or died, and `receive` tells which

    def receive(self) -> Frame:
        while not self._received:
            try:
                data = self.connection.recv(4 * CHUNK_BYTES)
            except ConnectionError:
                data = b""
            self._received += frames_in(data, self._reader)
        return raise_if_error(self._received.popleft())

    def reply(self, reply_type: type[T]) -> T:
        while (frame := self.receive()).type != Message.REPLY:
            pass
        return msgspec.msgpack.decode(frame.payload, type=reply_type)


def frames_in(data: bytes, reader: FrameReader) -> list[Frame]:
    if not data:
        raise SandtrailError(
            "the recorder died, which ends its sandbox and leaves the record incomplete; "
            f"see {RECORDER_LOG} in Sandtrail's home"
        )
    return reader.feed(data)


def raise_if_error(frame: Frame) -> Frame:
    if frame.type == Message.ERROR:
        raise SandtrailError(frame.payload.decode())
    return frame


def connect_to_recorder(home: Home, name_or_id: str) -> socket.socket:
    try:
        if NAME.fullmatch(name_or_id) and home.system:
            return connect_to(public_socket(home.system, os.geteuid(), name_or_id))
        if NAME.fullmatch(name_or_id):
            folder = home.live / name_or_id
            if _SANDBOX_ID.fullmatch(name_or_id):  # another caller may have taken it as a name
                folder = next((mark.parent for mark in home.live.glob(f"*/{name_or_id}")), folder)
            return connect_to(folder / control.SOCKET_NAME)
    except PermissionError as error:
        raise SandtrailError(f"{name_or_id} was started with sudo; use sudo again") from error
    except (FileNotFoundError, ConnectionError):
        pass
    raise NotFoundError(f"no sandbox {name_or_id!r} is running; `sandtrail ls` lists them")


def ask(home: Home, name_or_id: str, request: control.Request) -> SandboxRecord:
    with Link.to(home, name_or_id, request) as link:
        return link.reply(SandboxRecord)


def start_sandbox(
    home: Home, request: control.Opening, meanwhile: Callable[[], object] = lambda: None
) -> tuple[SandboxRecord, Link]:
    """Start a recorder and its sandbox, which unless detached lives as long as the link."""
    if isinstance(request, control.Start) and (options := request.options).pulls_as_owner:
        from sandtrail.options.images.pulling import pin_as_owner  # start-up time counts

        assert options.image
        options.image = pin_as_owner(options.image, home, options.pull, options.writable_folders)
        options.pulls_as_owner = False
    ours = start_recorder(home, [request.fd] if isinstance(request, control.Adopt) else [])
    link = Link(ours, request)
    try:
        meanwhile()
        return link.reply(SandboxRecord), link
    except BaseException:
        ours.close()
        raise
