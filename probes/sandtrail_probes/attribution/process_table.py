"""Process identity and lineage: which call each process, and so each event, belongs to."""

import errno
import time
from collections.abc import Callable
from dataclasses import astuple
from typing import TYPE_CHECKING

from sandtrail.model.events import Event, GapCode
from sandtrail.model.tracecontext import TraceContext
from sandtrail_probes.attribution.tool_calls import ToolCalls
from sandtrail_probes.state.processes import Call, Cause, Process, errno_name, signal_name

if TYPE_CHECKING:  # most sandboxes need none, and start-up time counts
    from sandtrail_probes.attribution.browser import BrowserHousekeeping
    from sandtrail_probes.attribution.connections import ConnectionAttribution
    from sandtrail_probes.attribution.housekeeping import AgentHousekeeping


class ProcessTable:
    """The living processes of one sandbox, and the events that they have caused."""

    def __init__(self, sandbox_id: str) -> None:
        self.events: list[Event] = []
        self.own_events: list[Event] | None = None  # Sandtrail's, while they are needed as proof
        self.sink: Callable[[list[Event]], None] | None = None  # while there is an open journal
        self.by_pid: dict[int, Process] = {}
        self._id_prefix = sandbox_id[:8]
        self._born = 0
        self.times_behind = 0
        self.tool_calls = ToolCalls()
        self.agent: AgentHousekeeping | None = None  # if the sandbox has a preset
        self.browsers: list[BrowserHousekeeping] = []
        self.connections: ConnectionAttribution | None = None  # if the sandbox has a gateway

    @property
    def has_workload(self) -> bool:
        return any(not (p.housekeeping or p.is_idle) for p in self.by_pid.values())

    def flush(self) -> None:
        if self.sink and self.events:
            self.sink(self.take_events())

    def take_events(self) -> list[Event]:
        events, self.events = self.events, []
        if self.agent:
            for event in events:
                self.agent.see(event)
        elif self.tool_calls:
            for event in events:
                if event.attribution == "launched" and event.kind.startswith("file."):
                    self.tool_calls.attribute(event)
        for browser in self.browsers:
            for event in events:
                browser.see(event)
        return events

    def record(self, process: Process, kind: str, time_ns: int, error: int = 0) -> Event:
        """A new event, already in the record, for the caller to fill in."""
        event = process.event(kind, time_ns)
        if error:
            event.error = errno_name(error)
        if not process.housekeeping:
            self.events.append(event)
        elif self.own_events is not None:
            self.own_events.append(event)
        return event

    def gap(
        self,
        code: GapCode,
        reason: str,
        kinds: tuple[str, ...],
        process: Process | None = None,
        time_ns: int = 0,
        *,
        lost: int | None = None,
    ) -> None:
        time_ns = time_ns or time.time_ns()
        event = process.event("gap", time_ns) if process else Event("gap", time_ns)
        event.code, event.reason, event.kinds, event.lost = code, reason, kinds, lost
        self.events.append(event)

    def adopt(self, pid: int, *, housekeeping: bool = False) -> Process:
        """Add a process whose fork was not seen."""
        self._born += 1
        process = Process(f"{self._id_prefix}-{self._born}", pid, housekeeping=housekeeping)
        self.by_pid[pid] = process
        return process

    def fork(self, parent: Process, pid: int, time_ns: int) -> Process:
        child = self.adopt(pid, housekeeping=parent.housekeeping)
        child.ppid, child.uid, child.exe = parent.pid, parent.uid, parent.exe
        child.gid = parent.gid
        if not parent.housekeeping:
            child.parent_id, child.call = parent.id, parent.call
            child.cause, child.traceparent = parent.cause, parent.traceparent
            if child.call:
                child.call.pids.add(pid)
        self.record(child, "process.fork", time_ns).parent = child.parent_id
        return child

    def launch(self, pid: int, call: Call, uid: int) -> bool:
        """Make a waiting child of the init the first process of `call`, if it was seen."""
        process = self.by_pid.get(pid)
        if not process or not process.housekeeping or process.call:
            return False
        cause = Cause(call.trace.trace_id, call.trace.span_id, "launched")
        process.update(call=call, cause=cause, uid=uid, traceparent=call.trace.traceparent())
        call.pids.add(pid)
        return True

    def exec(
        self,
        process: Process,
        time_ns: int,
        *,
        exe: str | None,
        argv: list[str] | None,
        traceparent: str | None,
        error: int = 0,
    ) -> Event:
        if process.call:
            process.housekeeping = False
        cause = self._claim(process, traceparent) or self._match(process, argv, take=not error)
        if not error:
            process.update(exe=exe, cause=cause or process.cause, traceparent=traceparent)
        event = self.record(process, "process.exec", time_ns, error)
        event.argv, event.parent = argv, process.parent_id
        if process.call and process.call.operation and not error:
            event.detail, process.call.operation = process.call.operation, None
        # The failures of a search along PATH belong with the exec that ends it.
        if error and cause:
            event.trace_id, event.span_id, event.attribution = astuple(cause)
        return event

    @staticmethod
    def _claim(process: Process, traceparent: str | None) -> Cause | None:
        """The cause that a new TRACEPARENT names. It cannot leave a trace that was given."""
        claim, call = TraceContext.parse(traceparent or ""), process.call
        if not claim or traceparent == process.traceparent:
            return None
        if call and claim[:2] == call.trace[:2]:
            return None
        if call and call.trace_given and claim.trace_id != call.trace.trace_id:
            return None
        return Cause(claim.trace_id, claim.span_id, "claimed")

    def _match(self, process: Process, argv: list[str] | None, *, take: bool) -> Cause | None:
        """The open tool call that announced this command, unless the process has one already."""
        is_taken = process.cause.attribution == "matched"
        if is_taken or not (self.tool_calls and process.call and argv):
            return None
        found = self.tool_calls.match(process.call.id, argv, take=take)
        return Cause(found.trace_id, found.span_id, "matched") if found else None

    def exit(self, pid: int, time_ns: int, wait_status: int) -> None:
        if not (process := self.by_pid.pop(pid, None)):
            return
        if process.call:
            process.call.pids.discard(pid)
        event = self.record(process, "process.exit", time_ns)
        if wait_status & 0x7F:
            event.signal = signal_name(wait_status & 0x7F)
        else:
            event.exit_code = wait_status >> 8 & 0xFF

    def fork_failed(self, process: Process, time_ns: int, error: int) -> None:
        self.record(process, "process.fork", time_ns, error)
        if error == errno.EAGAIN and process.call and not process.call.hit_process_limit:
            process.call.hit_process_limit = True
            self.record(process, "sandbox.limit", time_ns).limit = "pids"
