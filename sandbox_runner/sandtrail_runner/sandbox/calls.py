"""Commands in the sandbox: each joins one client's connection to its process and streams."""

import functools
import os
import shlex
import signal
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Final

import msgspec

from sandtrail.model.errors import SandtrailError
from sandtrail.model.events import MAX_ARGV_BYTES, WORKSPACE, Event
from sandtrail.model.records import CallRecord
from sandtrail.model.text import decode, encode, storable
from sandtrail.model.tracecontext import TraceContext, own_trace_of
from sandtrail.protocol import control
from sandtrail.protocol.control import STDERR, STDIN, STDOUT, CallResult, Message
from sandtrail.protocol.frames import CHUNK_BYTES, Frame
from sandtrail.record.journal import Position
from sandtrail_probes import init_protocol
from sandtrail_probes.init_protocol import NUMBER, InitFrame
from sandtrail_probes.state.processes import Call, Process
from sandtrail_runner.backends.backend import FrameSink
from sandtrail_runner.host.loop import Channel, Timer
from sandtrail_runner.sandbox.kept_output import KeptOutput
from sandtrail_runner.sandbox.parts import Parts
from sandtrail_runner.sandbox.stand_in import StandIn
from sandtrail_runner.sandbox.users import User
from sandtrail_runner.workspace.guard import Guard

EXIT_TIMEOUT, EXIT_FAILURE, EXIT_KILLED = 124, 125, 128 + signal.SIGKILL
MAX_RUNNING_CALLS: Final = 250
_EXIT_NOT_FOUND: Final = 127
_NOT_FOUND: Final = b"sandtrail: %s: command not found in the sandbox"
_STREAMS: Final = {STDOUT: "stdout", STDERR: "stderr"}
_LAST_BYTES: Final = 8192
_ENDING_SIGNALS: Final = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_KILL_SECONDS: Final = 30
_INTERRUPT_SECONDS: Final = 5
_KILL_AGAIN_SECONDS: Final = 0.01
_LEAVE_SECONDS: Final = 1
_INPUT_ANSWERS: Final[dict[int, int]] = {InitFrame.ACK: Message.ACK, InitFrame.CLOSE: Message.CLOSE}


@dataclass
class _Running:
    number: int
    client: Channel
    request: control.Exec
    sink: FrameSink
    lineage: Call
    record: CallRecord
    journal_start: Position
    kernel: Process | None = None  # if it is a cell
    then: Callable[[], None] | None = None
    give_back: Callable[[], None] | None = None  # the kernel
    patient_until: float = 0  # for an interrupted cell
    pid: int | None = None
    timer: Timer | None = None
    seconds_left: float | None = None
    code: list[bytes] = field(default_factory=list)  # what is still to be sent of a cell
    outputs: dict[int, KeptOutput] = field(default_factory=dict)
    kill_until: float = 0  # an exit that was lost must not keep it waiting for ever
    stderr_tail: bytes = b""
    notes: set[str] = field(default_factory=set)  # that the sandbox had before
    input_in_flight: bool = False
    unacknowledged: set[int] = field(default_factory=set)  # output streams that wait for the client

    @property
    def is_dying(self) -> bool:
        return bool(self.lineage.pids) and time.monotonic() < self.kill_until

    def send_on_stream(self, kind: int, fd: int, payload: bytes = b"") -> None:
        self.sink.send(Frame(kind, init_protocol.stream_of(self.number, fd), payload))


class Calls:
    """Starts calls, relays their streams, enforces their timeouts, and records how they end."""

    def __init__(self, parts: Parts, users: Mapping[str | None, User]) -> None:
        launch, self._backend, self._init, self._writer, self._redactor = parts
        self._launch, self._processes = launch, launch.processes
        self._users = users
        self._running: dict[int, _Running] = {}
        self.started = launch.restoring.calls if launch.restoring else 0
        self._memory_kills = 0
        # Calls back when other sources have reported all that a finished command did.
        self.settle: Callable[[Callable[[], None]], None] = lambda done: done()
        self.guard: Guard | None = None
        self.on_signal: Callable[[str], None] = lambda call: None

    @property
    def are_running(self) -> bool:
        return bool(self._running)

    @property
    def are_active(self) -> bool:
        """A background call counts only while a client attends to it."""
        clients = (call.client for call in self._running.values())
        return any(not isinstance(client, StandIn) or client.is_activity for client in clients)

    @property
    def are_ending(self) -> bool:
        return self.are_running and all(call.client.closed for call in self._running.values())

    def start(
        self,
        client: Channel,
        request: control.Exec,
        kernel: Process | None = None,
        then: Callable[[], None] | None = None,
        before_the_code: bytes = b"",
    ) -> Call | None:
        """A cell has its `kernel`. `then` is called when the call is over, or refused."""
        if len(self._running) >= MAX_RUNNING_CALLS:
            client.send(control.error_frame(f"{MAX_RUNNING_CALLS} commands run here already; wait"))
            self._launch.loop.after(0, then or (lambda: None))
            return None
        has_workload = self._processes.has_workload
        self._backend.refresh_files(idle=not (has_workload or self._running))
        self._processes.flush()
        self._redactor.learn({decode(name): decode(value) for name, value in request.env.items()})
        if self._launch.options.parent:
            self._redactor.known_values.update((decode(v), k) for v, k in request.parents_secrets)
        given = TraceContext.parse(request.traceparent or "")
        trace = given or TraceContext.new()
        if not given and self._launch.options.has_one_trace:
            trace = trace._replace(trace_id=own_trace_of(self._launch.sandbox_id))
        lineage = Call(os.urandom(8).hex(), trace, given is not None)
        if self.guard:
            self.guard.before_a_call(
                (lineage.id, *lineage.trace[:2]), kernel.id if kernel else None
            )
        record = CallRecord(
            id=lineage.id,
            sandbox_id=self._launch.sandbox_id,
            argv=self._listed_as(request, lineage),
            trace_id=lineage.trace.trace_id,
            span_id=lineage.trace.span_id,
            trace_given=lineage.trace_given,
            started_ns=time.time_ns(),
            after_seq=self._writer.sandbox.events,
            output_kept=self._launch.config.store_output and self._launch.options.recorded,
            redirected={
                stream: storable(self._redactor.name(decode(request.redirected[stream][:4096])))
                for stream in ("stdin", "stdout", "stderr")
                if stream in request.redirected
            },
        )
        self.started += 1
        sink: FrameSink = self._init
        if request.terminal is not None:
            sink = self._backend.sink_for_terminal(self._init, self.started, request.terminal)
        call = _Running(self.started, client, request, sink, lineage, record, self._writer.flush())
        call.kernel, call.then, call.notes = kernel, then, set(self._writer.sandbox.notes)
        self._running[call.number] = call
        self._writer.write_call(record)
        client.on_frame = lambda frame: self._from_client(call, frame)
        client.on_sent = lambda: self._acknowledge_output(call)
        client.on_close = lambda: self._abandon(call)
        if record.output_kept:
            limits = {STDOUT: 0 if request.browser else request.kept_bytes, STDERR: None}
            running = len(self._running)
            call.outputs = {fd: KeptOutput(running, n) for fd, n in limits.items() if n != 0}
        call.seconds_left = request.timeout
        self._start_clock(call)
        call.sink.send(Frame(InitFrame.SPAWN, call.number, self._spawn_payload(request, lineage)))
        if request.cell is not None:
            cell = before_the_code + request.cell
            call.code = [cell[n : n + CHUNK_BYTES] for n in range(0, len(cell), CHUNK_BYTES)]
            self._send_code(call)
        return lineage

    def _listed_as(self, request: control.Exec, lineage: Call) -> list[str]:
        if request.cell is not None:  # with room for the marks of redaction
            kind = "cell" if request.language == "python" else f"{request.language}-cell"
            words = [
                kind.encode(),
                request.cell,
                *(request.operation or ()),
            ]  # no event has its code
            return self._writer.stored_argv(words, 2 * control.MAX_CELL_BYTES)
        # With no events, only the call can say what really ran.
        if not (request.operation and self._launch.options.recorded):
            return self._writer.stored_argv(request.argv)
        operation = self._writer.stored_argv(request.operation, MAX_ARGV_BYTES // 8)
        lineage.operation = shlex.join(operation)
        return operation

    def _send_code(self, call: _Running) -> None:
        if call.code:
            call.send_on_stream(InitFrame.DATA, STDIN, call.code.pop(0))
        else:
            call.send_on_stream(InitFrame.CLOSE, STDIN)

    def set_paused(self, paused: bool) -> None:
        """A timeout does not run while the sandbox is paused."""
        for call in self._running.values():
            if not paused:
                self._start_clock(call)
            elif call.timer:
                call.seconds_left = call.timer.due - time.monotonic()
                call.timer.cancel()

    def interrupt(self, message: str, *, is_fatal: bool) -> None:
        """Tell each caller why its command stands still or is killed."""
        for call in self._running.values():
            call.client.send(Frame(Message.DATA, STDERR, f"sandtrail: {message}\r\n".encode()))
            call.record.ended_by = "rule" if is_fatal else call.record.ended_by

    def hit_the_disk_limit(self) -> None:
        for call in self._running.values():
            self._hit_limit(call, "disk")
        if not self._running:
            self._processes.events.append(Event("sandbox.limit", time.time_ns(), limit="disk"))

    def _start_clock(self, call: _Running) -> None:
        if call.seconds_left is not None:
            call.timer = self._launch.loop.after(call.seconds_left, lambda: self._time_out(call))

    def _spawn_payload(self, request: control.Exec, lineage: Call) -> bytes:
        layout, by_cgroup = self._launch.layout, self._backend.counts_processes_by_cgroup
        user = self._users[request.user]
        env = layout.env | ({b"HOME": user.home} if user.home else {}) | request.env
        return init_protocol.spawn_payload(
            window=request.terminal,
            uid=user.uid,
            gid=user.gid,
            max_processes=0 if by_cgroup else self._launch.options.pids or 0,
            cwd=self._cwd_of(request),
            argv=request.argv,
            env={b"TRACEPARENT": lineage.trace.traceparent().encode()} | env,
            has_results=request.cell is not None,
        )

    def from_init(self, frame: Frame) -> None:
        of_a_stream = frame.type in (InitFrame.DATA, InitFrame.ACK, InitFrame.CLOSE)
        number, fd = init_protocol.call_and_fd(frame.subject) if of_a_stream else (frame.subject, 0)
        if not (call := self._running.get(number)):
            return
        if frame.type == InitFrame.SPAWNED and len(frame.payload) == NUMBER.size:
            self._release(call, *NUMBER.unpack(frame.payload))
        elif frame.type == InitFrame.EXITED and len(frame.payload) == NUMBER.size:
            self._exited(call, *NUMBER.unpack(frame.payload))
        elif frame.type == InitFrame.DATA and fd != STDIN and fd not in call.unacknowledged:
            self._pass_on(call, fd, self._explained(call, fd, frame.payload[:CHUNK_BYTES]))
            call.unacknowledged.add(fd)
            if call.client.closed or not call.client.backlog:
                self._acknowledge_output(call)
        elif frame.type == InitFrame.ACK and fd == STDIN and call.kernel:
            self._send_code(call)
        elif frame.type in _INPUT_ANSWERS and fd == STDIN and call.input_in_flight:
            call.input_in_flight = False
            call.client.send(Frame(_INPUT_ANSWERS[frame.type], STDIN))

    def _pass_on(self, call: _Running, fd: int, output: bytes) -> None:
        call.client.send(Frame(Message.DATA, fd, output))
        if fd in call.outputs:
            call.outputs[fd].add(output)

    def _explained(self, call: _Running, fd: int, output: bytes) -> bytes:
        """Reword the init's "command not found": it may be an interpreter that is missing."""
        if fd == STDERR or call.request.terminal is not None:
            call.stderr_tail = (call.stderr_tail + output[-_LAST_BYTES:])[-_LAST_BYTES:]
        is_sandtrails = output.startswith(b"sandtrail: ")
        if is_sandtrails and output.rstrip() == _NOT_FOUND % call.request.argv[0]:
            return self._why_not_found(call) or output
        return output

    def _why_not_found(self, call: _Running) -> bytes | None:
        from sandtrail_runner.sandbox.not_found import explain_not_found  # start-up time counts

        said, call.stderr_tail, request = call.stderr_tail, b"", call.request
        search_path = decode((self._launch.layout.env | request.env)[b"PATH"])
        why = explain_not_found(self._launch, said, decode(self._cwd_of(request)), search_path)
        newline = "\n" if request.terminal is None else "\r\n"
        return encode(f"sandtrail: {why}{newline}") if why else None

    def _cwd_of(self, request: control.Exec) -> bytes:
        return os.path.join(encode(self._launch.layout.host_path or WORKSPACE), request.cwd)

    def _from_client(self, call: _Running, frame: Frame) -> None:
        if call.number not in self._running or (call.kernel and frame.type != Message.SIGNAL):
            return
        if frame.type == Message.DATA and frame.payload and not call.input_in_flight:
            call.input_in_flight = True
            call.send_on_stream(InitFrame.DATA, STDIN, frame.payload)
        elif frame.type == Message.CLOSE and frame.subject in (STDIN, STDOUT, STDERR):
            call.send_on_stream(InitFrame.CLOSE, frame.subject)
        elif frame.type == Message.SIGNAL and frame.subject == signal.SIGKILL:
            self._kill(call)
        elif frame.type in (Message.SIGNAL, Message.RESIZE):
            if frame.type == Message.SIGNAL and frame.subject in _ENDING_SIGNALS:
                self.on_signal(call.record.id)
            order = InitFrame.SIGNAL if frame.type == Message.SIGNAL else InitFrame.RESIZE
            call.sink.send(Frame(order, call.number, frame.subject.to_bytes(4, "little")))

    def _acknowledge_output(self, call: _Running) -> None:
        while call.unacknowledged:
            call.send_on_stream(InitFrame.ACK, call.unacknowledged.pop())

    def _release(self, call: _Running, pid: int) -> None:
        if pid <= 0:
            self._conclude(call, EXIT_FAILURE)
            call.client.send(control.error_frame(f"cannot start a process: {os.strerror(-pid)}"))
            return
        self._backend.catch_up()
        seen = self._processes.launch(pid, call.lineage, self._users[call.request.user].uid)
        if self._launch.options.recorded and not seen:
            raise SandtrailError("tracing has stopped working, so the sandbox was stopped")
        call.pid = pid
        if call.kernel:
            call.give_back = call.kernel.lend_to(call.lineage)
        call.sink.send(Frame(InitFrame.GO, call.number))
        if isinstance(call.client, StandIn):
            call.client.spawned(call.record, pid)

    def _time_out(self, call: _Running) -> None:
        self._backend.catch_up()
        if call.record.ended_by:
            return
        # A command that has exited while its client is slow to read has not timed out.
        if call.pid is None or call.pid in call.lineage.pids or not self._launch.options.recorded:
            self._hit_limit(call, "time")
            self._kill(call)

    def _abandon(self, call: _Running) -> None:
        def kill() -> None:
            if call.number in self._running:
                self._kill(call)

        if call.number in self._running:
            self._acknowledge_output(call)
            if call.request.is_open_ended:  # it ends by itself when its input does
                call.send_on_stream(InitFrame.CLOSE, STDIN)
                self._launch.loop.after(_LEAVE_SECONDS, kill)
            else:
                kill()

    def _kill(self, call: _Running) -> None:
        """End this call's processes and no others, again and again while they fork."""
        now, is_running = time.monotonic(), call.number in self._running
        self.on_signal(call.record.id)
        if call.kernel and is_running and not call.kill_until:
            call.patient_until = now + _INTERRUPT_SECONDS
            call.sink.send(Frame(InitFrame.SIGNAL, call.number, NUMBER.pack(signal.SIGINT)))
        call.kill_until = call.kill_until or now + _KILL_SECONDS
        self._backend.catch_up()
        doomed = set(call.lineage.pids)
        if now < call.patient_until:  # its kernel may yet answer, and keep its state
            doomed.discard(call.pid or 0)
        elif is_running:
            call.sink.send(Frame(InitFrame.SIGNAL, call.number, NUMBER.pack(signal.SIGKILL)))
            kernel = call.kernel
            if kernel and call.pid in doomed and self._processes.by_pid.get(kernel.pid) is kernel:
                call.lineage.pids.add(kernel.pid)
                doomed.add(kernel.pid)
        for pid in doomed:
            self._init.send(Frame(InitFrame.KILL, pid))
        if call.is_dying and not self._init.closed:
            self._launch.loop.after(_KILL_AGAIN_SECONDS, lambda: self._kill(call))

    def _exited(self, call: _Running, wait_status: int) -> None:
        if call.number not in self._running:
            return
        self._backend.catch_up()
        if call.is_dying:
            self._launch.loop.after(_KILL_AGAIN_SECONDS, lambda: self._exited(call, wait_status))
            return
        if call.timer:
            call.timer.cancel()
        if call.give_back:
            call.give_back()
        self.settle(lambda: self._report(call, wait_status))

    def _report(self, call: _Running, wait_status: int) -> None:
        if call.number not in self._running:
            return
        exit_code = 128 + (wait_status & 0x7F) if wait_status & 0x7F else wait_status >> 8 & 0xFF
        if not exit_code and self._memory_ran_out():  # it killed something else
            self._processes.events.append(Event("sandbox.limit", time.time_ns(), limit="memory"))
        elif exit_code and not call.record.ended_by:
            if self._memory_ran_out():
                self._hit_limit(call, "memory")
            elif call.lineage.hit_process_limit:
                call.record.ended_by = "pids"
        if exit_code == _EXIT_NOT_FOUND and (why := self._why_not_found(call)):
            self._pass_on(call, STDERR, why)
        if self.guard:
            self.guard.checkpoint()
        # A command whose act was refused may exit by itself before the kill reaches it.
        imposed = {"time": EXIT_TIMEOUT, "rule": EXIT_KILLED, "disk": EXIT_KILLED}
        self._conclude(call, imposed.get(call.record.ended_by or "", exit_code))
        self._reply(call)

    def sandbox_ended(self, failure: str | None) -> tuple[bool, list[Callable[[], None]]]:
        """Conclude the calls that still ran. Returns whether memory ran out, and their replies,
        which are due once the record is finished. A `failure` is Sandtrail's own."""
        out_of_memory, calls = self._memory_ran_out(), list(self._running.values())
        if out_of_memory and not calls:
            self._processes.events.append(Event("sandbox.limit", time.time_ns(), limit="memory"))
        for call in calls:
            if out_of_memory:
                self._hit_limit(call, "memory")
            exit_code = EXIT_TIMEOUT if call.record.ended_by == "time" else EXIT_KILLED
            was_to_last = call.request.is_open_ended and not call.record.ended_by
            self._conclude(call, EXIT_FAILURE if failure else None if was_to_last else exit_code)
        if failure:
            refusal = control.error_frame(failure)
            return out_of_memory, [functools.partial(call.client.send, refusal) for call in calls]
        return out_of_memory, [functools.partial(self._reply, call) for call in calls]

    def _memory_ran_out(self) -> bool:
        before, self._memory_kills = self._memory_kills, self._backend.memory_kills()
        return self._memory_kills > before

    def _hit_limit(self, call: _Running, limit: str) -> None:
        record = call.record
        record.ended_by = limit
        event = Event("sandbox.limit", time.time_ns(), limit=limit, attribution="launched")
        event.call, event.trace_id, event.span_id = record.id, record.trace_id, record.span_id
        self._processes.events.append(event)

    def _conclude(self, call: _Running, exit_code: int | None) -> None:
        del self._running[call.number]
        if call.timer:
            call.timer.cancel()
        call.record.ended_ns, call.record.exit_code = time.time_ns(), exit_code
        self._processes.flush()
        call.record.last_seq = self._writer.sandbox.events
        # Only the journal gets the output: the client has had it already.
        texts = {_STREAMS[fd]: output.text(self._redactor) for fd, output in call.outputs.items()}
        self._writer.write_call(msgspec.structs.replace(call.record, **texts))
        if call.then and not self._init.closed:
            self._launch.loop.after(0, call.then)

    def _reply(self, call: _Running) -> None:
        start = call.journal_start
        result = CallResult(call.record, self._writer.sandbox, start.offset, start.link)
        result.notes = [note for note in result.sandbox.notes if note not in call.notes]
        call.client.send(control.reply_frame(result))
