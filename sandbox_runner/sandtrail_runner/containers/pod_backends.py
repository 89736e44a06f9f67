"""gVisor for a pod: one sandbox, which the pause container makes and the others join."""

import contextlib
import json
import math
import os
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
from sandtrail_runner.backends.backend import Launch
from sandtrail_runner.containers.backend import EnginesGvisor
from sandtrail_runner.containers.bundle import Bundle
from sandtrail_runner.containers.command_line import CommandLine
from sandtrail_runner.host import private_mounts

_KILLED: Final = 128 + signal.SIGKILL
_CGROUPS: Final = "/sys/fs/cgroup"


class PodsGvisor(EnginesGvisor):
    """The pause container's."""

    decoder: PauseDecoder
    _is_a_pod = True

    def _make_the_decoder(self, tree: FileTree) -> PauseDecoder:
        return PauseDecoder(self._launch.processes, tree, self._asked.container)

    def _base_command(self) -> list[str]:
        """Each container's own gofer then makes its changes, so each can have its own guard."""
        return [*super()._base_command(), "--directfs=false"]

    @property
    def shared(self) -> tuple[str, list[str], SeccheckSource[Decoder] | None]:
        return self._network, self._base_command(), self._source


class MembersGvisor(EnginesGvisor):
    """A further container's. Its supervisor watches its gofer, which runsc launches at `start`.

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
        self._streams: Sequence[int] = ()
        self._waiting: subprocess.Popen[bytes] | None = None

    def _choose_the_network(self) -> str:
        return super()._choose_the_network() if self._pods_network == "host" else "sandbox"

    def _make_the_decoder(self, tree: FileTree) -> MemberDecoder:
        log, own_pids = self._pod.decoder.log, self._bundle.has_its_own_pids
        return MemberDecoder(self._launch.processes, tree, log, has_its_own_pids=own_pids)

    def _base_command(self) -> list[str]:
        return self._pods_command

    def create(self, streams: Sequence[int], shared: Path) -> Callable[[], None]:
        # runsc takes them at `start`. With a terminal, the engine waits for them to be closed.
        has_a_terminal = "console-socket" in self._asked.values
        self._streams = [
            os.open(os.devnull, os.O_RDWR) if has_a_terminal else os.dup(fd) for fd in streams
        ]
        self._decode_with(self.decoder, self._prepare(shared))
        self._pod.decoder.members[self._asked.container.encode()] = self.decoder
        _share_the_cgroups(self.pid, self._waiter)

        def await_creation() -> None:
            self._wait_for("create", *self._creation_options())
            if pid_file := self._asked.values.get("pid-file"):
                Path(pid_file).write_text(str(self._waiter))

        return await_creation

    def take_over(self, verb: str) -> bool:
        if verb == "start":
            streams, self._streams = self._streams, ()
            if not streams:
                raise SandtrailError("the container has been started before")
            try:
                self._supervise(self._command_for("start"), streams)()
            except SandtrailError:
                # gVisor keeps a file there open, and the engine could never remove the container.
                private_mounts.unmount(self._bundle.root)
                raise
            self._waiting = self._ask_runsc(self._waited, "wait", seconds=math.inf)
        elif verb == "kill" and not self._waiting:
            self._tell_the_engine(_KILLED)
        else:
            return False
        return True

    def _waited(self, failure: str | None, answer: bytes) -> None:
        self.catch_up()
        self._tell_the_engine(_KILLED if failure else json.loads(answer)["exitStatus"])

    def _tell_the_engine(self, status: int) -> None:
        if self.exit_status is None:
            self.exit_status = status
            with contextlib.suppress(BrokenPipeError):
                os.write(self._telling, b"%d\n" % status)

    def _unsupervised(self) -> None:
        """Its gofer has ended, as it does after the container. Or the supervisor was killed."""
        self.catch_up()
        if self._launch.processes.by_pid:
            self.kill()

    def kill(self) -> None:
        if not self.take_over("kill"):
            super().kill()

    def kill_by_force(self) -> None:
        """Only the whole pod can be."""
        self.catch_up()
        if self._launch.processes.by_pid:
            self._pod.kill_by_force()

    def end(self, timeout: float) -> None:
        super().end(timeout)
        self._pod.decoder.members.pop(self._asked.container.encode(), None)
        streams, self._streams = self._streams, ()
        for fd in streams:
            os.close(fd)
        if self._waiting:
            self._waiting.kill()
            self._waiting.wait()


def _share_the_cgroups(sandbox: int, waiter: int) -> None:
    """The engine reads a container's usage, and learns of memory kills, from the waiter's."""
    for line in Path(f"/proc/{sandbox}/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        folder = f"{_CGROUPS}/{controllers.removeprefix('name=')}{path}"
        # A hierarchy may not be mounted.
        with contextlib.suppress(OSError), open(f"{folder}/cgroup.procs", "r+") as members:
            members.write(str(waiter))
