"""Turns the probes' records into events."""

import errno
import itertools
import os
import posixpath
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Final, NamedTuple

from sandtrail.model.events import EFFECT_KINDS, FILE_KINDS, NET_KINDS, GapCode
from sandtrail.model.text import decode, encode
from sandtrail_probes import native
from sandtrail_probes.attribution.process_table import ProcessTable
from sandtrail_probes.ebpf import layout
from sandtrail_probes.ebpf.layout import BY_NUMBER, RECORD, Record
from sandtrail_probes.ebpf.moved_base import base_before
from sandtrail_probes.ebpf.running import RunningProcess
from sandtrail_probes.ebpf.user_probes import ProbeOutput
from sandtrail_probes.ebpf.views import View, Views
from sandtrail_probes.state.addresses import note_connect_in_progress, parse_sockaddr, protocol_name
from sandtrail_probes.state.paths import Place
from sandtrail_probes.state.processes import Process, errno_name
from sandtrail_probes.state.syscall_table import AT_FDCWD
from sandtrail_probes.state.tasks import Task
from sandtrail_probes.syscalls.finished import FinishedSyscall
from sandtrail_probes.syscalls.privileges import PrivilegeSyscalls

_TICK_NS: Final = 10**9 // os.sysconf("SC_CLK_TCK")
_RENAME_EXCHANGE: Final = 2
# Each blind spot's reason, and the kinds of event that it hides.
_IO_URING: Final = "it uses io_uring, whose operations cannot be seen", FILE_KINDS + NET_KINDS
_32_BIT: Final = "it makes 32-bit system calls, which cannot be seen", EFFECT_KINDS


@native.uses
@dataclass(slots=True)
class Tracked:
    process: Process
    started_ticks: int
    cwd_at_exec: str | None = None


class _Report(NamedTuple):
    """An unpacked record."""

    process: Process
    time_ns: int
    number: int
    result: int
    values: tuple[int, ...]
    texts: list[bytes]
    host_pid: int
    uid: int
    mount_namespace: int


class Decoder:
    """Tracks the processes in the records, and has each record's handler make its events.

    The loop is in native/ebpf.c, which uses the private attributes and methods by name.
    """

    _shapes = layout.SHAPES

    def __init__(self, processes: ProcessTable, views: Views, *, launched: bool) -> None:
        self.processes = processes
        self.probe_outputs: list[ProbeOutput] = []
        self.saw_the_init = False
        self._views = views
        self._launched = launched
        self._known: dict[int, Tracked] = {}  # by the pid that the recorder sees
        self._host_pids: dict[int, int] = {}  # by global pid, which is all that a user's probe has
        self._privileges = PrivilegeSyscalls(processes)
        self._handlers: dict[int, Callable[[_Report], None]] = {
            Record.SOCKET: self._socket,
            Record.EXEC: self._exec,
            Record.FORK: self._fork,
            Record.EXIT: self._exit,
            Record.BLIND: self._blind_spot,
        }

    def add_running(self, running: Iterable[RunningProcess], pid_depth: int) -> None:
        for found in running:
            process = self.processes.adopt(found.pids[min(pid_depth, found.pid_depth)])
            process.uid = found.uid
            self._views.of(found.mount_namespace, found.pids[0])  # while it is sure to be there
            if parent := self._known.get(found.parent):
                process.ppid, process.parent_id = parent.process.pid, parent.process.id
            self._known[found.pids[0]] = Tracked(process, found.started_ticks)
            event = self.processes.exec(
                process,
                time.time_ns(),
                exe=found.exe,
                argv=found.argv,
                traceparent=found.traceparent,
            )
            event.path, event.cwd, event.operation = found.exe, found.cwd, "already running"
            if found.has_io_uring:
                self.processes.gap("blind_spot", *_IO_URING, process, event.time_ns)

    def identities(self) -> list[tuple[int, int, int]]:
        """Each process's pid here and in the sandbox, and when it started."""
        return [(pid, k.process.pid, k.started_ticks) for pid, k in self._known.items()]

    def recognise(self, identities: list[tuple[int, int, int]]) -> None:
        for host_pid, pid, started_ticks in identities:
            if process := self.processes.by_pid.get(pid):
                self._known[host_pid] = Tracked(process, started_ticks)

    def note_loss(self, code: GapCode, reason: str, lost: int | None) -> None:
        self._views.events_were_lost()
        self.processes.gap(code, reason, EFFECT_KINDS, lost=lost)

    def decode(self, records: Sequence[bytes], boot_ns: int) -> None:
        native.decode_records(self, records, boot_ns)

    def _of_a_stranger(self, raw: bytes, time_ns: int) -> Tracked | None:
        """The process of a record that is not from a known one. None if no more is to be done."""
        kind, number, _, _, started, global_pid, host_pid, pid, uid, *_ = RECORD.unpack_from(raw)
        if kind == Record.PROBE:
            self._probe(number, time_ns, global_pid, raw[RECORD.size :])
            return None
        # Two threads may both report the exit. Bubblewrap's own process is outside.
        if kind == Record.EXIT or (self._launched and not pid and kind != Record.FORK):
            return None
        return self._adopt(host_pid, pid, started, uid)

    def _take(self, process: Process, raw: bytes, time_ns: int) -> None:
        """Any record but a workload's open or plain syscall."""
        fields = RECORD.unpack_from(raw)
        kind, number, result, _, _, global_pid, host_pid, _, uid, mount_namespace = fields[:10]
        if process.housekeeping and kind not in (Record.FORK, Record.EXEC, Record.EXIT):
            self.saw_the_init |= kind == Record.OPEN and process.exe is not None
            return
        ends = list(itertools.accumulate(fields[15:20], initial=RECORD.size))
        texts = [raw[start:end] for start, end in itertools.pairwise(ends)]
        values = fields[10:15]
        self._handlers[kind](
            _Report(process, time_ns, number, result, values, texts, host_pid, uid, mount_namespace)
        )
        if kind == Record.EXIT:
            del self._host_pids[global_pid]

    def _adopt(self, host_pid: int, pid: int, started: int, uid: int) -> Tracked:
        """Add a process that entered the cgroup from outside, or whose fork was lost."""
        is_own = self._launched and pid <= 1
        shown_pid = pid if self._launched else pid or host_pid
        process = self.processes.adopt(shown_pid, housekeeping=is_own)
        process.uid = uid
        known = self._known[host_pid] = Tracked(process, started // _TICK_NS)
        return known

    def _other_syscall(self, syscall: FinishedSyscall) -> None:
        """One that is not about a file."""
        spec, privileges = syscall.spec, self._privileges
        if spec.name.startswith("clone") and not syscall.error:
            privileges.attempt(syscall)
        elif spec.kinds or syscall.error:
            privileges.handlers.get(spec.name, privileges.attempt)(syscall)

    def _bases_before(self, known: Tracked, rename: FinishedSyscall, *texts: str) -> list[bytes]:
        """From a rename's two names and their bases after it. One that cannot be known is empty."""
        pairs, hint, bases = [texts[:2], texts[2:]], known.cwd_at_exec, []
        for name, base in pairs:
            before: str | None
            if name.startswith("/") or not base.startswith("/"):
                before = base
            elif rename.spec.name == "renameat2" and rename.values[4] & _RENAME_EXCHANGE:
                before = base if base == hint else None  # either end may have carried it
            else:
                old, new = (n if b == base else posixpath.join(b, n) for n, b in pairs)
                now = rename.resolver.resolve(
                    rename.task, None, base, follow=False, succeeded=False
                )
                before = base_before(base, old, new, existed=bool(now.node), hint=hint)
            bases.append(encode(before or ""))
        return bases

    def _socket(self, report: _Report) -> None:
        (kind,), error = BY_NUMBER[report.number].kinds, max(0, -report.result)
        protocol, address = protocol_name(*report.values[:3]), parse_sockaddr(report.texts[0])
        if (not address and kind != "net.accept") or error in (errno.EALREADY, errno.EISCONN):
            return
        event = report.process.event(kind, report.time_ns)
        event.error, event.protocol = errno_name(error), protocol
        note_connect_in_progress(event)
        if address and address.is_path:
            view, task = self._task_for(report)
            view.resolver.start_of(task, AT_FDCWD, decode(report.texts[1]))
            view.resolver.describe_address(task, address, event)
        elif address:
            event.address, event.port = address
        connections, source_port = self.processes.connections, report.values[3]
        if connections and kind == "net.connect" and connections.is_repeated(event, source_port):
            return
        if kind != "net.send" or report.process.is_first_send_to((address, protocol, error)):
            self.processes.events.append(event)
        if connections and kind in ("net.connect", "net.send"):
            connections.note(event, report.process, source_port)

    def _exec(self, report: _Report) -> None:
        process, error, is_script = report.process, max(0, -report.result), report.values[0]
        name, base, program, arguments, last = report.texts
        exe, cwd = decode(program).removeprefix(":") or None, decode(last if error else base)
        if process.housekeeping and not process.call:
            process.update(exe=exe)
            return
        if process.uid != report.uid:
            process.update(uid=report.uid)
        view, task = self._task_for(report)
        recorded = view.resolver.tree.recorded
        exe = exe and recorded(exe)
        if error or is_script:
            folder = base if error or name[:1] != b"/" else b"/"
            spelled, start = decode(name), native.start_in(view, task, name, folder)
            place = view.resolver.resolve(task, start, spelled, follow=True, succeeded=not error)
        else:
            spelled = recorded(posixpath.normpath(posixpath.join(cwd, decode(name))))
            place = Place(exe, bool(exe) and not view.has_other_mounts)
            place.via = spelled if spelled != exe else None
        event = self.processes.exec(
            process,
            report.time_ns,
            exe=exe,
            argv=decode(arguments).removesuffix("\0").split("\0") if arguments else [],
            traceparent=None if error else decode(last).partition("=")[2] or None,
            error=error,
        )
        place.describe(event)
        event.cwd = recorded(cwd) or None
        self._known[report.host_pid].cwd_at_exec = cwd or None
        if not cwd or not (arguments or error):
            event.flag("unresolved")

    def _fork(self, report: _Report) -> None:
        global_pid, host_pid, pid, started_low, started_high = report.values
        if self._launched and pid == 1:
            return  # the init is adopted when it first acts
        child = self.processes.fork(report.process, pid or host_pid, report.time_ns)
        self._known[host_pid] = Tracked(child, (started_high << 32 | started_low) // _TICK_NS)
        self._host_pids[global_pid] = host_pid

    def _exit(self, report: _Report) -> None:
        del self._known[report.host_pid]
        self._views.process_ended(report.host_pid)
        self.processes.by_pid[report.process.pid] = report.process  # two namespaces may share a pid
        self.processes.exit(report.process.pid, report.time_ns, report.result)

    def _blind_spot(self, report: _Report) -> None:
        reason, kinds = _32_BIT if report.number == layout.NUMBER_32_BIT else _IO_URING
        self.processes.gap("blind_spot", reason, kinds, report.process, report.time_ns)

    def _probe(self, number: int, time_ns: int, global_pid: int, payload: bytes) -> None:
        known = self._known.get(self._host_pids.get(global_pid, global_pid))
        is_early = self._launched and not known and not self.saw_the_init
        if is_early or number >= len(self.probe_outputs):
            return
        event = self.processes.record(known.process if known else Process("", 0), "probe", time_ns)
        event.operation, event.data = self.probe_outputs[number].read(payload)
        if not known:
            event.process = event.pid = None

    def _task_for(self, report: _Report) -> tuple[View, Task]:
        view = self._views.of(report.mount_namespace, report.host_pid)
        return view, native.task_in(view, report.process)
