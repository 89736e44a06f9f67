"""Calls that outlast their client. Any client may read their output, or give them input."""

import os
import signal
from collections import deque
from collections.abc import Callable
from typing import Final

import msgspec

from sandtrail.model.events import WORKSPACE
from sandtrail.model.records import CallRecord
from sandtrail.model.text import decode, storable
from sandtrail.options.checks import MAX_SECONDS
from sandtrail.protocol import control
from sandtrail.protocol.control import STDIN, Message, ProcessInfo
from sandtrail.protocol.frames import Frame
from sandtrail.record.event_text import bounded_argv
from sandtrail_runner.host.loop import Channel, Loop
from sandtrail_runner.sandbox.calls import EXIT_FAILURE
from sandtrail_runner.sandbox.output_tail import OutputTail
from sandtrail_runner.sandbox.stand_in import Serve, StandIn

MAX_RUNNING: Final = 100
MAX_ENDED: Final = 256
_ENDED_OUTPUT_BYTES: Final = 32 * 2**20
_MAX_CLIENTS: Final = 32  # readers of one process, and as many writers
_FIRST_READER_SECONDS: Final = 5
_LISTED_BYTES: Final = 16 * 1024
_END_OF_FILE: Final = b"\x04"
_NOT_STARTED: Final = control.error_frame("the process ended before it could start")


class _Process(StandIn):
    """One background call. It waits for its slowest reader, and with none it keeps a tail."""

    info: ProcessInfo

    def __init__(
        self,
        loop: Loop,
        starter: Channel,
        request: control.StartProcess,
        on_change: Callable[["_Process"], None],
    ) -> None:
        super().__init__()
        self._loop, self._starter, self._request = loop, starter, request
        self._on_change = on_change
        self.tail = OutputTail()
        self.ending: Frame | None = None
        self.has_started = False
        self._readers: set[Channel] = set()
        self._awaits_a_reader = True  # `start` and `output` are two requests
        self._writers: deque[tuple[Channel, control.DriveProcess]] = deque()
        self._takes_input = request.has_input or request.command.terminal is not None

    @property
    def is_activity(self) -> bool:
        return bool(self._readers or self._writers)

    @property
    def backlog(self) -> int:
        if self._awaits_a_reader and self.tail.is_full:
            return self.tail.size
        return sum(reader.backlog for reader in self._readers)

    def spawned(self, record: CallRecord, pid: int) -> None:
        command = self._request.command
        self.info = ProcessInfo(
            id=record.id,
            pid=pid,
            argv=bounded_argv(record.argv, _LISTED_BYTES),
            cwd=os.path.normpath(os.path.join(WORKSPACE, storable(decode(command.cwd[:4096])))),
            tag=self._request.tag,
            has_pty=command.terminal is not None,
            started_ns=record.started_ns,
        )
        self.has_started = True
        self._on_change(self)
        self._loop.after(_FIRST_READER_SECONDS, self._wait_no_more)
        if not self._takes_input:
            self.on_frame(Frame(Message.CLOSE, STDIN))
        if self._starter.closed:  # nobody would know of it
            self.on_frame(Frame(Message.SIGNAL, signal.SIGKILL))
        self._starter.send(control.reply_frame(self.info))

    def send(self, frame: Frame) -> None:
        if frame.type == Message.DATA:
            self.tail.add(frame.subject, frame.payload)
            if self.has_started:
                self.info.output_bytes = self.tail.end
            for reader in self._readers:
                reader.send(frame)
        elif frame.type == Message.ACK and self._writers:
            self._answer_the_writer(took_the_input=True)
            self._write()
        elif frame.type == Message.CLOSE:
            self._takes_input = False
            self._write()
        elif frame.type in (Message.REPLY, Message.ERROR):
            self._end(frame)

    def read(self, reader: Channel, request: control.ReadProcess) -> None:
        if len(self._readers) >= _MAX_CLIENTS:
            reader.send(control.error_frame(f"{_MAX_CLIENTS} clients read that process already"))
            return
        if (skipped := self.tail.start - request.offset) > 0:
            reader.send(Frame(Message.SKIPPED, 0, b"%d" % skipped))
        for stream, piece in self.tail.since(request.offset):
            reader.send(Frame(Message.DATA, stream, piece))
        if self.ending:
            reader.send(self.ending)
            return

        def leave() -> None:
            if timer:
                timer.cancel()
            if reader in self._readers:
                self._readers.remove(reader)
                reader.send(Frame(Message.CLOSE))
                self._go_on()

        self._readers.add(reader)
        reader.on_sent, reader.on_close = self._go_on, leave
        timer = None if request.seconds is None else self._loop.after(request.seconds, leave)
        self._wait_no_more()

    def drive(self, client: Channel, request: control.DriveProcess) -> None:
        if not self.ending and 0 < request.signal < signal.NSIG:
            self.on_frame(Frame(Message.SIGNAL, request.signal))
        if not self.ending and request.window is not None:
            self.on_frame(Frame(Message.RESIZE, request.window & 0xFFFF_FFFF))
        if not (request.input or request.closes_input):
            client.send(control.reply_frame(control.Driven()))
        elif len(self._writers) >= _MAX_CLIENTS or len(request.input) > control.MAX_INPUT_BYTES:
            client.send(control.error_frame("too much input waits for that process to read it"))
        else:
            if request.closes_input and self.info.has_pty:  # a terminal has a key for that
                request = control.DriveProcess(request.id, request.input + _END_OF_FILE)
            self._writers.append((client, request))
            if len(self._writers) == 1:
                self._write()

    def _write(self) -> None:
        while self._writers:
            request = self._writers[0][1]
            if request.input and self._takes_input:
                self.on_frame(Frame(Message.DATA, STDIN, request.input))
                return
            self._answer_the_writer(took_the_input=not request.input)

    def _answer_the_writer(self, *, took_the_input: bool) -> None:
        client, request = self._writers.popleft()
        if request.closes_input and self._takes_input:
            self._takes_input = False
            self.on_frame(Frame(Message.CLOSE, STDIN))
        client.send(control.reply_frame(control.Driven(took_the_input)))

    def _wait_no_more(self) -> None:
        self._awaits_a_reader = False
        self._go_on()

    def _go_on(self) -> None:
        if not (self.ending or self.backlog):
            self.on_sent()

    def _end(self, ending: Frame) -> None:
        self.ending, self._takes_input = ending, False
        # These would keep the call and its request alive.
        self.on_frame, self.on_sent, self.on_close = lambda frame: None, lambda: None, lambda: None
        del self._request
        self._write()
        if self.has_started:
            is_a_result = ending.type == Message.REPLY
            result = is_a_result and msgspec.msgpack.decode(ending.payload, type=control.CallResult)
            self.info.exit_code = result.exit_code if result else EXIT_FAILURE
        else:
            self._starter.send(ending if ending.type == Message.ERROR else _NOT_STARTED)
        for reader in self._readers:
            reader.send(ending)
        self._readers.clear()
        self._on_change(self)


class Background:
    """Serves the requests about a sandbox's background processes."""

    def __init__(self, loop: Loop, serve: Serve) -> None:
        self._loop, self._serve = loop, serve
        self._running: set[_Process] = set()
        self._ended: deque[_Process] = deque()
        self._by_id: dict[str, _Process] = {}  # in the order of their starts

    def serve(self, client: Channel, request: control.AboutProcesses) -> None:
        known = self._by_id.values()
        if isinstance(request, control.StartProcess):
            self._start(client, request)
        elif isinstance(request, control.ListProcesses):
            running = [process.info for process in known if not process.ending]
            client.send(control.reply_frame(control.Processes(running)))
        elif isinstance(request, control.FindProcess):
            found = [p.info for p in known if request.id_or_pid in (p.info.id, p.info.pid)]
            client.send(control.reply_frame(control.Processes(found[-1:])))
        elif not (process := self._by_id.get(request.id)):
            why = f"that process is forgotten; a sandbox remembers the last {MAX_ENDED} that ended"
            client.send(control.error_frame(why))
        elif isinstance(request, control.DriveProcess):
            process.drive(client, request)
        elif request.offset < 0 or not 0 <= (request.seconds or 0) <= MAX_SECONDS:
            client.send(control.error_frame("wait for 0 seconds or more, up to a year"))
        else:
            process.read(client, request)

    def _start(self, client: Channel, request: control.StartProcess) -> None:
        command = request.command
        if len(self._running) >= MAX_RUNNING:
            why = f"{MAX_RUNNING} background processes run here already; end one"
        elif len(request.tag or "") > control.MAX_TAG_CHARS:
            why = f"a tag holds up to {control.MAX_TAG_CHARS} characters"
        elif command.cell is not None or command.browser:
            why = "only a command can run in the background"
        else:
            command.is_open_ended = True
            self._running.add(process := _Process(self._loop, client, request, self._note))
            self._serve(process, command)
            return
        client.send(control.error_frame(why))

    def _note(self, process: _Process) -> None:
        if not process.ending:
            self._by_id[process.info.id] = process
            return
        self._running.discard(process)
        if process.has_started:
            self._ended.append(process)
        if len(self._ended) > MAX_ENDED:
            del self._by_id[self._ended.popleft().info.id]
        room = _ENDED_OUTPUT_BYTES
        for ended in reversed(self._ended):
            ended.tail.shrink(room)
            room -= ended.tail.size
