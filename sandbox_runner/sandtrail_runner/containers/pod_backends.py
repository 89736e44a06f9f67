"""gVisor for a pod: one sandbox, which the pause container makes and the others join."""

import contextlib
import json
import math
import os
import shlex
import signal
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Final

from sandtrail.model.errors import SandtrailError
from sandtrail_probes.seccheck.decoder import Decoder
from sandtrail_probes.seccheck.member_decoder import MemberDecoder, PauseDecoder
from sandtrail_probes.seccheck.source import SeccheckSource
from sandtrail_probes.state.file_tree import FileTree
from sandtrail_runner.backends.backend import Done, Launch
from sandtrail_runner.containers.backend import EnginesGvisor
from sandtrail_runner.containers.bundle import Bundle
from sandtrail_runner.containers.command_line import CommandLine
from sandtrail_runner.host import private_mounts

_KILLED: Final = 128 + signal.SIGKILL
_START_SECONDS: Final = 600
_CGROUPS: Final = "/sys/fs/cgroup"
_WITH_A_STARTER: Final = """
while read -r name; do (cd "../$name" && /bin/sh start &); done <starts >/dev/null 2>&1 &
exec "$@"
"""


class PodsGvisor(EnginesGvisor):
    """The pause container's."""

    decoder: PauseDecoder
    _is_a_pod = True

    def _make_the_decoder(self, tree: FileTree) -> PauseDecoder:
        return PauseDecoder(self._launch.processes, tree, self._asked.container)

    def _under_the_guard(self, create: list[str]) -> list[str]:
        """A process is guarded only by descent, and each container's `start` launches its gofer."""
        os.mkfifo(starts := self._launch.folder / "starts", 0o600)
        self._starts = os.open(starts, os.O_RDWR)  # the starter ends when this is closed
        return ["/bin/sh", "-c", _WITH_A_STARTER, "sandtrail-starter", *create]

    def run_under_the_guard(self, folder: Path, script: str) -> None:
        (folder / "start").write_text(script)
        os.write(self._starts, f"{folder.name}\n".encode())

    @property
    def shared(self) -> tuple[str, list[str], SeccheckSource[Decoder] | None]:
        return self._network, self._base_command(), self._source


class MembersGvisor(EnginesGvisor):
    """A further container's.

    The engine watches `waiter`, a process that exits with the status that it reads from `telling`.
    """

    decoder: MemberDecoder

    def __init__(
        self,
        launch: Launch,
        bundle: Bundle,
        asked: CommandLine,
        pod: PodsGvisor,
        waiter: int,
        telling: int,
    ) -> None:
        self._pod, self._waiter, self._telling = pod, waiter, telling
        self._pods_network, self._pods_command, source = pod.shared
        super().__init__(launch, bundle, asked)
        self.pid, self._source = pod.pid, source
        self.exit_status: int | None = None
        self._streams: list[int] = []
        self._waiting: subprocess.Popen[bytes] | None = None
        self._is_starting = self._has_a_kill_pending = False
        self._unanswered: list[Done] = []  # the pod waits for these, and this may end first

    def _choose_the_network(self) -> str:
        return super()._choose_the_network() if self._pods_network == "host" else "sandbox"

    def _make_the_decoder(self, tree: FileTree) -> MemberDecoder:
        log, pids = self._pod.decoder.log, self._bundle.pid_namespace(self.pid)
        return MemberDecoder(self._launch.processes, tree, log, pids)

    def _base_command(self) -> list[str]:
        return self._pods_command

    def create(self, streams: Sequence[int], shared: Path) -> Callable[[], None]:
        # runsc takes them at `start`. With a terminal, the engine waits for them to be closed.
        has_a_terminal = "console-socket" in self._asked.values
        self._streams = [
            os.open(os.devnull, os.O_RDWR) if has_a_terminal else os.dup(fd) for fd in streams
        ]
        self._prepare(shared)
        lister = self._make_the_model()
        self._decode_with(self.decoder, lister)
        self._pod.decoder.members[self._asked.container.encode()] = self.decoder
        _share_the_cgroups(self.pid, self._waiter)

        def await_creation() -> None:
            self._wait_for("create", *self._creation_options())
            if pid_file := self._asked.values.get("pid-file"):
                Path(pid_file).write_text(str(self._waiter))

        return await_creation

    def take_over(self, verb: str) -> bool:
        if verb == "start":
            if self._is_starting or not self._streams or self.exit_status is not None:
                raise SandtrailError("the container has been started or stopped before")
            self._is_starting = True
            try:
                self._start()
            finally:
                self._is_starting = False
                if self._has_a_kill_pending:
                    self.kill()
        elif verb == "kill" and self._is_starting:  # it may be running, but runsc cannot tell yet
            self._has_a_kill_pending = True
        elif verb == "kill" and not self._waiting:
            self._tell_the_engine(_KILLED)
        else:
            return False
        return True

    def _start(self) -> None:
        os.mkfifo(report := self._launch.folder / "started", 0o600)
        status = os.open(report, os.O_RDWR)
        stdin, stdout, stderr = (f"/proc/{os.getpid()}/fd/{fd}" for fd in self._streams)
        command = f"{shlex.join(self._command_for('start'))} <{stdin} >>{stdout} 2>>{stderr}"
        self._pod.run_under_the_guard(self._launch.folder, f"{command}; echo $? 1<>{report.name}")
        outcome = self._await_a_report(status, _START_SECONDS)
        self._close_the_streams()
        if outcome != b"0\n":
            # gVisor keeps a file there open, and the engine could never remove the container.
            private_mounts.unmount(self._bundle.root)
            raise SandtrailError(self._runscs_error() or "runsc could not start the container")
        self._waiting = self._ask_runsc(self._waited, "wait", seconds=math.inf)

    def _close_the_streams(self) -> None:
        while self._streams:
            os.close(self._streams.pop())

    def _waited(self, failure: str | None, answer: bytes) -> None:
        self.catch_up()
        self._tell_the_engine(_KILLED if failure else json.loads(answer)["exitStatus"])

    def _tell_the_engine(self, status: int) -> None:
        if self.exit_status is None:
            self.exit_status = status
            with contextlib.suppress(BrokenPipeError):
                os.write(self._telling, b"%d\n" % status)

    def send_the_kill(self, done: Done) -> None:
        if self.take_over("kill"):
            done(None)
        else:
            super().send_the_kill(self._at_the_latest_when_it_ends(done))

    def set_paused(self, paused: bool, done: Done) -> None:
        super().set_paused(paused, self._at_the_latest_when_it_ends(done))

    def _at_the_latest_when_it_ends(self, done: Done) -> Done:
        def once(failure: str | None) -> None:
            if once in self._unanswered:
                self._unanswered.remove(once)
                done(failure)

        self._unanswered.append(once)
        return once

    def kill_by_force(self) -> None:
        """Only the whole pod can be."""
        self.catch_up()
        if self._launch.processes.by_pid:
            self._pod.kill_by_force()

    def end(self, timeout: float) -> None:
        super().end(timeout)
        self._pod.decoder.members.pop(self._asked.container.encode(), None)
        self._close_the_streams()
        self._tell_the_engine(_KILLED)
        if self._waiting:
            self._waiting.kill()
            self._waiting.wait()
            self._waiting = None  # so that a late kill does nothing
        while self._unanswered:
            self._unanswered[0](None)


def _share_the_cgroups(sandbox: int, waiter: int) -> None:
    """The engine reads a container's usage, and learns of memory kills, from the waiter's."""
    for line in Path(f"/proc/{sandbox}/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        folder = f"{_CGROUPS}/{controllers.removeprefix('name=')}{path}"
        # A hierarchy may not be mounted.
        with contextlib.suppress(OSError), open(f"{folder}/cgroup.procs", "r+") as members:
            members.write(str(waiter))
