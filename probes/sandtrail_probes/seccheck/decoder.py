"""Joins gVisor's two streams into events, and accounts for whatever is missing from either."""

import os
from collections.abc import Callable, Collection, Sequence
from typing import Any, Final

from sandtrail.model.events import EFFECT_KINDS, GapCode
from sandtrail_probes import native
from sandtrail_probes.attribution.process_table import ProcessTable
from sandtrail_probes.seccheck import proof, unread_syscalls
from sandtrail_probes.seccheck.execs import Execs
from sandtrail_probes.seccheck.messages import TYPE_NUMBERS, Message, parse
from sandtrail_probes.seccheck.processes import ProcessSyscalls
from sandtrail_probes.seccheck.sockets import SocketSyscalls
from sandtrail_probes.seccheck.strace_log import StraceLog
from sandtrail_probes.state import syscall_table
from sandtrail_probes.state.file_tree import FileTree
from sandtrail_probes.state.paths import Resolver
from sandtrail_probes.state.processes import Process
from sandtrail_probes.state.syscall_table import SyscallSpec, signed
from sandtrail_probes.state.tasks import Descriptors, Location, Mounts, Nameless, Task
from sandtrail_probes.syscalls.files import file_handlers
from sandtrail_probes.syscalls.finished import FinishedSyscall
from sandtrail_probes.syscalls.privileges import PrivilegeSyscalls

INIT_PID: Final = 1
_PROCESS_EXIT: Final = TYPE_NUMBERS["ProcessExit"]
_EXITS: Final = (TYPE_NUMBERS["ThreadExit"], _PROCESS_EXIT)
_MAKES_LINKS: Final = {("file.symlink",), ("file.link",), ("file.rename",)}
_CHANGES_NAMES: Final = {*_MAKES_LINKS, ("file.open",), ("file.delete",), ("file.mkdir",)}
_Handler = Callable[[Task, Message], None]


def by_message_type(handlers: dict[str, _Handler]) -> dict[int, _Handler]:
    return {TYPE_NUMBERS[name]: handler for name, handler in handlers.items()}


class Decoder:
    """Turns the packets of a sandbox that Sandtrail launched into events.

    Feed `log` before each `decode`: a syscall's log record is written before its packet.
    The loop is in native/seccheck.c, which uses the private attributes and methods by name.
    """

    _specs = syscall_table.BY_NUMBER
    # The preinit's. The model has their results from the start.
    _preparations = frozenset(["mkdir", "mkdirat", "symlink", "symlinkat", "mount", "umount2"])

    def __init__(
        self, processes: ProcessTable, tree: FileTree, log: StraceLog | None = None
    ) -> None:
        self.log = log or StraceLog()
        self.processes = processes
        self.helpers_expected = 0  # Sandtrail's own, whose start gVisor does not report
        self._tasks: dict[int, Task] = {}
        self._entered: dict[int, SyscallSpec] = {}  # thread -> the syscall it is in
        self._open_flags: dict[int, int] = {}  # of that syscall, if it is an open
        self._proofs: set[str] = set()
        self._drops_explained = 0
        self._execs = Execs(processes, self._tasks, self.log)
        self._awaited: dict[int, Any] = self._execs.awaited
        processes.own_events = []
        self.link_lost = False
        self._first_mounts = Mounts()
        self.resolver = Resolver(tree, self._tasks, self._link_may_be_unseen, garbles=True)

        process = ProcessSyscalls(processes, self._tasks)
        self._sockets = sockets = SocketSyscalls(processes, self.resolver)
        self._by_syscall = {**file_handlers(processes), **process.handlers, **sockets.handlers}
        # A runsc that reports an exec before it tries it does so with a ptrace attach too.
        self._by_syscall |= PrivilegeSyscalls(processes, lambda: self._execs.loads_first).handlers
        self._by_syscall |= dict.fromkeys(["execve", "execveat"], self._execs.returned)
        handlers: dict[str, _Handler] = {
            "Start": lambda task, message: self._proofs.add("start"),
            "Clone": process.clone,
            "Loaded": self._loaded,
            "ThreadExit": process.thread_exit,
            "ProcessExit": process.process_exit,
            "Pipe": process.pipe,
            "Socket": sockets.socket,
            "SocketPair": sockets.socket_pair,
            "Connect": sockets.connect,
            "Bind": sockets.bind,
            "Accept": sockets.accept,
        }
        self._by_type = by_message_type(handlers)
        self._add_own_task(INIT_PID)

    def take_proof(self) -> str | None:
        """What is wrong with the record of the sandbox's first steps, if anything."""
        events, self.processes.own_events = self.processes.own_events, None
        for name in ("start", "open", "strace log"):
            if name not in self._proofs:
                return f"no {name} message came"
        step = None if events is None else proof.misread_step(events)
        return step and f"its report of {step} was not understood"

    @property
    def names_may_be_changing(self) -> bool:
        """Whether a syscall is under way that may already have made or removed a name."""
        return any(
            self._open_flags[tid] & os.O_CREAT
            if syscall.name in ("open", "openat")
            else syscall.kinds in _CHANGES_NAMES
            for tid, syscall in self._entered.items()
        )

    def changing(self, kinds: Collection[str]) -> list[tuple[Process, str, int | None]]:
        """The processes that are amid such a change, each with its kind and an open's flags."""
        found = []
        for tid, syscall in self._entered.items():
            flags = self._open_flags[tid] if syscall.name in ("open", "openat") else None
            writes = flags is None or native.access_of(flags)[0] == "write"
            if writes and syscall.kinds and syscall.kinds[0] in kinds and tid in self._tasks:
                found.append((self._tasks[tid].process, syscall.kinds[0], flags))
        return found

    @property
    def tasks(self) -> Collection[Task]:
        return self._tasks.values()

    def resume(self, tasks: dict[int, Task] | None = None) -> None:
        """Go on after a new runsc has restored the sandbox, which then reports no start."""
        self.log.clear()
        self._proofs, self.processes.own_events = {"start"}, None
        self._drops_explained = self._execs.drops_expected = 0
        if tasks is not None:
            self._tasks.clear()
            self._tasks.update(tasks)
            self.resolver.has_other_mounts = any(t.location.mounts.altered for t in self.tasks)

    def settle(self) -> None:
        """Decide every pending exec. Only for a sandbox that is paused or has ended."""
        self._execs.settle_all()

    def decode(self, packets: Sequence[bytes]) -> None:
        native.decode_packets(self, packets)

    def _settle_execs(self, message_type: int, tid: int, pid: int) -> None:
        if tid in self._execs.awaited:
            self._execs.settle(tid)
        if message_type == _PROCESS_EXIT:
            self._execs.leader_ended(pid, with_its_process=True)
        elif message_type in _EXITS:
            self._execs.leader_ended(tid, with_its_process=False)

    def _loaded(self, task: Task, message: Message) -> None:
        self._execs.loaded(task, message, is_in_the_syscall=task.tid in self._entered)

    def _parse(self, packet: bytes) -> Message | None:
        try:
            return parse(packet)
        except ValueError:
            return None

    def note_an_undecodable_message(self) -> None:
        self._gap(None, "gVisor sent a message that cannot be decoded", EFFECT_KINDS, 1)

    def finish(self) -> None:
        """End the stream, with a gap for each syscall that may or may not have had its effect."""
        self.settle()
        for tid, syscall in self._entered.items():
            task = self._tasks.get(tid)
            if syscall.kinds and task and not task.process.housekeeping:
                reason = f"the sandbox ended during a call to {syscall.name}"
                self._gap(task, reason, syscall.kinds, 1, "sandbox_death")
        self._entered.clear()

    def _open_was_discarded(self, task: Task) -> None:
        del self._entered[task.tid]
        reason = "gVisor discarded the report of an open, as it does if a name is not UTF-8"
        self._gap(task, reason, ("file.open",), 1)

    def _left_an_exec(self, task: Task) -> None:
        """The thread's next raw point has come. With the log, that is always the exec's own."""

    def _took_an_unread_syscall(self, task: Task, number: int) -> None:
        self.link_lost = True
        reason = f"gVisor does not report what {unread_syscalls.name_of(number)} does"
        self._gap(task, reason, EFFECT_KINDS, code="blind_spot")

    def _choose_a_reading(self, syscall: FinishedSyscall, found: list[list[str]]) -> None:
        """For an entry in the log that is missing, ambiguous or garbled."""
        task, spec = syscall.task, syscall.spec
        if len(found) > 1:
            found = [texts for texts in found if self._agrees_with_model(syscall, texts)]
        if len(found) == 1:
            syscall.texts = found[0]
        if not spec.kinds or spec.kinds == ("net.send",):
            return
        if syscall.texts is None:
            self.link_lost |= spec.kinds in _MAKES_LINKS and not syscall.error
            self._gap(task, f"gVisor's log of a call to {spec.name} is unreadable", spec.kinds)
        elif any(
            self.resolver.is_garbled(text) and kind != "v"
            for kind, text in zip(spec.logged, syscall.texts, strict=False)
        ):
            reason = f"gVisor replaced bytes that are not UTF-8 in a name given to {spec.name}"
            self._gap(task, reason, spec.kinds)

    def _agrees_with_model(self, syscall: FinishedSyscall, texts: list[str]) -> bool:
        for kind, value, text in zip(syscall.spec.logged, syscall.values, texts, strict=False):
            known = kind == "d" and self.resolver.start_of(syscall.task, signed(value)).node
            if known and known.path != self.resolver.tree.recorded(text):
                return False
        return True

    def _account_for(self, drops: int) -> None:
        lost, self._drops_explained = drops - self._drops_explained, drops
        # An oversized exec is counted as dropped, though the log has it, before it is settled.
        expected = self._execs.drops_expected
        in_flight = sum(spec.kinds == ("process.exec",) for spec in self._entered.values())
        if lost > expected + in_flight + len(self._execs.awaited):
            self.link_lost = True
            self._gap(None, "gVisor dropped messages", EFFECT_KINDS, lost - expected, "gvisor_drop")
        elif lost > expected:
            self._drops_explained -= lost - expected  # judged once that exec is settled
        self._execs.drops_expected = max(0, expected - lost)

    def _adopt(self, tid: int) -> Task:
        if self.helpers_expected:
            self.helpers_expected -= 1
            return self._add_own_task(tid)
        process = self.processes.adopt(tid)
        task = self._tasks[tid] = Task(tid, process, Location(None, Mounts()), Descriptors())
        self._gap(task, "a thread appeared whose start was not reported", ("process.fork",), 1)
        return task

    def _adopt_at_its_exit(self, tid: int) -> Task | None:
        """A zombie's exit is reported again when it gets a new parent."""
        return None

    def _add_own_task(self, pid: int) -> Task:
        process = self.processes.adopt(pid, housekeeping=True)
        fds = Descriptors(dict.fromkeys(range(3), Nameless()))
        location = Location(self.resolver.tree.root, self._first_mounts)
        self._tasks[pid] = Task(pid, process, location, fds)
        return self._tasks[pid]

    def _link_may_be_unseen(self) -> bool:
        return self.link_lost or any(s.kinds in _MAKES_LINKS for s in self._entered.values())

    def _gap(
        self,
        task: Task | None,
        reason: str,
        kinds: tuple[str, ...],
        lost: int | None = None,
        code: GapCode = "gvisor_report",
    ) -> None:
        self.processes.gap(code, reason, kinds, task.process if task else None, lost=lost)
