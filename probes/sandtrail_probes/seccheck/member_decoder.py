"""Decodes a pod that the runtime launched: one stream and one log, and a decoder per container."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Final, Literal

from sandtrail.model.events import EFFECT_KINDS
from sandtrail_probes import native
from sandtrail_probes.attribution.process_table import ProcessTable
from sandtrail_probes.seccheck.container_decoder import ContainerDecoder
from sandtrail_probes.seccheck.decoder import by_message_type
from sandtrail_probes.seccheck.messages import TYPE_NUMBERS, Message
from sandtrail_probes.seccheck.strace_log import StraceLog
from sandtrail_probes.state.file_tree import FileTree
from sandtrail_probes.state.tasks import Task
from sandtrail_probes.syscalls.finished import FinishedSyscall

_CLONE_NEWPID: Final = 0x20000000
_START, _CLONE = TYPE_NUMBERS["Start"], TYPE_NUMBERS["Clone"]
_EXITS: Final = (TYPE_NUMBERS["ThreadExit"], TYPE_NUMBERS["ProcessExit"])
_KNOWN_TYPES: Final = frozenset(TYPE_NUMBERS.values())


class MemberDecoder(ContainerDecoder):
    """For a pod's container other than the pause container."""

    def __init__(
        self,
        processes: ProcessTable,
        tree: FileTree,
        log: StraceLog,
        pid_namespace: Literal["own", "shared"] | None,
    ) -> None:
        super().__init__(processes, tree, log)
        self.first_pid, self._has_its_own_pids = None, pid_namespace == "own"
        self._has_deeper_pids = False  # the log has only the id in a thread's innermost namespace
        if pid_namespace:
            self.resolver.outer_pid = self._outer_pid
            for name in ("unshare", "setns"):
                self._by_syscall[name] = partial(self._changed_namespaces, self._by_syscall[name])
            self._by_type |= by_message_type(
                {"Clone": partial(self._cloned, self._by_type[_CLONE])}
            )

    def _outer_pid(self, inner: int) -> int | None:
        if inner == 1 and self._has_its_own_pids:
            return self.first_pid
        found = (tid for tid in self._tasks if self.log.inner_ids.get(tid) == inner)
        return None if self._has_deeper_pids else next(found, None)

    def _changed_namespaces(
        self, handle: Callable[[FinishedSyscall], None], syscall: FinishedSyscall
    ) -> None:
        self._has_deeper_pids |= not syscall.error
        handle(syscall)

    def _cloned(
        self, handle: Callable[[Task, Message], None], task: Task, message: Message
    ) -> None:
        self._has_deeper_pids |= bool(message.flags & _CLONE_NEWPID)
        handle(task, message)

    def _thread_exit(self, task: Task, message: Message) -> None:
        self.log.inner_ids.pop(task.tid, None)
        super()._thread_exit(task, message)

    def join(self, first_pid: int, drops: int) -> None:
        """Its start has been reported. What was dropped before that was not its own."""
        self.first_pid, self._drops_explained = first_pid, drops

    def note_drops(self, drops: int) -> None:
        if self.first_pid and drops > self._drops_explained:
            self._account_for(drops)

    def decode(self, packets: Sequence[bytes]) -> None:
        super().decode(packets)
        self.has_exited = self.has_started and self.first_pid not in self.processes.by_pid


class PauseDecoder(ContainerDecoder):
    """For the pause container. It gets the whole stream, and hands each member its part."""

    def __init__(self, processes: ProcessTable, tree: FileTree, container_id: str) -> None:
        super().__init__(processes, tree)
        self.members: dict[bytes, MemberDecoder] = {}
        self._own_ids = (container_id.encode(), b"")
        self._strangers: set[bytes] = set()

    def decode(self, packets: Sequence[bytes]) -> None:
        parts: dict[bytes, list[bytes]] = {}
        drops = 0
        for packet in packets:
            try:
                message_type, drops, tid, container = native.envelope_of(packet)
            except ValueError:
                for decoder in (self, *self.members.values()):  # it may be any one's
                    decoder.note_an_undecodable_message()
                continue
            if message_type not in _KNOWN_TYPES:
                continue
            if member := self.members.get(container):
                if message_type == _START:
                    member.join(tid, drops)
            elif container not in self._own_ids:
                if message_type not in _EXITS:  # a zombie's comes again with each new parent
                    self._note_a_stranger(container)
                continue
            parts.setdefault(container, []).append(packet)
        for container_id, part in parts.items():
            member = self.members.get(container_id)
            (member.decode if member else super().decode)(part)
        for member in self.members.values():
            member.note_drops(drops)

    def _note_a_stranger(self, container_id: bytes) -> None:
        if container_id not in self._strangers:
            self._strangers.add(container_id)
            reason = "a container that has no open record is running in this pod"
            self.processes.gap("blind_spot", reason, EFFECT_KINDS)
