"""Carries clients' connections to ports inside the sandbox.

All connections to one port for one span go through one call, `sandtrail port N`. So the probes
record each as an ordinary connect, and hundreds are one line among the calls. The frames on its
stdin and stdout have a connection's number as their subject:

REQUEST, REPLY  connect; and the errno of that
DATA, ACK       one chunk is in flight each way
CLOSE           the sender has no more to say
ERROR           to it: forget the connection. From it: the server reads no more
"""

import contextlib
import errno
import itertools
import resource
import select
import socket
from collections.abc import Callable
from dataclasses import dataclass
from typing import Final

from sandtrail.model.events import COMMAND_IN_SANDBOX
from sandtrail.model.records import CallRecord
from sandtrail.protocol import control
from sandtrail.protocol.control import STDIN, STDOUT, Message
from sandtrail.protocol.frames import CHUNK_BYTES, Frame, FrameError, FrameReader
from sandtrail_probes.init_protocol import NUMBER
from sandtrail_runner.host.loop import Channel, Loop, Timer
from sandtrail_runner.sandbox.stand_in import Serve, StandIn

MAX_CONNECTIONS: Final = 512
_MAX_FORWARDERS: Final = 64
_MAX_IDLE_FORWARDERS: Final = 8
_IDLE_SECONDS: Final = 600
_MAX_QUEUED_BYTES: Final = 2 * MAX_CONNECTIONS * CHUNK_BYTES  # more than honest ACKs can cause


@dataclass
class _Connection:
    number: int
    socket: socket.socket
    unsent: bytes = b""
    awaits_ack: bool = False
    client_is_done: bool = False
    server_is_done: bool = False


class _Forwarder(StandIn):
    """One `sandtrail port` call and its connections. It runs as the workload, so it may lie."""

    def __init__(self, loop: Loop, on_end: Callable[[], object]) -> None:
        super().__init__()
        self._loop, self._on_end = loop, on_end
        self._reader = FrameReader()
        self._numbers = itertools.count(1)
        self._connecting: dict[int, Channel] = {}
        self._open: dict[int, _Connection] = {}
        self._queued = bytearray()
        self._may_write = False
        self._idle_timer: Timer | None = None

    @property
    def connections(self) -> int:
        return len(self._connecting) + len(self._open)

    @property
    def is_activity(self) -> bool:
        return bool(self.connections)

    def connect(self, client: Channel) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()
        self._connecting[number := next(self._numbers)] = client
        client.on_close = lambda: self._forget(number)
        self._tell(Message.REQUEST, number)

    def spawned(self, record: CallRecord, pid: int) -> None:
        self._may_write = True
        self._flush()

    def send(self, frame: Frame) -> None:
        if frame.type == Message.ACK:
            self._may_write = True
            self._flush()
        elif frame.type != Message.DATA:
            self._end(frame if frame.type == Message.ERROR else None)
        elif frame.subject == STDOUT:
            try:
                for inner in self._reader.feed(frame.payload):
                    self._take(inner)
            except FrameError:
                self.close()

    def close(self, timeout: float = 0) -> None:
        self._end(None)

    def _end(self, refusal: Frame | None) -> None:
        if self.closed:
            return
        super().close()
        for client in self._connecting.values():
            client.send(refusal or control.error_frame("the call that carries that port has ended"))
        for number in [*self._connecting, *self._open]:
            self._forget(number)
        self._on_end()

    def _tell(self, kind: int, number: int, payload: bytes = b"") -> None:
        if not self.closed:
            self._queued += Frame(kind, number, payload).pack()
            self._flush()

    def _flush(self) -> None:
        if self._may_write and self._queued and not self.closed:
            self._may_write, chunk = False, bytes(self._queued[: control.MAX_INPUT_BYTES])
            del self._queued[: len(chunk)]
            self.on_frame(Frame(Message.DATA, STDIN, chunk))

    def _take(self, frame: Frame) -> None:
        if len(self._queued) > _MAX_QUEUED_BYTES or len(frame.payload) > CHUNK_BYTES:
            raise FrameError("the forwarder has broken its protocol")
        if frame.type == Message.REPLY and len(frame.payload) == NUMBER.size:
            self._connected(frame.subject, *NUMBER.unpack(frame.payload))
        if not (connection := self._open.get(frame.subject)):
            return
        if frame.type == Message.DATA and not connection.unsent:
            connection.unsent = frame.payload
        elif frame.type == Message.ACK:
            connection.awaits_ack = False
        elif frame.type == Message.CLOSE:
            connection.server_is_done = True
            _shut(connection.socket, socket.SHUT_WR)
        elif frame.type == Message.ERROR:
            connection.awaits_ack, connection.client_is_done = False, True
            _shut(connection.socket, socket.SHUT_RD)
        self._relay(connection)

    def _connected(self, number: int, error: int) -> None:
        if client := self._connecting.get(number):
            client.send(Frame(Message.ACK, error if 0 <= error < 4096 else errno.EIO))
            if error:
                self._forget(number)
            else:
                self._open[number] = _Connection(number, self._connecting.pop(number).detach())

    def _relay(self, connection: _Connection) -> None:
        end, number = connection.socket, connection.number
        if connection.unsent:
            try:
                connection.unsent = connection.unsent[end.send(connection.unsent) :]
                if not connection.unsent:
                    self._tell(Message.ACK, number)
            except BlockingIOError:
                pass
            except OSError:  # its last bytes may still wait to be read
                connection.unsent, connection.server_is_done = b"", True
        if not (connection.awaits_ack or connection.client_is_done):
            self._read(connection)
        if connection.client_is_done and (connection.server_is_done or _has_hung_up(end)):
            self._forget(number)
        elif connection.awaits_ack and not connection.unsent:
            self._loop.forget(end.fileno())
        else:
            self._loop.watch(
                end.fileno(),
                lambda: self._relay(connection),
                readable=not (connection.awaits_ack or connection.client_is_done),
                writable=bool(connection.unsent),
            )

    def _read(self, connection: _Connection) -> None:
        try:
            data = connection.socket.recv(CHUNK_BYTES)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        connection.awaits_ack, connection.client_is_done = bool(data), not data
        self._tell(Message.DATA if data else Message.CLOSE, connection.number, data)

    def _forget(self, number: int) -> None:
        if connection := self._open.pop(number, None):
            self._loop.forget(connection.socket.fileno())
            connection.socket.close()
        elif not self._connecting.pop(number, None):
            return
        self._tell(Message.ERROR, number)
        if not (self.connections or self.closed):
            self._idle_timer = self._loop.after(_IDLE_SECONDS, self.close)


class Ports:
    """Gives each connection to the forwarder for its port and span."""

    def __init__(self, loop: Loop, serve: Serve) -> None:
        self._loop, self._serve = loop, serve
        self._forwarders: dict[tuple[int, str | None], _Forwarder] = {}  # the last used last
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    def connect(self, client: Channel, request: control.ConnectPort) -> None:
        key, forwarders = (request.port, request.traceparent), self._forwarders
        if is_new := key not in forwarders:
            self.end_the_idle(but=_MAX_IDLE_FORWARDERS)
        if not 0 < request.port < 2**16:
            why = f"a port is a number from 1 to 65535, not {request.port}"
        elif sum(each.connections for each in forwarders.values()) >= MAX_CONNECTIONS:
            why = f"{MAX_CONNECTIONS} connections to this sandbox are open already; close some"
        elif is_new and len(forwarders) >= _MAX_FORWARDERS:
            why = f"{_MAX_FORWARDERS} ports and spans have open connections already; close some"
        else:
            forwarder = forwarders.pop(key, None) or _Forwarder(
                self._loop, lambda: forwarders.pop(key)
            )
            forwarders[key] = forwarder
            forwarder.connect(client)
            if is_new:
                self._serve(forwarder, _call_for(request))
            return
        client.send(control.error_frame(why))

    def end_the_idle(self, but: int = 0) -> None:
        idle = [each for each in self._forwarders.values() if not each.connections]
        for forwarder in idle[: max(0, len(idle) - but)]:
            forwarder.close()


def _call_for(request: control.ConnectPort) -> control.Exec:
    words = [b"port", b"%d" % request.port]
    return control.Exec(
        argv=[COMMAND_IN_SANDBOX.encode(), *words], operation=words,
        traceparent=request.traceparent, kept_bytes=0, is_open_ended=True,
    )  # fmt: skip


def _shut(end: socket.socket, how: int) -> None:
    with contextlib.suppress(OSError):
        end.shutdown(how)


def _has_hung_up(end: socket.socket) -> bool:
    poller = select.poll()
    poller.register(end, 0)
    return bool(poller.poll(0))
