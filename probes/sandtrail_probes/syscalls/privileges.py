"""Attempts to change user, namespace or mounts, or to trace a process."""

import errno
from collections.abc import Callable
from typing import Final

from sandtrail_probes.attribution.process_table import ProcessTable
from sandtrail_probes.state.processes import errno_name
from sandtrail_probes.state.syscall_table import ID_COUNTS, signed
from sandtrail_probes.state.tasks import CLONE_ANY_NAMESPACE
from sandtrail_probes.syscalls.finished import FinishedSyscall

_TRACEME: Final = 0
_PTRACE_REQUESTS_THAT_ATTACH: Final = (_TRACEME, 16, 0x4206)  # and ATTACH, SEIZE
_REMOUNTS: Final = ("mount", "umount2", "pivot_root", "chroot", "setns", "move_mount", "fsmount")
_OPEN_TREE_CLONE: Final = 1


class PrivilegeSyscalls:
    """Records `process.privilege` events, and notes when a task's mounts have changed."""

    def __init__(
        self, processes: ProcessTable, confirms_an_attach: Callable[[], bool] = lambda: True
    ) -> None:
        self._processes = processes
        self._confirms_an_attach = confirms_an_attach
        self.handlers: dict[str, Callable[[FinishedSyscall], None]] = {
            **dict.fromkeys(["clone", "clone3", "fork", "vfork"], self._clone_failed),
            **dict.fromkeys(ID_COUNTS, self._set_id),
            **dict.fromkeys(["setgroups", "process_vm_readv", "process_vm_writev"], self.attempt),
            **dict.fromkeys(_REMOUNTS, self._remount),
            **dict.fromkeys(["fsopen", "fspick", "pidfd_getfd"], self.attempt),
            "open_tree": self._open_tree,
            "unshare": self._unshare,
            "ptrace": self._ptrace,
        }

    def attempt(self, syscall: FinishedSyscall, *, is_confirmed: bool = True) -> None:
        process, time_ns = syscall.task.process, syscall.time_ns
        event = self._processes.record(process, "process.privilege", time_ns, syscall.error)
        event.operation = syscall.spec.name
        if not is_confirmed:
            event.flag("unconfirmed")

    def _set_id(self, syscall: FinishedSyscall) -> None:
        """Record only a change or a failure: programs often set the ids that they have."""
        name, process = syscall.spec.name, syscall.task.process
        asked = {signed(value) for value in syscall.values[: ID_COUNTS[name]]} - {-1}
        if name.endswith("gid"):
            changes = asked - {syscall.gid if process.gid is None else process.gid}
            process.gid = syscall.gid
        else:
            changes = asked - {process.uid}
            process.update(uid=syscall.uid)
        if changes or syscall.error:
            self.attempt(syscall)

    def _clone_failed(self, syscall: FinishedSyscall) -> None:
        if errno_name(syscall.error) in (None, "EINTR", "ENOSYS"):
            return  # the C library tries clone3 first, and falls back
        flags = syscall.values[0] if syscall.spec.name == "clone" else 0
        if flags & CLONE_ANY_NAMESPACE or syscall.error == errno.EPERM:
            self.attempt(syscall)
        else:
            self._processes.fork_failed(syscall.task.process, syscall.time_ns, syscall.error)

    def _remount(self, syscall: FinishedSyscall) -> None:
        self.attempt(syscall)
        if not syscall.error:
            syscall.task.location.mounts.altered = True

    def _open_tree(self, syscall: FinishedSyscall) -> None:
        """A clone is a mount of its own, in which the kernel names files from the clone's root."""
        (self._remount if syscall.values[2] & _OPEN_TREE_CLONE else self.attempt)(syscall)

    def _unshare(self, syscall: FinishedSyscall) -> None:
        if syscall.values[0] & CLONE_ANY_NAMESPACE:
            self.attempt(syscall)
        if not syscall.error:
            syscall.task.unshare(syscall.values[0])

    def _ptrace(self, syscall: FinishedSyscall) -> None:
        if (request := syscall.values[0]) in _PTRACE_REQUESTS_THAT_ATTACH:
            is_known = syscall.error or request == _TRACEME or self._confirms_an_attach()
            self.attempt(syscall, is_confirmed=bool(is_known))
