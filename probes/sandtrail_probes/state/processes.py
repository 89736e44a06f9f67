"""A process, the call that it descends from, and the tool call that caused it."""

import errno
import signal
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Final

from sandtrail.model.events import Event
from sandtrail.model.tracecontext import TraceContext
from sandtrail_probes import native

native.uses(Event)

MAX_DESTINATIONS: Final = 10_000  # remembered for one process; past it, sends repeat
RESTART_CODES: Final = range(512, 517)  # the kernel's private forms of EINTR
UNKNOWN_ERROR: Final = -1  # the syscall failed, and the kernel did not say why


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
    operation: str | None = None  # what its first program stands for, until that has started


@dataclass(frozen=True)
class Cause:
    trace_id: str | None = None
    span_id: str | None = None
    attribution: str = "none"


@native.uses
@dataclass(eq=False, slots=True)
class Process:
    """One process. Change it through `update`, because its events' fields are cached."""

    id: str
    pid: int
    ppid: int | None = None
    parent_id: str | None = None
    uid: int | None = None
    gid: int | None = None  # once a syscall has shown it
    exe: str | None = None
    call: Call | None = None
    cause: Cause = Cause()
    traceparent: str | None = None  # as it stood in the environment at the last exec
    # The init and its children are Sandtrail's own until a call's first exec.
    housekeeping: bool = False
    is_idle: bool = False  # a kernel between cells
    context: tuple[str, str, str, str] | None = None  # a kernel's name, language, cwd and socket
    destinations: set[object] = field(default_factory=set)
    event_fields: tuple[Any, ...] = ()

    def event(self, kind: str, time_ns: int) -> Event:
        if not self.event_fields:
            cause = self.cause
            self.event_fields = (
                self.id, self.pid, self.ppid, self.uid, self.exe, self.call and self.call.id,
                cause.trace_id, cause.span_id, cause.attribution,
            )  # fmt: skip
        return Event(kind, time_ns, *self.event_fields)

    def update(self, **changes: Any) -> None:
        for name, value in changes.items():
            setattr(self, name, value)
        self.event_fields = ()

    def lend_to(self, call: Call) -> Callable[[], None]:
        """Attribute its events and new children to `call`. Returns a function that ends this."""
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
