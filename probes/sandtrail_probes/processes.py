"""Process identity and lineage: which call each process, and so each event, belongs to."""

import errno
import signal
from collections.abc import Callable
from dataclasses import astuple, dataclass, field
from typing import TYPE_CHECKING, Any, Final

from sandtrail.events import Event
from sandtrail.tracecontext import TraceContext
from sandtrail_probes.tool_calls import ToolCalls

if TYPE_CHECKING:
    from sandtrail_probes.agent_watch import AgentWatch
    from sandtrail_probes.dials import Dials

MAX_DESTINATIONS: Final = 10_000  # remembered for one process; past it, sends repeat
RESTART_CODES: Final = range(512, 517)  # the kernel's private forms of EINTR
UNKNOWN_ERROR: Final = -1  # the call failed, and the kernel did not say why


def errno_name(number: int) -> str | None:
    if number == UNKNOWN_ERROR:
        return "UNKNOWN"
    if number in RESTART_CODES:
        return "EINTR"
    if number == errno.EOPNOTSUPP:
        return "EOPNOTSUPP"
    return errno.errorcode.get(number, f"E{number}") if number else None


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"SIG{number}"


@dataclass(eq=False)
class Call:
    """A command that Sandtrail started, and those of its descendants that still live."""

    id: str
    trace: TraceContext
    trace_given: bool
    pids: set[int] = field(default_factory=set)
    hit_process_limit: bool = False


@dataclass(frozen=True)
class Cause:
    trace_id: str | None = None
    span_id: str | None = None
    attribution: str = "none"


@dataclass(eq=False, slots=True)
class Process:
    id: str
    pid: int
    ppid: int | None = None
    parent_id: str | None = None
    uid: int | None = None
    gid: int | None = None  # once a call has shown it
    exe: str | None = None
    call: Call | None = None
    cause: Cause = Cause()
    traceparent: str | None = None  # as it stood in the environment at the last exec
    # The init and its children are Sandtrail's own until a call's first exec.
    housekeeping: bool = False
    is_idle: bool = False  # a kernel between cells
    destinations: set[object] = field(default_factory=set)
    _fields: tuple[Any, ...] = ()

    def event(self, kind: str, time_ns: int) -> Event:
        if not self._fields:
            cause = self.cause
            self._fields = (
                self.id, self.pid, self.ppid, self.uid, self.exe, self.call and self.call.id,
                cause.trace_id, cause.span_id, cause.attribution,
            )  # fmt: skip
        return Event(kind, time_ns, *self._fields)

    def update(self, **changes: Any) -> None:
        for name, value in changes.items():
            setattr(self, name, value)
        self._fields = ()

    def lend_to(self, call: Call) -> Callable[[], None]:
        """Until the result is called, what it does and what it starts is that call's."""
        own = {"call": self.call, "cause": self.cause, "is_idle": self.is_idle}
        cause = Cause(call.trace.trace_id, call.trace.span_id, "window")
        self.update(call=call, cause=cause, is_idle=False)
        return lambda: self.update(**own)

    def is_first_send_to(self, destination: object) -> bool:
        if destination in self.destinations:
            return False
        if len(self.destinations) < MAX_DESTINATIONS:
            self.destinations.add(destination)
        return True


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
        self.agent: AgentWatch | None = None  # if the sandbox has a preset
        self.dials: Dials | None = None  # if the sandbox has a gateway

    @property
    def has_workload(self) -> bool:
        return any(not (p.housekeeping or p.is_idle) for p in self.by_pid.values())

    def hand_over(self) -> None:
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
        process: Process | None,
        time_ns: int,
        reason: str,
        kinds: tuple[str, ...],
        lost: int | None = None,
    ) -> None:
        event = process.event("gap", time_ns) if process else Event("gap", time_ns)
        event.reason, event.kinds, event.lost = reason, kinds, lost
        self.events.append(event)

    def adopt(self, pid: int, *, housekeeping: bool = False) -> Process:
        """A process whose birth was not seen."""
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
        if not error:
            cause = (
                self._claim(process, traceparent)
                or self._match(process, argv, True)
                or process.cause
            )
            process.update(exe=exe, cause=cause, traceparent=traceparent)
        event = self.record(process, "process.exec", time_ns, error)
        event.argv, event.parent = argv, process.parent_id
        # The failures of a search along PATH belong with the exec that ends it.
        if error and (
            sought := self._claim(process, traceparent) or self._match(process, argv, False)
        ):
            event.trace_id, event.span_id, event.attribution = astuple(sought)
        return event

    @staticmethod
    def _claim(process: Process, traceparent: str | None) -> Cause | None:
        claim, call = TraceContext.parse(traceparent or ""), process.call
        if not claim or traceparent == process.traceparent:
            return None
        if call and claim[:2] == call.trace[:2]:
            return None
        if call and call.trace_given and claim.trace_id != call.trace.trace_id:
            return None
        return Cause(claim.trace_id, claim.span_id, "claimed")

    def _match(self, process: Process, argv: list[str] | None, take: bool) -> Cause | None:
        """A process that already belongs to one tool call cannot be taken over by another."""
        if (
            not (self.tool_calls and process.call and argv)
            or process.cause.attribution == "matched"
        ):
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
