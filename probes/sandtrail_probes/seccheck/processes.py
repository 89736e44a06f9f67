"""Forks and exits, and the descriptors that processes inherit."""

import errno
import os
from collections.abc import Callable

from sandtrail_probes.attribution.process_table import ProcessTable
from sandtrail_probes.seccheck.messages import Message
from sandtrail_probes.state.tasks import CLONE_ANY_NAMESPACE, CLONE_FILES, Nameless, Task
from sandtrail_probes.syscalls.finished import FinishedSyscall

_CLOSE_RANGE_UNSHARE, _CLOSE_RANGE_CLOEXEC = 2, 4


class ProcessSyscalls:
    """Keeps the tasks and their descriptor tables in step with the sandbox."""

    def __init__(self, processes: ProcessTable, tasks: dict[int, Task]) -> None:
        self._processes = processes
        self._tasks = tasks
        self.handlers: dict[str, Callable[[FinishedSyscall], None]] = {
            **dict.fromkeys(["openat2", "io_uring_setup"], self._unreadable),
            "memfd_create": self._memfd,
            "close_range": self._close_range,
        }

    def clone(self, task: Task, message: Message) -> None:
        process, time_ns = task.process, message.context.time
        if message.flags & CLONE_ANY_NAMESPACE:
            self._processes.record(process, "process.privilege", time_ns).operation = "clone"
        if message.tid == message.pid:
            process = self._processes.fork(process, message.pid, time_ns)
        self._tasks[message.tid] = task.clone(message.tid, process, message.flags)

    def thread_exit(self, task: Task, _: Message) -> None:
        if task.tid != task.process.pid:
            self._tasks.pop(task.tid, None)

    def process_exit(self, _: Task, message: Message) -> None:
        self._tasks.pop(message.context.pid, None)
        self._processes.exit(message.context.pid, message.context.time, message.status)

    def pipe(self, task: Task, message: Message) -> None:
        if not message.exit.errno:
            for fd in (message.reader, message.writer):
                task.fds.put(fd, Nameless(), message.flags)

    def _unreadable(self, syscall: FinishedSyscall) -> None:
        if syscall.error not in (errno.ENOSYS, errno.EPERM):
            reason = f"gVisor does not report what {syscall.spec.name} does"
            process, kinds = syscall.task.process, syscall.spec.kinds
            self._processes.gap("blind_spot", reason, kinds, process, syscall.time_ns)

    def _memfd(self, syscall: FinishedSyscall) -> None:
        if not syscall.error:
            syscall.task.fds.put(syscall.result, Nameless(), os.O_CLOEXEC * (syscall.values[1] & 1))

    def _close_range(self, syscall: FinishedSyscall) -> None:
        if syscall.error:
            return
        first, last, flags = (value & 0xFFFFFFFF for value in syscall.values[:3])
        if flags & _CLOSE_RANGE_UNSHARE:
            syscall.task.unshare(CLONE_FILES)
        fds = syscall.task.fds
        for fd in [fd for fd in fds.open if first <= fd <= last]:
            fds.put(fd, fds.open[fd] if flags & _CLOSE_RANGE_CLOEXEC else None, os.O_CLOEXEC)
