"""A container's calls: its first command, each `exec`, and its health checks as one."""

import contextlib
import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from sandtrail.model.events import Event
from sandtrail.model.records import CallRecord
from sandtrail.model.text import encode
from sandtrail.model.tracecontext import TraceContext
from sandtrail.record.redaction import Redactor
from sandtrail.summary import noise
from sandtrail_probes.seccheck.container_decoder import Started
from sandtrail_probes.state.processes import Call
from sandtrail_runner.backends.backend import Launch
from sandtrail_runner.containers.backend import EnginesGvisor
from sandtrail_runner.containers.bundle import Command
from sandtrail_runner.containers.health_checks import HealthChecks
from sandtrail_runner.recording.writer import RecordWriter
from sandtrail_runner.workspace.guard import Guard

NOT_STARTED: Final = 126  # as the engines have it
_KILLED: Final = 128 + signal.SIGKILL
_PID_FILE_SECONDS: Final = 5
_USUAL_PATH: Final = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@dataclass(eq=False)
class Expected:
    """A command that runsc is about to start."""

    started: Started
    record: CallRecord
    pid_file: Path | None  # None for the container's first command


class Commands:
    """Ties each process that runsc starts to its call, and ends the call when that exits."""

    def __init__(
        self,
        launch: Launch,
        backend: EnginesGvisor,
        writer: RecordWriter,
        redactor: Redactor,
        guard: Guard | None,
        health_checks: HealthChecks,
    ) -> None:
        self._launch, self._backend, self._writer = launch, backend, writer
        self._redactor, self._guard, self._health_checks = redactor, guard, health_checks
        self._expected: list[Expected] = []
        self._running: dict[int, CallRecord] = {}  # by pid
        self._checks: dict[tuple[str, ...], tuple[Call, CallRecord]] = {}  # by their words
        self._check_ids: set[str] = set()
        self._containers_trace: str | None = None  # each command inherits it
        self._exited: list[CallRecord] = []
        backend.decoder.command_of = self._command_of

    def expect(self, command: Command, pid_file: Path | None) -> Expected:
        self._backend.refresh_files(idle=not self._launch.processes.has_workload)
        self._launch.processes.flush()
        variables = command.variables
        self._redactor.learn(variables)
        words, now = tuple(command.args), time.monotonic()
        has_a_trace = variables.get("TRACEPARENT") != self._containers_trace
        if pid_file and self._health_checks.is_one(command.args, now, has_a_trace=has_a_trace):
            call, record = self._checks.get(words) or self._begin_a_call(command, None)
            self._checks[words] = call, record
            self._check_ids.add(call.id)
        else:
            call, record = self._begin_a_call(command, variables)
        if not pid_file:
            self._containers_trace = variables.get("TRACEPARENT")
        started = Started(
            call, command.args, command.cwd, variables.get("PATH", _USUAL_PATH), command.user.uid,
            variables.get("TRACEPARENT"), time.time_ns(),
        )  # fmt: skip
        self._expected.append(expected := Expected(started, record, pid_file))
        return expected

    def _begin_a_call(
        self, command: Command, variables: dict[str, str] | None
    ) -> tuple[Call, CallRecord]:
        given = TraceContext.parse((variables or {}).get("TRACEPARENT", ""))
        call = Call(os.urandom(8).hex(), given or TraceContext.new(), given is not None)
        if self._guard:
            self._guard.before_a_call((call.id, *call.trace[:2]), kernel=None)
        words = command.args if variables is not None else ["(health checks)", *command.args]
        record = CallRecord(
            id=call.id, sandbox_id=self._launch.sandbox_id, trace_id=call.trace.trace_id,
            span_id=call.trace.span_id, trace_given=call.trace_given, started_ns=time.time_ns(),
            argv=self._writer.stored_argv([*map(encode, words)]), output_kept=False,
            after_seq=self._writer.sandbox.events,
        )  # fmt: skip
        self._writer.write_call(record)
        return call, record

    def runsc_returned(self, expected: Expected) -> None:
        """A command that has been silent so far gets its exec now. One that failed has no pid."""
        self._backend.catch_up()
        if expected in self._expected and (pid := self._pid_of(expected)) and expected.pid_file:
            self._backend.decoder.begin(pid)
        elif expected in self._expected:
            self._expected.remove(expected)
            self._ended(expected.record, NOT_STARTED)
        if expected.pid_file:
            expected.pid_file.unlink(missing_ok=True)

    def _pid_of(self, expected: Expected) -> int | None:
        with contextlib.suppress(OSError, ValueError):
            file = expected.pid_file
            return int(file.read_text()) if file else self._backend.decoder.first_pid
        return None

    def _command_of(self, pid: int) -> Started | None:
        """runsc writes a pid file only after the process has begun, so this may have to wait."""
        deadline = time.monotonic() + _PID_FILE_SECONDS
        while True:
            pids = [*map(self._pid_of, self._expected)]
            if pid in pids:
                found = self._expected.pop(pids.index(pid))
                self._running[pid] = found.record
                return found.started
            if all(pids) or time.monotonic() > deadline:
                return None
            time.sleep(0.001)

    def see(self, events: list[Event]) -> None:
        """Before they are written."""
        for event in events:
            if event.kind == "process.exit" and (record := self._running.pop(event.pid or 0, None)):
                killed = event.signal and 128 + _number_of(event.signal)
                self._ended(record, killed or event.exit_code or 0)
            if event.call in self._check_ids and _is_usual_in_a_check(event):
                event.routine = True

    def _ended(self, record: CallRecord, exit_code: int) -> None:
        if record.id not in self._check_ids:
            record.exit_code = exit_code
            self._exited.append(record)
        elif exit_code != _KILLED or record.exit_code is None:  # the container's end cuts one short
            record.exit_code = exit_code

    def note_a_kill(self) -> None:
        for record in self._running.values():
            record.ended_by = "rule"

    def conclude_what_exited(self) -> None:
        while self._exited:
            record, now = self._exited.pop(0), time.time_ns()
            if self._guard:
                self._guard.checkpoint()
            self._launch.processes.flush()
            record.ended_ns, record.last_seq = now, self._writer.sandbox.events
            self._writer.write_call(record)

    def finish(self) -> None:
        self._launch.processes.flush()
        for record in self._running.values():
            self._ended(record, _KILLED)
        for expected in self._expected:
            self._ended(expected.record, NOT_STARTED)
        self._exited += [record for _, record in self._checks.values()]
        self.conclude_what_exited()


def _number_of(name: str) -> int:
    """A real-time signal is named by its number."""
    return signal.Signals.__members__.get(name) or int(name.removeprefix("SIG"))


def _is_usual_in_a_check(event: Event) -> bool:
    """Anyone can `exec` the same words, or replace the program, so its effects still count."""
    if event.kind.startswith("net."):
        return (event.address or "").startswith(("127.", "::1", "/"))
    if event.kind == "file.open":
        return noise.is_noise(event)
    return event.kind in ("process.fork", "process.exec", "process.exit")
