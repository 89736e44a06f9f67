"""Without root: carries connections to the init's proxy port on to the gateway."""

import os
import socket
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from sandtrail.home.layout import socket_address
from sandtrail.protocol.frames import CHUNK_BYTES, Frame
from sandtrail_probes.init_protocol import NUMBER, InitFrame
from sandtrail_runner.host.loop import Channel, Loop

_MAX_STREAMS = 1024
# Each chunk waits for its acknowledgement, so few streams get larger ones.
_BUDGET_BYTES = 1024 * 1024


@dataclass
class _Stream:
    connection: socket.socket
    unsent: bytes = b""
    awaits_ack: bool = False


class ProxyStreams:
    """Relays each of the init's proxy streams to a Unix socket, one chunk at a time."""

    def __init__(
        self, loop: Loop, init: Channel, gateway: Path, on_open: Callable[[int, int], None]
    ) -> None:
        self._loop = loop
        self._init = init
        self._gateway = gateway
        self._on_open = on_open  # with the flow's number and its source port
        self._streams: dict[int, _Stream] = {}
        self._opened = 0

    def from_init(self, frame: Frame) -> None:
        number, stream = frame.subject, self._streams.get(frame.subject)
        if frame.type == InitFrame.ACCEPTED and not stream and len(frame.payload) == NUMBER.size:
            self._open(number, *NUMBER.unpack(frame.payload))
        elif not stream:
            return
        elif frame.type == InitFrame.DATA and not stream.unsent:
            stream.unsent = frame.payload
            self._serve(number)
        elif frame.type == InitFrame.ACK:
            stream.awaits_ack = False
            self._serve(number)
        else:
            self._close(number)

    def close(self) -> None:
        for number in list(self._streams):
            self._close(number)

    def _open(self, number: int, source_port: int) -> None:
        self._opened += 1
        connection = socket.socket(socket.AF_UNIX)
        self._streams[number] = _Stream(connection)
        try:
            if len(self._streams) > _MAX_STREAMS:
                raise OSError
            connection.setblocking(False)
            connection.bind(f"\0sandtrail/{os.urandom(8).hex()}/{self._opened}")
            with socket_address(self._gateway) as address:
                connection.connect(address)
        except OSError:
            self._close(number)
            return
        self._on_open(-self._opened, source_port)
        self._serve(number)

    def _serve(self, number: int) -> None:
        stream = self._streams[number]
        connection = stream.connection
        if stream.unsent:
            try:
                stream.unsent = stream.unsent[connection.send(stream.unsent) :]
            except BlockingIOError:
                pass
            except OSError:
                stream.unsent = b""  # its last bytes may still wait to be read
            if not stream.unsent:
                self._init.send(Frame(InitFrame.ACK, number))
        if not stream.awaits_ack:
            try:
                most = max(CHUNK_BYTES, _BUDGET_BYTES // len(self._streams))
                if not (data := connection.recv(most)):
                    raise ConnectionResetError
                self._init.send(Frame(InitFrame.DATA, number, data))
                stream.awaits_ack = True
            except BlockingIOError:
                pass
            except OSError:
                self._close(number)
                return
        if stream.awaits_ack and not stream.unsent:
            self._loop.forget(connection.fileno())
        else:
            wanted = {"readable": not stream.awaits_ack, "writable": bool(stream.unsent)}
            self._loop.watch(connection.fileno(), lambda: self._serve(number), **wanted)

    def _close(self, number: int) -> None:
        with self._streams.pop(number).connection as connection:
            self._loop.forget(connection.fileno())
        self._init.send(Frame(InitFrame.CLOSE, number))
