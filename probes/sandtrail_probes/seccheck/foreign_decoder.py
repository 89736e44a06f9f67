"""Decodes a gVisor sandbox that something else launched, without its log or its files."""

import time
from collections.abc import Callable
from typing import Final

from sandtrail.events import FILE_KINDS
from sandtrail.text import decode
from sandtrail_probes.calls.syscalls import AT_FDCWD
from sandtrail_probes.calls.tasks import Task
from sandtrail_probes.file_tree import FileTree
from sandtrail_probes.processes import ProcessTable
from sandtrail_probes.seccheck.decoder import INIT_PID, Decoder
from sandtrail_probes.seccheck.messages import Message

_UNSEEN_KINDS: Final = (*(kind for kind in FILE_KINDS if kind != "file.open"), "net.send")
_TRACEPARENT: Final = b"TRACEPARENT="


class ForeignDecoder(Decoder):
    OPENING_GAPS: Final = 2

    def __init__(self, processes: ProcessTable) -> None:
        super().__init__(processes, FileTree(None, lambda path: None))
        self.container_id: str | None = None
        self.init_exited = False
        self._loaded: dict[int, Message] = {}
        processes.by_pid[INIT_PID].housekeeping = False
        for reason, kinds in [
            (f"this mode cannot see {', '.join(_UNSEEN_KINDS)}", _UNSEEN_KINDS),
            ("this mode cannot follow symlinks, so paths are as spelled", ("file.open",)),
        ]:
            processes.gap(None, time.time_ns(), reason, kinds)

    def _further_handlers(self) -> dict[str, Callable[[Task, Message], None]]:
        return {
            "Start": self._start,
            "Loaded": lambda task, message: self._loaded.__setitem__(task.tid, message),
            "Exec": self._exec,
            "ThreadExit": self._thread_exit,
        }

    def _adopt(self, tid: int) -> Task:
        """`runsc exec` starts processes without a report."""
        task = self._add_own_task(tid)
        task.process.housekeeping = False
        return task

    def _start(self, task: Task, message: Message) -> None:
        self.container_id = self.container_id or decode(message.id)
        self._record_exec(task, message, message.argv[0] if message.argv else b"", message, 0)

    def _exec(self, task: Task, message: Message) -> None:
        self._entered.pop(task.tid, None)
        loaded, error = self._loaded.pop(task.tid, None), message.exit.errno
        self._record_exec(task, message, message.name, loaded, error)
        if not error:
            task.fds = task.fds.copy(for_exec=True)
            self._tasks[task.process.pid], task.tid = self._tasks.pop(task.tid), task.process.pid

    def _record_exec(
        self, task: Task, message: Message, name: bytes, loaded: Message | None, error: int
    ) -> None:
        context, env = message.context, loaded.env if loaded else []
        cwd = decode(getattr(message, "cwd", b"") or context.cwd)
        start = self.resolver.start_of(task, AT_FDCWD, cwd)
        place = self.resolver.resolve(task, start, decode(name), follow=True, succeeded=not error)
        if binary := decode(getattr(loaded, "binary", b"")):
            place.path = binary
        elif b"/" not in name:  # the runtime looked for it along PATH
            place.path, place.sure = decode(name), False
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

    def _raw(self, task: Task, message: Message) -> None:
        if (unanswered := self._entered.get(task.tid)) and unanswered.kinds == ("process.exec",):
            self._exec_was_discarded(task)
        super()._raw(task, message)

    def _thread_exit(self, task: Task, message: Message) -> None:
        if task.tid in self._entered:
            self._exec_was_discarded(task)
        if task.tid == INIT_PID:  # which has no parent to notify
            self.init_exited = True
            self.processes.exit(INIT_PID, message.context.time, message.status)
        elif task.tid != task.process.pid:
            self._tasks.pop(task.tid, None)

    def _exec_was_discarded(self, task: Task) -> None:
        del self._entered[task.tid]
        self._gap(task, "gVisor discarded the report of an exec", ("process.exec",), 1)
