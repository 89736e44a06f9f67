"""gVisor for an engine's container: the engine's bundle, network and cgroups, and our tracing."""

import contextlib
import json
import math
import os
import select
import signal
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Final

from sandtrail.model.errors import SandtrailError
from sandtrail_probes.linux import pidfd_kill, pidfd_open
from sandtrail_probes.seccheck.container_decoder import ContainerDecoder
from sandtrail_probes.state import host_files
from sandtrail_probes.state.file_tree import FileTree
from sandtrail_probes.state.host_files import MountLister
from sandtrail_runner.backends.backend import Done, Launch
from sandtrail_runner.backends.gvisor.backend import Gvisor
from sandtrail_runner.backends.gvisor.runsc import HOST_STACK_CAUSE
from sandtrail_runner.backends.supervisor import Supervisor
from sandtrail_runner.containers.bundle import Bundle
from sandtrail_runner.containers.command_line import CommandLine
from sandtrail_runner.containers.engine_link import FLAGS
from sandtrail_runner.host.network_namespaces import entered, looks_like_the_root_namespace
from sandtrail_runner.rootfs.layout import lister_of

_PROMPT_SECONDS: Final = 0.005  # an engine tells its user of an exit without waiting for us
KILL_SECONDS: Final = 5
_REPORT_BYTES: Final = 16
_ORPHANED: Final = signal.SIGPWR.value  # what the kernel sends the sandbox if the supervisor dies


class EnginesGvisor(Gvisor):
    """Runs `runsc create` under the supervisor. The engine gives the other verbs."""

    decoder: ContainerDecoder

    def __init__(self, launch: Launch, bundle: Bundle, asked: CommandLine) -> None:
        self._bundle, self._asked = bundle, asked
        super().__init__(launch)
        self.pid = 0  # of the sandbox's process, once it is created
        self.on_its_end: Callable[[], object] = lambda: None
        self._sandbox = -1

    def _make_the_decoder(self, tree: FileTree) -> ContainerDecoder:
        return ContainerDecoder(self._launch.processes, tree)

    def _choose_the_network(self) -> str:
        shows_as_the_hosts = not self._runsc.knows_namespaces and _namespaces_look_alike()
        if self._bundle.has_its_own_network and not shows_as_the_hosts:
            return "sandbox"
        cause = (
            HOST_STACK_CAUSE if self._bundle.has_its_own_network else "it has the host's network"
        )
        if not self._launch.config.allow_host_stack:
            raise SandtrailError(f"{cause}, and the host's stack is forbidden (allow_host_stack)")
        self._launch.note(f"weaker isolation: {cause}, so the host's stack is used")
        return "host"

    def _base_command(self) -> list[str]:
        return [
            self._runsc.path,
            f"--platform={self._runsc.platform}",
            f"--network={self._network}",
            *["--systemd-cgroup"] * self._bundle.has_a_systemd_cgroup,
        ]

    def _command_for(self, verb: str, *options: str) -> list[str]:
        signals = ["KILL"] * (verb == "kill")
        asked = self._asked
        return [*self._base_command(), *asked.general, verb, *options, asked.container, *signals]

    def create(self, streams: Sequence[int], shared: Path) -> Callable[[], None]:
        """Start runsc. Returns a function that waits until it has created the container."""
        launch, asked = self._launch, self._asked
        self._prepare(shared)
        self._ask_for_tracing()
        command = [*self._base_command(), *asked.general, *self._listen()]
        command += ["--dcache=0"] * bool(launch.guard and not self._runsc.caches_by_mount)
        command.append(f"--panic-signal={_ORPHANED}")
        pid_file = Path(asked.values.get("pid-file") or shared / "sandbox.pid").absolute()
        command += ["create", *self._creation_options(), f"--pid-file={pid_file}", asked.container]
        status, theirs = os.pipe()
        options = [f"-d{theirs}", f"-p{pid_file}", f"-s{_ORPHANED}"]
        self._supervisor = supervisor = Supervisor(
            self._under_the_guard(command), launch, options, [theirs],
            guard=launch.guard, streams=streams,
        )  # fmt: skip
        for fd in (theirs, *streams):
            os.close(fd)
        lister = self._make_the_model()
        self._trace_with(self.decoder, lister)

        def await_creation() -> None:
            if not self._await_a_report(status):  # an engine's hooks may take any time
                raise SandtrailError(self._runscs_error() or "runsc could not create the container")
            self.pid = int(pid_file.read_text())
            self._sandbox = pidfd_open(self.pid)
            # The supervisor ends with the sandbox, which must not go on without it.
            self._when_readable(pidfd_open(supervisor.pid), lambda: self.on_its_end())

        return await_creation

    def _under_the_guard(self, create: list[str]) -> list[str]:
        """What the supervisor is to run."""
        return create

    def _prepare(self, shared: Path) -> None:
        (shared / FLAGS).write_text(json.dumps(self._base_command()))
        self._bundle.save(["dcache=0"] * bool(self._launch.guard and self._runsc.caches_by_mount))

    def _creation_options(self) -> list[str]:
        console = self._asked.values.get("console-socket")
        terminal = [f"--console-socket={os.path.abspath(console)}"] if console else []
        return [f"--bundle={self._bundle.folder}", *terminal]

    def _await_a_report(self, pipe: int, seconds: float = math.inf) -> bytes:
        reports = list[bytes]()
        self._when_readable(pipe, lambda: reports.append(os.read(pipe, _REPORT_BYTES)))
        self._launch.loop.turn_until(lambda: reports, seconds)
        return b"".join(reports)

    def _when_readable(self, fd: int, callback: Callable[[], object]) -> None:
        """Once, and then it is closed."""

        def check() -> None:
            if select.select([fd], [], [], 0)[0]:
                self._launch.loop.forget(fd)
                callback()
                os.close(fd)

        self._launch.loop.watch(fd, check)

    def _runscs_error(self) -> str:
        with contextlib.suppress(OSError, ValueError, LookupError):
            lines = Path(self._asked.values["log"]).read_text().splitlines()
            return str(json.loads(lines[-1])["msg"]).strip()
        return self.error_message()

    def _make_the_model(self) -> MountLister:
        self.decoder = self._make_the_decoder(FileTree(str(self._bundle.root), host_files.inspect))
        resolver, layout = self.decoder.resolver, self._launch.layout
        binds = {mount.destination: mount for mount in layout.binds}
        for path in sorted({*binds, *self._bundle.empty_mounts}, key=lambda p: p.count("/")):
            place = resolver.mount_point(path)
            if not (bind := binds.get(path)):
                resolver.tree.mount(place, None, shared=False)
            elif os.path.isdir(bind.source):
                resolver.tree.mount(place, bind.source, shared=not bind.read_only)
        return lister_of(resolver, layout)

    def _rest_after(self, size: int) -> float:
        return min(super()._rest_after(size), _PROMPT_SECONDS)

    def take_over(self, verb: str) -> bool:
        """Carry out the engine's verb, if the engine's own process must not."""
        return False

    def kill(self) -> None:
        """By runsc, so that each process's end is reported; or else by force."""
        self.send_the_kill(lambda failure: self.kill_by_force() if failure else None)

    def send_the_kill(self, done: Done) -> None:
        self._run_verb(done, "kill", "--all")
        self._launch.loop.after(KILL_SECONDS, self.kill_by_force)

    def kill_by_force(self) -> None:
        with contextlib.suppress(OSError):
            pidfd_kill(self._sandbox)

    def end(self, timeout: float) -> None:
        self.kill_by_force()
        super().end(timeout)


def _namespaces_look_alike() -> bool:
    with entered():
        return looks_like_the_root_namespace()
