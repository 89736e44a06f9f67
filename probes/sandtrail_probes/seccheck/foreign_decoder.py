"""Decodes one container of a sandbox that something else launched, without its log or files."""

import time
from typing import Final

from sandtrail.model.events import EFFECT_KINDS, FILE_KINDS, GapCode
from sandtrail.model.text import decode
from sandtrail_probes.attribution.process_table import ProcessTable
from sandtrail_probes.seccheck.decoder import INIT_PID, Decoder, by_message_type
from sandtrail_probes.seccheck.execs import BY_DESCRIPTOR, UNDECIDED
from sandtrail_probes.seccheck.messages import TYPE_NUMBERS, Message
from sandtrail_probes.state.file_tree import FileTree
from sandtrail_probes.state.processes import UNKNOWN_ERROR
from sandtrail_probes.state.syscall_table import AT_FDCWD
from sandtrail_probes.state.tasks import Task
from sandtrail_probes.syscalls.finished import memfd_name

_UNSEEN_KINDS: Final = (*(kind for kind in FILE_KINDS if kind != "file.open"), "net.send")
_TRACEPARENT: Final = b"TRACEPARENT="


class ForeignDecoder(Decoder):
    """Records opens, execs and sockets from typed points alone. The rest is a declared gap."""

    def __init__(self, processes: ProcessTable) -> None:
        super().__init__(processes, FileTree(None, lambda path: None))
        self.init_exited = False  # the sandbox's pid 1, if that is in this container
        self._has_started = False
        self._init_was_replaced = False
        # These three are by thread. See `execs` for the two orders of an exec's reports.
        self._loads: dict[int, Message] = {}
        self._awaited = {}
        self._can_report_its_load: set[int] = set()
        self._by_type |= by_message_type(
            {"Start": self._start, "Exec": self._exec, "ThreadExit": self._thread_exit}
        )
        processes.own_events = None
        del self._tasks[INIT_PID], processes.by_pid[INIT_PID]  # it may be another container's
        for reason, kinds in [
            (f"this mode cannot see {', '.join(_UNSEEN_KINDS)}", _UNSEEN_KINDS),
            ("this mode cannot follow symlinks, so paths are as spelled", ("file.open",)),
        ]:
            processes.gap("blind_spot", reason, kinds)

    @property
    def has_ended(self) -> bool:
        return self.init_exited or not self.processes.by_pid

    @property
    def is_over(self) -> bool:
        """Whether nothing more can come. If its start was not seen, it may have idle processes."""
        return self._has_started and not self.processes.by_pid

    def add_thread(self, tid: int, *, is_reported: bool) -> None:
        """Add a thread, if it is new, before its message. `runsc exec` reports no start."""
        if tid not in self._tasks:
            task = self._adopt(tid)
            if not is_reported:
                reason = "gVisor did not report this process's command, as with `kubectl exec`"
                self._gap(task, reason, ("process.exec",), 1, "blind_spot")

    def note_loss(self, code: GapCode, reason: str, lost: int | None = None) -> None:
        self.link_lost = True
        self._gap(None, reason, EFFECT_KINDS, lost, code)

    def _settle_execs(self, message_type: int, tid: int, its_pid: int) -> None:
        for waiting in list(self._awaited):
            pid = self._tasks[waiting].process.pid if waiting in self._tasks else None
            if message_type == TYPE_NUMBERS["ProcessExit"]:
                is_over = pid == its_pid
            else:  # an exec by another thread ends the leader
                has_ended = message_type == TYPE_NUMBERS["ThreadExit"] and pid == tid
                is_over = has_ended and waiting not in self._can_report_its_load
            if is_over or waiting == tid:
                self._settle_exec(waiting)

    def settle(self) -> None:
        for tid in list(self._awaited):
            self._settle_exec(tid)

    def _account_for(self, drops: int) -> None:
        """The count is the whole sandbox's, so `PodDecoder` does this."""

    def _adopt(self, tid: int) -> Task:
        task = self._add_own_task(tid)
        task.process.housekeeping = False
        return task

    def _start(self, task: Task, message: Message) -> None:
        if self._has_started and not message.context.container:
            self.note_loss(
                "blind_spot",
                "another container's events are mixed into this record; "
                "renew runsc's settings with `sandtrail listen --config`",
            )
        self._has_started = True
        self._record_exec(task, message, message.argv[0] if message.argv else b"", message, 0)

    def _loaded(self, task: Task, message: Message) -> None:
        if returned := self._awaited.pop(task.tid, None):
            self._end_exec(task, returned, message, 0)
        else:
            self._loads[task.tid] = message

    def _exec(self, task: Task, message: Message) -> None:
        if not message.has_returned:
            self._can_report_its_load.add(task.tid)
            return
        self._entered.pop(task.tid, None)
        loaded, error = self._loads.pop(task.tid, None), message.exit.errno
        self._execs.loads_first |= loaded is not None
        if error or self._execs.loads_first:
            self._end_exec(task, message, loaded, error)
        else:
            self._awaited[task.tid] = message

    def _settle_exec(self, tid: int) -> None:
        """Record an exec whose load will not be reported. Only the log would say why."""
        returned, has_failed = self._awaited.pop(tid), tid in self._can_report_its_load
        if task := self._tasks.get(tid):
            if not has_failed:
                self._gap(task, UNDECIDED, ("process.exec",))
            self._end_exec(task, returned, None, UNKNOWN_ERROR if has_failed else 0)

    def _end_exec(self, task: Task, message: Message, loaded: Message | None, error: int) -> None:
        self._can_report_its_load.discard(task.tid)
        self._record_exec(task, message, message.name, loaded, error)
        if not error:
            task.fds = task.fds.copy(for_exec=True)
            if task.process.pid == INIT_PID != task.tid:
                self._init_was_replaced = INIT_PID in self._tasks
            self._tasks[task.process.pid], task.tid = self._tasks.pop(task.tid), task.process.pid

    def _record_exec(
        self, task: Task, message: Message, name: bytes, loaded: Message | None, error: int
    ) -> None:
        context, env = message.context, loaded.env if loaded else []
        cwd = decode(getattr(message, "cwd", b"") or context.cwd)
        start = self.resolver.start_of(task, AT_FDCWD, cwd)
        binary, spelled = decode(getattr(loaded, "binary", b"")), decode(name)
        if (held := decode(getattr(message, "folder", b""))) and not spelled.startswith("/"):
            spelled = f"{held}/{spelled}" if spelled else held
        place = self.resolver.resolve(task, start, spelled, follow=True, succeeded=not error)
        if binary and not binary.startswith(BY_DESCRIPTOR):
            place.path = memfd_name(binary) or binary
        elif memfd := memfd_name(spelled):
            place.path = memfd
        elif (binary and not held) or not (held or "/" in spelled):  # or found along PATH
            place.path, place.sure = binary or spelled, False
        task.process.update(uid=context.credentials.uid)
        claims = (decode(v[len(_TRACEPARENT) :]) for v in env if v.startswith(_TRACEPARENT))
        event = self.processes.exec(
            task.process,
            context.time or time.time_ns(),
            exe=place.path,
            argv=[decode(argument) for argument in message.argv],
            traceparent=next(claims, None),
            error=error,
        )
        place.describe(event)
        event.cwd = cwd

    def _left_an_exec(self, task: Task) -> None:
        self._exec_was_discarded(task)

    def _thread_exit(self, task: Task, message: Message) -> None:
        if task.tid == INIT_PID and self._init_was_replaced:
            self._init_was_replaced = False  # the thread that had this id before an exec
            return
        if task.tid in self._entered:
            self._exec_was_discarded(task)
        if task.process.pid == INIT_PID:  # gVisor reports only its threads' exits
            del self._tasks[task.tid]
            if not any(other.process is task.process for other in self._tasks.values()):
                self.init_exited = True
                self.processes.exit(INIT_PID, message.context.time, message.status)
        elif task.tid != task.process.pid:
            self._tasks.pop(task.tid, None)

    def _exec_was_discarded(self, task: Task) -> None:
        del self._entered[task.tid]
        self._loads.pop(task.tid, None)
        self._can_report_its_load.discard(task.tid)
        self._gap(task, "gVisor discarded the report of an exec", ("process.exec",), 1)
