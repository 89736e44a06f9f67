"""Decodes a sandbox that has no init of Sandtrail's, whose commands an engine starts."""

from collections.abc import Callable
from typing import NamedTuple

from sandtrail_probes.attribution.process_table import ProcessTable
from sandtrail_probes.seccheck.decoder import INIT_PID, Decoder, by_message_type
from sandtrail_probes.seccheck.execs import interpreter_of
from sandtrail_probes.seccheck.messages import Message
from sandtrail_probes.seccheck.strace_log import StraceLog
from sandtrail_probes.state.file_tree import FileTree
from sandtrail_probes.state.paths import Place
from sandtrail_probes.state.processes import Call
from sandtrail_probes.state.syscall_table import AT_FDCWD
from sandtrail_probes.state.tasks import Task


class Started(NamedTuple):
    """A command as the engine asked for it. gVisor reports no exec for its first process."""

    call: Call
    argv: list[str]
    cwd: str
    search_path: str
    uid: int
    traceparent: str | None
    time_ns: int


class ContainerDecoder(Decoder):
    """Asks `command_of` about each process that no fork explains."""

    def __init__(
        self, processes: ProcessTable, tree: FileTree, log: StraceLog | None = None
    ) -> None:
        super().__init__(processes, tree, log)
        self.first_pid: int | None = INIT_PID
        self.command_of: Callable[[int], Started | None] = lambda pid: None
        self.has_started = self.has_exited = False
        self._last_exit: tuple[int, int] | None = None  # time and status, of a thread of pid 1
        self._leader_has_exited = False
        self._by_type |= by_message_type({"Start": self._start, "ThreadExit": self._thread_exit})
        processes.own_events = None
        del self._tasks[INIT_PID], processes.by_pid[INIT_PID]

    def begin(self, pid: int) -> Task | None:
        """Record the start of the engine's command with that pid, if there is one."""
        if not (started := self.command_of(pid)):
            return None
        task, resolver = self._add_own_task(pid), self.resolver
        self.processes.launch(pid, started.call, started.uid)
        task.process.update(traceparent=started.traceparent)
        task.location.cwd = resolver.mount_point(started.cwd)
        place = self._program(task, started)
        event = self.processes.exec(
            task.process, started.time_ns, exe=place.path, argv=started.argv,
            traceparent=started.traceparent,
        )  # fmt: skip
        place.describe(event)
        event.cwd, event.interpreter = task.location.cwd.path, interpreter_of(resolver, task, place)
        return task

    def finish(self) -> None:
        """gVisor reports only the exits of pid 1's threads, and an exec can end some of those."""
        self.settle()
        first = self.processes.by_pid.get(INIT_PID)
        others = (task for task in self.tasks if task.process is first and task.tid != INIT_PID)
        if self._last_exit and self._leader_has_exited and not any(others):
            self.has_exited = True
            self.processes.exit(INIT_PID, *self._last_exit)
        super().finish()

    def _program(self, task: Task, started: Started) -> Place:
        name, resolver = started.argv[0], self.resolver
        folders = [] if "/" in name else started.search_path.split(":")
        for spelled in [f"{folder or '.'}/{name}" for folder in folders] or [name]:
            start = resolver.start_of(task, AT_FDCWD)
            place = resolver.resolve(task, start, spelled, follow=True, succeeded=False)
            if place.node and place.node.children is None:
                return place
        return Place(name, sure=False)

    def _adopt(self, tid: int) -> Task:
        return self.begin(tid) or super()._adopt(tid)

    def _adopt_at_its_exit(self, tid: int) -> Task | None:
        return self.begin(tid)

    def _start(self, task: Task, message: Message) -> None:
        self.has_started = True

    def _thread_exit(self, task: Task, message: Message) -> None:
        if task.process.pid == INIT_PID:
            self._last_exit = message.context.time, message.status
            self._leader_has_exited |= task.tid == INIT_PID
        if task.tid != task.process.pid:
            self._tasks.pop(task.tid, None)
