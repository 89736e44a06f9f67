"""gVisor for an engine's container: the engine's bundle, network and cgroups, and our tracing."""

import contextlib
import json
import os
import select
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Final

from sandtrail.model.errors import SandtrailError
from sandtrail_probes.linux import pidfd_kill, pidfd_open
from sandtrail_probes.seccheck.container_decoder import ContainerDecoder
from sandtrail_probes.state import host_files
from sandtrail_probes.state.file_tree import FileTree
from sandtrail_runner.backends.backend import Launch
from sandtrail_runner.backends.gvisor.backend import Gvisor
from sandtrail_runner.backends.gvisor.runsc import HOST_STACK_CAUSE
from sandtrail_runner.backends.supervisor import Supervisor
from sandtrail_runner.containers.bundle import Bundle
from sandtrail_runner.containers.command_line import CommandLine
from sandtrail_runner.containers.engine_link import FLAGS
from sandtrail_runner.host.network_namespaces import entered, looks_like_the_root_namespace
from sandtrail_runner.rootfs.layout import lister_of

_PROMPT_SECONDS: Final = 0.005  # an engine tells its user of an exit without waiting for us
_KILL_SECONDS: Final = 5


class EnginesGvisor(Gvisor):
    """Runs `runsc create` under the supervisor. The engine gives the other verbs."""

    def __init__(self, launch: Launch, bundle: Bundle, asked: CommandLine) -> None:
        self._bundle, self._asked = bundle, asked
        super().__init__(launch)
        self.decoder = ContainerDecoder(
            launch.processes, FileTree(str(bundle.root), host_files.inspect)
        )
        self.pid = 0  # of the sandbox's process, once it is created
        self._sandbox = -1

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
        ]

    def _command_for(self, verb: str, *options: str) -> list[str]:
        signals = ["KILL"] * (verb == "kill")
        asked = self._asked
        return [*self._base_command(), *asked.general, verb, *options, asked.container, *signals]

    def create(self, streams: Sequence[int], shared: Path) -> Callable[[], None]:
        """Start runsc. Returns a function that waits until it has created the container."""
        launch, asked = self._launch, self._asked
        (shared / FLAGS).write_text(json.dumps(self._base_command()))
        self._bundle.save(["dcache=0"] * bool(launch.guard and self._runsc.caches_by_mount))
        self._mount_in_the_model()
        command = [*self._base_command(), *asked.general, *self._listen()]
        command += ["--dcache=0"] * bool(launch.guard and not self._runsc.caches_by_mount)
        pid_file = Path(asked.values.get("pid-file") or shared / "sandbox.pid").absolute()
        command += ["create", f"--bundle={self._bundle.folder}", f"--pid-file={pid_file}"]
        if console := asked.values.get("console-socket"):
            command.append(f"--console-socket={os.path.abspath(console)}")
        created, theirs = os.pipe()
        self._supervisor = Supervisor(
            [*command, asked.container], launch, [f"-d{theirs}", f"-p{pid_file}"], [theirs],
            guard=launch.guard, streams=streams,
        )  # fmt: skip
        for fd in (theirs, *streams):
            os.close(fd)
        return lambda: self._await_creation(created, pid_file)

    def _await_creation(self, created: int, pid_file: Path) -> None:
        loop, outcomes = self._launch.loop, list[bytes]()

        def read() -> None:
            if select.select([created], [], [], 0)[0]:
                outcomes.append(os.read(created, 1))

        loop.watch(created, read)
        loop.turn_until(lambda: outcomes)  # an engine's hooks may take any time
        loop.forget(created)
        os.close(created)
        if not outcomes[0]:
            raise SandtrailError(self._runscs_error() or "runsc could not create the container")
        self.pid = int(pid_file.read_text())
        self._sandbox = pidfd_open(self.pid)

    def _runscs_error(self) -> str:
        with contextlib.suppress(OSError, ValueError, LookupError):
            lines = Path(self._asked.values["log"]).read_text().splitlines()
            return str(json.loads(lines[-1])["msg"]).strip()
        return self.error_message()

    def _mount_in_the_model(self) -> None:
        resolver, layout = self.decoder.resolver, self._launch.layout
        binds = {mount.destination: mount for mount in layout.binds}
        for path in sorted({*binds, *self._bundle.empty_mounts}, key=lambda p: p.count("/")):
            place = resolver.mount_point(path)
            if not (bind := binds.get(path)):
                resolver.tree.mount(place, None, shared=False)
            elif os.path.isdir(bind.source):
                resolver.tree.mount(place, bind.source, shared=not bind.read_only)
        self._trace_with(self.decoder, lister_of(resolver, layout))

    def _rest_after(self, size: int) -> float:
        return min(super()._rest_after(size), _PROMPT_SECONDS)

    def on_its_end(self, callback: Callable[[], None]) -> None:
        """The supervisor ends with the sandbox, and the sandbox must not go on without it."""
        assert self._supervisor
        loop, exit_notice = self._launch.loop, pidfd_open(self._supervisor.pid)

        def check() -> None:
            if select.select([exit_notice], [], [], 0)[0]:
                loop.forget(exit_notice)
                callback()

        loop.watch(exit_notice, check)

    def kill(self) -> None:
        """By runsc, so that each process's end is reported; or else by force."""
        self._run_verb(
            lambda failure: self._kill_the_sandbox() if failure else None, "kill", "--all"
        )
        self._launch.loop.after(_KILL_SECONDS, self._kill_the_sandbox)

    def _kill_the_sandbox(self) -> None:
        with contextlib.suppress(OSError):
            pidfd_kill(self._sandbox)

    def end(self, timeout: float) -> None:
        self._kill_the_sandbox()
        super().end(timeout)


def _namespaces_look_alike() -> bool:
    with entered():
        return looks_like_the_root_namespace()
