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

    def attempt(self, call: FinishedSyscall, *, is_confirmed: bool = True) -> None:
        process = call.task.process
        event = self._processes.record(process, "process.privilege", call.time_ns, call.error)
        event.operation = call.syscall.name
        if not is_confirmed:
            event.flag("unconfirmed")

    def _set_id(self, call: FinishedSyscall) -> None:
        """Programs set the ids they already have all the time; that is no attempt at anything."""
        name, process = call.syscall.name, call.task.process
        asked = {signed(value) for value in call.values[: ID_COUNTS[name]]} - {-1}
        if name.endswith("gid"):
            changes = asked - {call.gid if process.gid is None else process.gid}
            process.gid = call.gid
        else:
            changes = asked - {process.uid}
            process.update(uid=call.uid)
        if changes or call.error:
            self.attempt(call)

    def _clone_failed(self, call: FinishedSyscall) -> None:
        if errno_name(call.error) in (None, "EINTR", "ENOSYS"):
            return  # the C library tries clone3 first, and falls back
        wants_a_namespace = call.syscall.name == "clone" and call.values[0] & CLONE_ANY_NAMESPACE
        if wants_a_namespace or call.error == errno.EPERM:
            self.attempt(call)
        else:
            self._processes.fork_failed(call.task.process, call.time_ns, call.error)

    def _remount(self, call: FinishedSyscall) -> None:
        self.attempt(call)
        if not call.error:
            call.task.location.mounts.altered = True

    def _open_tree(self, call: FinishedSyscall) -> None:
        """A clone is a mount of its own, in which the kernel names files from the clone's root."""
        (self._remount if call.values[2] & _OPEN_TREE_CLONE else self.attempt)(call)

    def _unshare(self, call: FinishedSyscall) -> None:
        if call.values[0] & CLONE_ANY_NAMESPACE:
            self.attempt(call)
        if not call.error:
            call.task.unshare(call.values[0])

    def _ptrace(self, call: FinishedSyscall) -> None:
        if call.values[0] in _PTRACE_REQUESTS_THAT_ATTACH:
            is_known = call.error or call.values[0] == _TRACEME or self._confirms_an_attach()
            self.attempt(call, is_confirmed=bool(is_known))
