"""Child sandboxes. Each has a recorder of its own, whose client is its parent's recorder."""

import argparse
import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Final

import msgspec

from sandtrail.home.spawning import start_recorder
from sandtrail.model.errors import AccessError, SandtrailError
from sandtrail.model.records import SandboxRecord
from sandtrail.model.text import decode, encode
from sandtrail.options.checks import checked_command, checked_seconds
from sandtrail.protocol import control
from sandtrail.protocol.client import connect_to_recorder
from sandtrail.protocol.control import STDERR, STDOUT, CallResult, Message
from sandtrail.protocol.frames import CHUNK_BYTES, Frame, FrameError, FrameReader
from sandtrail_probes.init_protocol import InitFrame
from sandtrail_runner.host.loop import Channel
from sandtrail_runner.sandbox.calls import EXIT_FAILURE
from sandtrail_runner.sandbox.child_requests import child_options, parse_words
from sandtrail_runner.sandbox.parts import Parts

MAX_IN_A_LIFE: Final = 256
_BACKLOG_BYTES: Final = 4 * CHUNK_BYTES
_STOP_SECONDS: Final = 120


class Asker:
    """The `sandtrail` command inside, whose connection carries the frames of a call."""

    def __init__(self, init: Channel, stream: int) -> None:
        self.call: Channel | None = None  # to the child's recorder
        self.on_leaving: Callable[[], None] = lambda: None
        self.has_left = False
        self._init, self._stream = init, stream
        self._reader, self._unsent, self._is_in_flight = FrameReader(), bytearray(), False

    def send(self, frame: Frame) -> None:
        self._unsent += frame.pack()
        self._flush()

    def end(self, status: int, message: str = "") -> None:
        if message:
            self.send(Frame(Message.DATA, STDERR, encode(f"sandtrail: {message.strip()}\n")))
        self.send(Frame(Message.REPLY, status))

    def from_init(self, frame: Frame) -> None:
        if frame.type == InitFrame.ACK:
            self._is_in_flight = False
            self._flush()
        elif frame.type != InitFrame.DATA or not self._pass_on(frame.payload):
            self.has_left = True
            self._init.send(Frame(InitFrame.CLOSE, self._stream))
            if self.call:
                self.call.close()  # which kills its command
            self.on_leaving()

    def _pass_on(self, data: bytes) -> bool:
        if not self.call or self.call.backlog > _BACKLOG_BYTES:
            return False
        try:
            for frame in self._reader.feed(data):
                if frame.type in (Message.DATA, Message.CLOSE):
                    self.call.send(frame)
        except FrameError:
            return False
        self._init.send(Frame(InitFrame.ACK, self._stream))
        return True

    def _flush(self) -> None:
        if self._unsent and not (self._is_in_flight or self.has_left):
            self._init.send(Frame(InitFrame.DATA, self._stream, bytes(self._unsent[:CHUNK_BYTES])))
            del self._unsent[:CHUNK_BYTES]
            self._is_in_flight = True
        if self.call:
            self.call.set_reading(len(self._unsent) < _BACKLOG_BYTES)


@dataclass(eq=False)
class _Child:
    owner: Channel  # it ends when this closes
    size: int  # itself, and the children that it may have
    id: str | None = None  # once it has started


class Children:
    """Starts, runs commands in, pauses and stops the children that a sandbox asks for."""

    def __init__(self, parts: Parts) -> None:
        self._launch, self._backend, _, self._writer, self._redactor = parts
        self._living: dict[str, _Child] = {}
        self._asked_for = 0
        self._is_paused = False

    @property
    def are_running(self) -> bool:
        return bool(self._living)

    def serve(self, asker: Asker, body: bytes, traceparent: str) -> None:
        try:
            asked = parse_words(decode(body).split("\0")[:-1])
            request = _exec_request(asked, traceparent) if "timeout" in asked else None
            if asked.verb in ("run", "create"):
                self._start(asker, asked, request)
            elif not (child := self._living.get(asked.name)) or not child.id:
                raise SandtrailError(f"this sandbox has no child {asked.name[:100]!r}")
            elif request:
                self._execute(asker, child, request, asker.end)
            else:
                self._stop(child, lambda: asker.end(0))
        except SandtrailError as error:
            asker.end(EXIT_FAILURE, str(error))

    def set_paused(self, paused: bool) -> None:
        self._is_paused = paused
        for child in self._living.values():
            self._order(child, control.Pause() if paused else control.Resume(True), lambda: None)

    def finish(self) -> None:
        """Return when their records are closed."""
        loop, living = self._launch.loop, self._living
        loop.turn_until(lambda: all(child.id for child in living.values()), _STOP_SECONDS)
        for child in list(living.values()):
            self._stop(child, lambda: None, "its parent ended")
        loop.turn_until(lambda: not living, _STOP_SECONDS)

    def _start(self, asker: Asker, asked: argparse.Namespace, request: control.Exec | None) -> None:
        launch, parent = self._launch, self._writer.sandbox
        if self._asked_for >= MAX_IN_A_LIFE:
            raise AccessError(
                f"refused: a sandbox may ask for {MAX_IN_A_LIFE} children in its life"
            )
        room = launch.options.children.count - sum(child.size for child in self._living.values())
        options = child_options(asked, launch.options, room)
        self._asked_for += 1
        stem = parent.name if len(parent.name) < 59 else parent.id
        options.parent, options.labels = parent.id, parent.labels
        options.name = name = f"{stem}.{self._asked_for}"
        owner = Channel(launch.loop, start_recorder(launch.home))
        child = self._living[name] = _Child(owner, 1 + options.children.count)

        def started(frame: Frame) -> None:
            owner.on_frame = lambda frame: None
            if frame.type == Message.REPLY:
                child.id = msgspec.msgpack.decode(frame.payload, type=SandboxRecord).id
                parent.children.append(child.id)
                self._writer.write_state(parent.state)
                self._greet(asker, name, request)
            else:  # the reason may name the host's paths
                launch.note(f"the child {name} did not start: {frame.payload.decode()}")

        def ended() -> None:
            del self._living[name]
            if not child.id:
                asker.end(EXIT_FAILURE, "the child did not start; this sandbox's record says why")

        owner.on_frame, owner.on_close = started, ended
        owner.send(control.request_frame(control.Start(options, is_for_one_call=True)))

    def _greet(self, asker: Asker, name: str, request: control.Exec | None) -> None:
        child = self._living[name]

        def stop_and_answer(status: int, message: str) -> None:
            self._stop(child, lambda: asker.end(status, message))

        if asker.has_left:
            self._stop(child, lambda: None)
        elif request:
            asker.on_leaving = lambda: self._stop(child, lambda: None)
            self._execute(asker, child, request, stop_and_answer)
        else:
            asker.send(Frame(Message.DATA, STDOUT, f"{name}\n".encode()))
            asker.end(0)
        if self._is_paused:
            self._order(child, control.Pause(), lambda: None)

    def _execute(
        self, asker: Asker, child: _Child, request: control.Exec, end: Callable[[int, str], None]
    ) -> None:
        outcome = (EXIT_FAILURE, "the child has ended")

        def hear(frame: Frame) -> None:
            nonlocal outcome
            if frame.type == Message.REPLY:
                record = msgspec.msgpack.decode(frame.payload, type=CallResult).call
                limit = record.ended_by and f"the child's command hit its {record.ended_by} limit"
                outcome = (record.exit_code or 0, limit or "")
            elif frame.type == Message.ERROR and b"is paused" in frame.payload:
                outcome = (EXIT_FAILURE, "the child is paused")
            if frame.type in (Message.REPLY, Message.ERROR):
                call.close()
            else:
                asker.send(frame)

        def ended() -> None:
            self._backend.refresh_files(idle=False)  # before the asker can use what it changed
            end(*outcome)

        secrets = self._redactor.known_values
        request.parents_secrets = [(encode(value), kind) for value, kind in secrets.items()]
        if not (opened := self._connect(child, request)):
            end(*outcome)
            return
        asker.call = call = opened
        call.on_frame, call.on_close = hear, ended
        asker.send(Frame(Message.ACK))  # it may send input now

    def _stop(self, child: _Child, then: Callable[[], None], reason: str = "stopped") -> None:
        def stopped() -> None:
            child.owner.close()
            then()

        self._order(child, control.Stop(reason), stopped)

    def _order(self, child: _Child, request: control.Request, then: Callable[[], None]) -> None:
        if channel := self._connect(child, request):
            channel.on_frame, channel.on_close = lambda frame: channel.close(), then
        else:
            then()

    def _connect(self, child: _Child, request: control.Request) -> Channel | None:
        with contextlib.suppress(SandtrailError):
            connection = connect_to_recorder(self._launch.home, child.id or "")
            channel = Channel(self._launch.loop, connection)
            channel.send(control.request_frame(request))
            return channel
        return None


def _exec_request(asked: argparse.Namespace, traceparent: str) -> control.Exec:
    argv, timeout = checked_command(asked.command), checked_seconds(asked.timeout, "--timeout")
    return control.Exec(argv=argv, timeout=timeout, traceparent=traceparent)
