"""Turns the probes' records into events."""

import errno
import itertools
import os
import posixpath
import re
import stat
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Final, NamedTuple

from sandtrail.model.events import EFFECT_KINDS, FILE_KINDS, NET_KINDS, GapCode
from sandtrail.model.text import decode, encode
from sandtrail_probes.attribution.process_table import ProcessTable
from sandtrail_probes.ebpf import layout
from sandtrail_probes.ebpf.layout import BY_NUMBER, NO_ARGUMENT, RECORD, Record
from sandtrail_probes.ebpf.moved_base import base_before
from sandtrail_probes.ebpf.running import RunningProcess
from sandtrail_probes.ebpf.user_probes import ProbeOutput
from sandtrail_probes.ebpf.views import View, Views
from sandtrail_probes.state.addresses import note_connect_in_progress, parse_sockaddr, protocol_name
from sandtrail_probes.state.paths import Place, Start
from sandtrail_probes.state.processes import RESTART_CODES, Process, errno_name
from sandtrail_probes.state.syscall_table import AT_FDCWD
from sandtrail_probes.state.tasks import Descriptors, Location, Mounts, Nameless, Task
from sandtrail_probes.syscalls.files import RENAME_EXCHANGE, access_of
from sandtrail_probes.syscalls.finished import FinishedSyscall
from sandtrail_probes.syscalls.privileges import PrivilegeSyscalls

_TEXTS_START: Final = RECORD.size
_TICK_NS: Final = 10**9 // os.sysconf("SC_CLK_TCK")
_BY_DESCRIPTOR: Final = re.compile(r"/(?:proc/self|dev)/fd/(\d{1,7})(/|$)")
_CREAT_FLAGS: Final = os.O_CREAT | os.O_WRONLY | os.O_TRUNC
_FLAGS_ARGUMENT: Final = {
    n: {"open": 1, "creat": None}.get(s.name, 2) for n, s in BY_NUMBER.items()
}
_PATH_ARGUMENTS: Final = {number: layout.path_arguments(spec) for number, spec in BY_NUMBER.items()}
_HIDDEN_FILE: Final = ":memfd:sandtrail-hidden"  # what the guard gives in its place
# Each blind spot's reason, and the kinds of event that it hides.
_IO_URING: Final = "it uses io_uring, whose operations cannot be seen", FILE_KINDS + NET_KINDS
_32_BIT: Final = "it makes 32-bit system calls, which cannot be seen", EFFECT_KINDS


@dataclass(slots=True)
class _Tracked:
    process: Process
    started_ticks: int
    cwd_at_exec: str | None = None


class _Report(NamedTuple):
    """An unpacked record. A successful open, by far the commonest, does without one."""

    process: Process
    time_ns: int
    number: int
    result: int
    values: tuple[int, ...]
    texts: list[bytes]
    host_pid: int
    uid: int
    gid: int
    mount_namespace: int


class Decoder:
    """Tracks the processes in the records, and has each record's handler make its events."""

    def __init__(self, processes: ProcessTable, views: Views, *, launched: bool) -> None:
        self.processes = processes
        self.probe_outputs: list[ProbeOutput] = []
        self.saw_the_init = False
        self._views = views
        self._launched = launched
        self._known: dict[int, _Tracked] = {}  # by the pid that the recorder sees
        self._host_pids: dict[int, int] = {}  # by global pid, which is all that a user's probe has
        self._privileges = PrivilegeSyscalls(processes)
        self._handlers: dict[int, Callable[[_Report], None]] = {
            Record.OPEN: self._failed_open,
            Record.CALL: self._syscall,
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
            self._known[found.pids[0]] = _Tracked(process, found.started_ticks)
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
                self._known[host_pid] = _Tracked(process, started_ticks)

    def note_loss(self, code: GapCode, reason: str, lost: int | None) -> None:
        self._views.events_were_lost()
        self.processes.gap(code, reason, EFFECT_KINDS, lost=lost)

    def decode(self, records: Iterable[bytes], boot_ns: int) -> None:
        unpack, all_known, opened = RECORD.unpack_from, self._known, int(Record.OPEN)
        add_open = self._open
        for raw in records:
            fields = unpack(raw)
            kind, number, result, since_boot, started, global_pid, host_pid, pid, uid = fields[:9]
            known = all_known.get(host_pid)
            if known is None or known.started_ticks != started // _TICK_NS:
                if kind == Record.PROBE:
                    self._probe(number, boot_ns + since_boot, global_pid, raw[RECORD.size :])
                    continue
                # Two threads may both report the exit. Bubblewrap's own process is outside.
                if kind == Record.EXIT or (self._launched and not pid and kind != Record.FORK):
                    continue
                known = self._adopt(host_pid, pid, started, uid)
            self._host_pids[global_pid] = host_pid
            process = known.process
            if kind == opened and result >= 0 and fields[17] and not process.housekeeping:
                add_open(process, boot_ns + since_boot, fields, raw)
                continue
            if process.housekeeping and kind not in (Record.FORK, Record.EXEC, Record.EXIT):
                self.saw_the_init |= kind == opened and process.exe is not None
                continue
            ends = list(itertools.accumulate(fields[15:20], initial=RECORD.size))
            texts = [raw[start:end] for start, end in itertools.pairwise(ends)]
            report = _Report(
                process, boot_ns + since_boot, number, result, fields[10:15], texts, host_pid, uid,
                fields[20], fields[9],
            )  # fmt: skip
            if kind in (Record.OPEN, Record.CALL) and -result in RESTART_CODES:
                self._killed_midway(self._handlers[kind], report)
            else:
                self._handlers[kind](report)
            if kind == Record.EXIT:
                del self._host_pids[global_pid]

    def _killed_midway(self, handle: Callable[[_Report], None], report: _Report) -> None:
        """Record an interrupted syscall as unconfirmed: the guard may have finished it."""
        earlier = len(self.processes.events)
        handle(report._replace(result=0))
        for event in self.processes.events[earlier:]:
            event.flag("unconfirmed")

    def _adopt(self, host_pid: int, pid: int, started: int, uid: int) -> _Tracked:
        """Add a process that entered the cgroup from outside, or whose fork was lost."""
        is_own = self._launched and pid <= 1
        shown_pid = pid if self._launched else pid or host_pid
        process = self.processes.adopt(shown_pid, housekeeping=is_own)
        process.uid = uid
        known = self._known[host_pid] = _Tracked(process, started // _TICK_NS)
        return known

    def _open(self, process: Process, time_ns: int, fields: tuple[int, ...], raw: bytes) -> None:
        """Record a successful open. It needs no model, because the kernel named the file."""
        created, mode, name_size, base_size = fields[13:17]
        name_end = _TEXTS_START + name_size
        base_end = name_end + base_size
        path = (real := raw[base_end:]).decode("utf-8", "surrogateescape")
        flags = _CREAT_FLAGS if (at := _FLAGS_ARGUMENT[fields[1]]) is None else fields[10 + at]
        self.processes.events.append(event := process.event("file.open", time_ns))
        view = self._views.of(fields[9], fields[6])
        recorded = view.resolver.tree.recorded
        event.path = path = recorded(path)
        event.created = created != 0
        event.access, event.operation = access_of(flags)
        if view.has_other_mounts:
            event.flag("unresolved")
        name = raw[_TEXTS_START:name_end]
        if name != real and name and raw[name_end:base_end] + b"/" + name != real:
            base = "/" if name[:1] == b"/" else decode(raw[name_end:base_end])
            spelled = recorded(posixpath.normpath(posixpath.join(base, decode(name))))
            if path == _HIDDEN_FILE:
                event.path = spelled
            elif path[0] != "/":
                event.path = path[1:] if path.startswith(":memfd:") else _by_pid(spelled, process)
            elif spelled != path:
                event.via = spelled
        if stat.S_ISDIR(mode):
            event.directory = True
        elif flags & os.O_TMPFILE == os.O_TMPFILE:
            event.operation, event.via = "tmpfile", None
        elif created:
            folder, _, own_name = path.rpartition("/")
            view.resolver.tree.add(view.resolver.folder_at(folder), own_name)

    def _failed_open(self, report: _Report) -> None:
        """Record an open that failed, or whose descriptor another thread closed at once."""
        view, task = self._task_for(report)
        at = _FLAGS_ARGUMENT[report.number]
        flags = _CREAT_FLAGS if at is None else report.values[at]
        name, start = self._start(view, task, *report.texts[:2])
        view.files.open(task, report.time_ns, start, name, flags, -1, max(0, -report.result))

    def _syscall(self, report: _Report) -> None:
        spec, (view, task) = BY_NUMBER[report.number], self._task_for(report)
        texts, reported = [""] * 5, report.texts
        if spec.kinds == ("file.rename",) and not report.result:
            reported = self._before_the_rename(view, task, report)
        for which, (folder, name) in enumerate(_PATH_ARGUMENTS[report.number]):
            spelled, base = reported[2 * which : 2 * which + 2]
            if name != NO_ARGUMENT:
                texts[name] = decode(spelled)
                if spec.kinds == ("file.symlink",) and not which:
                    continue  # the link's text, which is not looked up
                if spelled[:1] == b"/" or folder == NO_ARGUMENT:
                    self._start(view, task, spelled, base)
            if folder != NO_ARGUMENT and spelled[:1] != b"/":
                texts[folder] = decode(base).replace(":memfd:", "memfd:", base[:1] == b":")
        syscall = FinishedSyscall(
            spec, task, report.time_ns, report.values, report.result, max(0, -report.result),
            view.resolver, texts, report.uid, report.gid,
        )  # fmt: skip
        privileges = self._privileges
        if spec.name.startswith("clone") and not syscall.error:
            privileges.attempt(syscall)
        elif spec.kinds or syscall.error:
            handle = view.files.handlers.get(spec.name) or privileges.handlers.get(spec.name)
            (handle or privileges.attempt)(syscall)

    def _before_the_rename(self, view: View, task: Task, report: _Report) -> list[bytes]:
        """A rename's two names and their bases. A base that cannot be known is empty."""
        texts = list(report.texts)
        if b".." not in texts[0] + texts[2]:
            return texts
        is_renameat2 = BY_NUMBER[report.number].name == "renameat2"
        pairs = [(decode(texts[at]), decode(texts[at + 1])) for at in (0, 2)]
        for at, (name, base) in zip((1, 3), pairs, strict=True):
            if name.startswith("/") or not base.startswith("/"):
                continue
            old, new = (n if b == base else posixpath.join(b, n) for n, b in pairs)
            place = view.resolver.resolve(task, None, base, follow=False, succeeded=False)
            hint = self._known[report.host_pid].cwd_at_exec
            if is_renameat2 and report.values[4] & RENAME_EXCHANGE:
                before = base if base == hint else None  # either end may have carried it
            else:
                before = base_before(base, old, new, existed=bool(place.node), hint=hint)
            texts[at] = encode(before or "")
        return texts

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
            spelled, start = self._start(view, task, name, folder)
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
        self._known[host_pid] = _Tracked(child, (started_high << 32 | started_low) // _TICK_NS)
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
        view, process = self._views.of(report.mount_namespace, report.host_pid), report.process
        task = Task(process.pid, process, Location(None, view.mounts), Descriptors())
        view.tasks.clear()
        view.tasks[process.pid] = task
        return view, task

    @staticmethod
    def _start(view: View, task: Task, name: bytes, base: bytes) -> tuple[str, Start]:
        """Tell the model where the kernel says that this name starts from."""
        spelled, real, resolver = decode(name), decode(base), view.resolver
        if match := _BY_DESCRIPTOR.match(spelled):
            if real.startswith("/"):
                place = resolver.resolve(task, None, real, follow=False, succeeded=True)
                task.fds.put(int(match[1]), resolver.folder_at(real) if match[2] else place.node, 0)
            elif real:
                task.fds.put(int(match[1]), Nameless(), 0)
        elif not spelled.startswith("/"):
            resolver.start_of(task, AT_FDCWD, real)
        elif real != "/":  # in a chroot
            task.location.mounts = Mounts(altered=True)
        return spelled, resolver.start_of(task, AT_FDCWD)


def _by_pid(spelled: str, process: Process) -> str:
    """The name that gVisor's record gives a pipe or socket that is opened again."""
    standard = {"/dev/stdin": "/dev/fd/0", "/dev/stdout": "/dev/fd/1", "/dev/stderr": "/dev/fd/2"}
    match = _BY_DESCRIPTOR.fullmatch(standard.get(spelled, spelled))
    return f"/proc/{process.pid}/fd/{match[1]}" if match else spelled
