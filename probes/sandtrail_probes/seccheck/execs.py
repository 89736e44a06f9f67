"""Execs, in both of the orders in which gVisor reports them.

Before August 2025 it loads the program, reports that, and then returns the true errno. Since then
the syscall returns 0 first, and only a program that loads is reported. In both orders that report
is discarded if its text is not UTF-8, and dropped if it is very large.
"""

import errno
import re
from dataclasses import dataclass
from typing import Final

from sandtrail.model.events import UNKNOWN_INTERPRETER
from sandtrail.model.text import decode
from sandtrail_probes.attribution.process_table import ProcessTable
from sandtrail_probes.seccheck.messages import Message
from sandtrail_probes.seccheck.strace_log import StraceLog, strings_in, variable_in
from sandtrail_probes.state import host_files
from sandtrail_probes.state.paths import DELETED, Place, Resolver
from sandtrail_probes.state.processes import UNKNOWN_ERROR
from sandtrail_probes.state.syscall_table import AT_FDCWD
from sandtrail_probes.state.tasks import Task
from sandtrail_probes.syscalls.finished import FinishedSyscall, memfd_name

UNDECIDED: Final = "gVisor did not report whether an exec worked"
# All that the later order says of a program that `execveat` found from a descriptor.
BY_DESCRIPTOR: Final = "/dev/fd/"
_LARGE_CHARS: Final = 100_000
_NOT_UTF8: Final = re.compile(r"\\x[89a-f]|[\ufffd\udc80-\udcff]")  # quoted, garbled, or decoded
_INTERPRETER: Final = re.compile(rb"#![ \t]*([^ \t\n\0]+)")
_MAX_INTERPRETERS: Final = 5


@dataclass(slots=True)
class _Returned:
    syscall: FinishedSyscall
    place: Place  # as it was then: the thread may be silent for long


class Execs:
    """Pairs each exec's return with the report of its load, and records the result."""

    def __init__(self, processes: ProcessTable, tasks: dict[int, Task], log: StraceLog) -> None:
        self.awaited: dict[int, _Returned] = {}  # by thread: returned 0, and not yet loaded
        self.drops_expected = 0
        self._processes = processes
        self._tasks = tasks
        self._log = log
        self._binaries: dict[int, str] = {}  # by thread: loaded, and not yet returned
        self.loads_first = False

    def loaded(self, task: Task, message: Message, *, is_in_the_syscall: bool) -> None:
        if is_in_the_syscall:
            self.loads_first = True
            self._binaries[task.tid] = decode(message.binary)
        elif returned := self.awaited.pop(task.tid, None):
            self._record(returned.syscall, decode(message.binary))
        else:
            self._undecided(task)

    def returned(self, syscall: FinishedSyscall) -> None:
        binary = self._binaries.pop(syscall.task.tid, None)
        if syscall.error or binary is not None or self.loads_first:
            self._record(syscall, binary)
        else:
            syscall.error = UNKNOWN_ERROR  # so that the model gains no file by the lookup
            self.awaited[syscall.task.tid] = _Returned(syscall, _program_of(syscall))
            syscall.error = 0

    def settle(self, tid: int) -> None:
        """Record the thread's exec by the log and the files: no report of a load will come."""
        returned = self.awaited.pop(tid)
        syscall, place = returned.syscall, returned.place
        if logged := self._log.take_load_error(tid):
            syscall.error = logged
        elif _report_can_be_lost(returned):
            syscall.error = _error_by_the_files(syscall, place)
            if syscall.error == UNKNOWN_ERROR:
                syscall.error = 0  # the likelier
                self._undecided(syscall.task, syscall.time_ns)
        elif place.node is None:
            syscall.error = errno.ENOENT
        else:
            syscall.error = _error_by_the_files(syscall, place) or UNKNOWN_ERROR
        self._record(syscall, None, place if syscall.error else None)

    def leader_ended(self, pid: int, *, with_its_process: bool) -> None:
        """Settle the process's execs. An exec by another thread ends the leader too."""
        for tid, returned in list(self.awaited.items()):
            is_over = with_its_process or _report_can_be_lost(returned)
            if returned.syscall.task.process.pid == pid and is_over and tid in self.awaited:
                self.settle(tid)

    def settle_all(self) -> None:
        while self.awaited:
            self.settle(next(iter(self.awaited)))

    def _undecided(self, task: Task, time_ns: int = 0) -> None:
        self._processes.gap("gvisor_report", UNDECIDED, ("process.exec",), task.process, time_ns)

    def _record(
        self, syscall: FinishedSyscall, binary: str | None, place: Place | None = None
    ) -> None:
        task, texts, index = syscall.task, syscall.texts, syscall.spec.logged.index("p")
        place = place or _program_of(syscall)
        exe = None
        if binary and not syscall.error and not binary.startswith(BY_DESCRIPTOR):
            exe = syscall.resolver.tree.recorded(binary)
            exe = memfd_name(exe) or (exe if exe == place.path else exe.removesuffix(DELETED))
            # The kernel's name for the file is better than the model's.
            if exe.startswith("/") and not task.location.mounts.altered:
                place.path, place.sure = exe, True
        event = self._processes.exec(
            task.process,
            syscall.time_ns,
            exe=exe or place.path,
            argv=strings_in(texts[index + 1]) if texts else None,
            traceparent=variable_in(texts[index + 2], "TRACEPARENT") if texts else None,
            error=syscall.error,
        )
        place.describe(event)
        event.cwd = task.location.cwd.path if task.location.cwd else None
        if event.cwd is None or syscall.resolver.is_garbled(event.cwd):
            event.flag("unresolved")
        if not syscall.error:
            event.interpreter = interpreter_of(syscall.resolver, task, place)
            self.drops_expected += binary is None and _is_large(syscall)
            self._take_over(task, syscall.time_ns)

    def _take_over(self, task: Task, time_ns: int) -> None:
        """Whichever thread calls exec takes over the process's id."""
        for tid, rival in list(self.awaited.items()):
            # Of two threads that load a program at once, either may be the one that runs.
            if rival.syscall.task.process is task.process and rival.place.node:
                del self.awaited[tid]
                self._undecided(task, time_ns)
        task.fds = task.fds.copy(for_exec=True)
        self._tasks.pop(task.tid, None)
        task.tid = task.process.pid
        self._tasks[task.tid] = task


def _program_of(syscall: FinishedSyscall) -> Place:
    index = syscall.spec.logged.index("p")
    return syscall.place(index, follow=True, flags=syscall.values[4] if index else 0)


def _is_large(syscall: FinishedSyscall) -> bool:
    return sum(map(len, syscall.texts or ())) > _LARGE_CHARS


def _report_can_be_lost(returned: _Returned) -> bool:
    syscall, path = returned.syscall, returned.place.path or ""
    if syscall.texts is None or _is_large(syscall):
        return True
    return any(map(_NOT_UTF8.search, (path, *syscall.texts)))


def _error_by_the_files(syscall: FinishedSyscall, place: Place) -> int:
    """Work out the errno from the files. gVisor logs none for a missing or empty one."""
    resolver, task = syscall.resolver, syscall.task
    for _ in range(_MAX_INTERPRETERS):
        if not place.sure:
            break
        if place.node is None:
            # Another program may have added it to a shared folder since that was listed.
            is_new = place.folder and place.folder.shared and _start_of_file(place) is not None
            if not is_new:
                return errno.ENOENT
        start = _start_of_file(place)
        if start is None:
            break
        if not (interpreter := _INTERPRETER.match(start)):
            return 0 if start else errno.ENOEXEC
        cwd = resolver.start_of(task, AT_FDCWD)
        place = resolver.resolve(task, cwd, decode(interpreter[1]), follow=True, succeeded=False)
    return UNKNOWN_ERROR


def interpreter_of(resolver: Resolver, task: Task, place: Place) -> str | None:
    """gVisor names only the script, so its first line is read here, if the host has the file."""
    found = None
    while (start := _start_of_file(place) if place.sure else None) is not None:
        if not (line := _INTERPRETER.match(start)):
            return found
        if found:  # a script that runs a script: there is no room for both
            break
        cwd = resolver.start_of(task, AT_FDCWD)
        place = resolver.resolve(task, cwd, decode(line[1]), follow=True, succeeded=False)
        found = place.path
    return UNKNOWN_INTERPRETER


def _start_of_file(place: Place) -> bytes | None:
    folder = place.folder and place.folder.host_path()
    return host_files.first_bytes(f"{folder}/{place.name}") if folder else None
