"""The gVisor back end."""

import contextlib
import io
import json
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Final

import msgspec

from sandtrail.home.layout import listen_at
from sandtrail.model.errors import SandtrailError
from sandtrail_probes.linux import pidfd_open
from sandtrail_probes.seccheck import session, source
from sandtrail_probes.seccheck.decoder import Decoder
from sandtrail_probes.seccheck.packets import widen_the_senders_buffer
from sandtrail_probes.state import host_files
from sandtrail_probes.state.file_tree import FileTree
from sandtrail_probes.state.host_files import MountLister
from sandtrail_runner.backends.backend import Actor, Done, FrameSink, Launch
from sandtrail_runner.backends.gvisor.host_terminal import HostTerminal
from sandtrail_runner.backends.gvisor.oci import oci_spec, read_only_views, terminal_process
from sandtrail_runner.backends.gvisor.runsc import (
    HOST_STACK_CAUSE,
    find_runsc,
    flags_to_restore_other_mounts,
)
from sandtrail_runner.backends.supervisor import SharedFilesBackend, Supervisor
from sandtrail_runner.host.loop import Channel
from sandtrail_runner.rootfs.layout import lister_of, mount_in_model

if TYPE_CHECKING:
    from sandtrail_runner.backends.snapshots import Saving

_IMAGE: Final = "gvisor"
_VERB_SECONDS: Final = 600  # for a runsc command; a checkpoint takes longest
_WORTHWHILE_BYTES: Final = 32 * 1024
_BUFFER_BYTES: Final = 8 * 2**20  # some 10,000 messages
_MEMORY_CHECK_SECONDS: Final = 0.25
_GATHER_SECONDS: Final = 0.0005  # in gVisor's own small buffer
_URGENT_GATHER_SECONDS: Final = 0.005
_LONG_GATHER_SECONDS: Final = 0.1


class _Saved(msgspec.Struct):
    link_lost: bool


class Gvisor(SharedFilesBackend):
    """Runs runsc, and reads its seccheck stream and strace log."""

    _is_a_pod = False

    def __init__(self, launch: Launch) -> None:
        super().__init__(launch)
        self._runsc = find_runsc(launch.config, launch.home)
        self.runtime = f"runsc {self._runsc.version}, {self._runsc.platform}"
        self._network = self._choose_the_network()
        self.connects_in_order = self._network == "host"  # its own stack shakes hands in parallel
        self._has_room = False
        self._views: dict[str, str] = {}
        self._source: source.SeccheckSource[Decoder] | None = None
        self._log_fd: int | None = None
        self._decoder: Decoder | None = None  # the source's, but in a pod's further container

    def _choose_the_network(self) -> str:
        launch = self._launch
        if not (launch.access and launch.access.namespace):
            return "none"
        if self._runsc.knows_namespaces or not launch.access.looks_like_the_root_namespace:
            return "sandbox"
        network = launch.options.network
        if not (launch.config.allow_host_stack and network and network.host_stack):
            raise SandtrailError(
                f"{HOST_STACK_CAUSE}, and the host's is forbidden (host_stack); upgrade runsc"
            )
        launch.note(f"weaker isolation: {HOST_STACK_CAUSE}, so the host's is used, in a namespace")
        return "host"

    def start(self) -> socket.socket:
        launch = self._launch
        launch.cgroups.limit(launch.options.memory, launch.options.cpus)
        self._views = read_only_views(launch)
        launch.empty_folder = str(launch.folder / "empty")
        os.makedirs(launch.empty_folder, exist_ok=True)
        # Or gVisor keeps a closed file open on the host, and the guard takes it for the sandbox's.
        first = launch.restoring.original if launch.restoring else launch.options
        uncached = ["dcache=0"] * (
            first.is_guarded and first.needs_the_guard and self._runsc.caches_by_mount
        )
        spec = oci_spec(launch.layout, self._views, launch.network_namespace, uncached)
        (launch.folder / "config.json").write_text(json.dumps(spec))
        if launch.restoring:
            launch.restoring.check_programs(self.runtime)
        if launch.options.recorded:
            self._ask_for_tracing()
        if launch.options.recorded and launch.restoring:  # it goes to work at once
            self._start_decoding()
        connection = self._run(launch.restoring.folder if launch.restoring else None)
        if launch.options.recorded and not launch.restoring:
            self._start_decoding()  # this overlaps with runsc's start
        if launch.options.memory:
            self._watch_for_memory_kills()
        return connection

    def _run(self, snapshot: Path | None) -> socket.socket:
        launch = self._launch
        command = [*self._base_command(), f"--network={self._network}", "--overlay2=root:memory"]
        if launch.guard and not self._runsc.caches_by_mount:
            command.append("--dcache=0")
        if self._log_fd is not None:
            command += self._listen()
        project = launch.options.project
        if snapshot and project and "git" in project.names():  # a copy has it read-only
            command += flags_to_restore_other_mounts(self._runsc.path)
        command += ["restore", f"--image-path={snapshot / _IMAGE}"] if snapshot else ["run"]
        command += ["--bundle=.", launch.sandbox_id]
        views = [f"-r{path}" for path in self._views]
        self._supervisor = Supervisor(  # runsc joins the network namespace itself
            command, launch, views, guard=launch.guard, joins_the_network=False
        )
        return self._supervisor.connection

    def save(self, saving: "Saving") -> socket.socket:
        """A checkpoint ends the sandbox, so it goes on as the first copy of its own snapshot."""
        from sandtrail_probes.checkpoint import save_model  # start-up time counts
        from sandtrail_runner.backends.gvisor.unsavable import check_gvisor_can_save

        assert self._source and self._supervisor
        launch, decoder, image = self._launch, self._source.decoder, saving.folder / _IMAGE
        image.mkdir()
        self._wait_for("pause")
        self.catch_up()
        decoder.settle()
        try:
            check_gvisor_can_save(decoder.tasks, saving.folder)
            model = save_model(launch.processes, decoder.resolver.tree, decoder.tasks)
            saving.keep(self.runtime, model, _Saved(decoder.link_lost))
        except (SandtrailError, OSError):
            self._wait_for("resume")
            raise
        # What it reports from here on is the end of this runsc, which its processes outlive.
        with self._source.connection or contextlib.nullcontext():
            if self._source.connection:
                launch.loop.forget(self._source.connection.fileno())
            self._source = source.SeccheckSource(decoder, self._source.log_fd)
            try:
                self._wait_for("checkpoint", f"--image-path={image}")
            except SandtrailError as error:
                kept = saving.rescue_the_workspace()
                raise SandtrailError(
                    f"{error}; the sandbox has ended, and its files are in {kept}"
                ) from error
            finally:
                self._supervisor.end_keeping_cgroups()
        shutil.rmtree(launch.folder / "state")
        self._source.read()  # the rest of the old log
        decoder.resume()
        return self._run(saving.folder)

    def _wait_for(self, verb: str, *options: str) -> None:
        if failure := self._outcome_of(lambda done: self._run_verb(done, verb, *options)):
            raise SandtrailError(failure)

    def _watch_for_memory_kills(self) -> None:
        """End the sandbox on any memory kill: gVisor hangs if only one of its helpers dies."""
        if self._supervisor and self.memory_kills():
            self._supervisor.end()
        else:
            self._launch.loop.after(_MEMORY_CHECK_SECONDS, self._watch_for_memory_kills)

    def _base_command(self) -> list[str]:
        """Paths are relative to the live folder: a socket's may be no longer than 108 bytes."""
        return [
            self._runsc.path,
            "--root=state",
            f"--platform={self._runsc.platform}",
            "--ignore-cgroups",
            *(["--rootless"] if os.geteuid() else []),
        ]

    def _start_decoding(self) -> None:
        launch = self._launch
        decoder = Decoder(launch.processes, FileTree(str(launch.layout.root), host_files.inspect))
        if restoring := launch.restoring:
            decoder.resume(restoring.load_model(launch.processes, decoder.resolver.tree))
            decoder.link_lost = restoring.own_part(_Saved).link_lost
        lister = (lister_of if restoring else mount_in_model)(decoder.resolver, launch.layout)
        self._trace_with(decoder, lister)

    def _decode_with(self, decoder: Decoder, lister: MountLister) -> None:
        self._decoder, self._lister = decoder, lister
        lister.is_told_of_changes = bool(self._launch.guard)

    def _trace_with(self, decoder: Decoder, lister: MountLister) -> None:
        assert self._log_fd is not None
        self._decode_with(decoder, lister)
        self._source = source.SeccheckSource(decoder, self._log_fd)
        self._launch.loop.watch(self._log_fd, self._read)

    def _ask_for_tracing(self) -> None:
        launch = self._launch
        self._log_fd = source.open_log(launch.folder / source.LOG_NAME)
        wanted = session.trace_session(
            source.SOCKET_NAME,
            with_connect_entries=bool(launch.access),
            is_a_pod=self._is_a_pod,
            implemented=self._runsc.syscalls,
        )
        (launch.folder / "trace.json").write_text(json.dumps(wanted))

    def _listen(self) -> list[str]:
        launch = self._launch
        listener = listen_at(launch.folder / source.SOCKET_NAME, socket.SOCK_SEQPACKET)
        launch.loop.watch(listener.fileno(), lambda: self._accept(listener))
        return [
            f"--pod-init-config={launch.folder}/trace.json",
            "--strace",
            f"--strace-syscalls={','.join(session.logged_names(is_a_pod=self._is_a_pod))}",
            "--strace-log-size=1",
            f"--debug-log={source.LOG_NAME}",
            "--debug-log-format=json",
            "--debug-command=boot",
        ]

    def _accept(self, listener: socket.socket) -> None:
        assert self._source
        self._launch.loop.forget(listener.fileno())
        with listener:
            connection, _ = listener.accept()
        self._has_room = widen_the_senders_buffer(connection, _BUFFER_BYTES) >= _BUFFER_BYTES
        self._source.take(connection)
        self._launch.loop.watch(connection.fileno(), self._read)

    def _read(self) -> None:
        """Waking the recorder costs the sandbox more than a message does, so some gather first."""
        assert self._source and self._source.log_fd is not None
        was_behind, size = self._source.is_behind, self._source.read()
        if not self._source.is_behind and (seconds := self._rest_after(size)):
            fds = [self._source.connection.fileno()] if self._source.connection else []
            self._launch.loop.rest([self._source.log_fd, *fds], seconds)
        # One full batch may have gathered during a rest.
        self._launch.processes.times_behind += was_behind and self._source.is_behind
        if self._source.ended and self._source.connection:
            self._launch.loop.forget(self._source.connection.fileno())

    def _rest_after(self, size: int) -> float:
        """How long to let messages gather. Only the response to a finding is delayed by that."""
        rules = self._launch.options.rules
        is_urgent = rules.kill or rules.pause or not self._launch.processes.has_workload
        if self._has_room and not is_urgent:
            return _LONG_GATHER_SECONDS
        if size >= _WORTHWHILE_BYTES:
            return 0
        return _URGENT_GATHER_SECONDS if self._has_room else _GATHER_SECONDS

    def prove_tracing(self) -> None:
        self.catch_up()
        if self._decoder and (fault := self._decoder.take_proof()):
            raise SandtrailError(
                f"{self.runtime} started without working tracing ({fault}), so "
                "nothing was run; use a runsc that docs/reference/supported.md lists as tested"
            )

    def _settle(self) -> bool:
        assert self._decoder
        self.catch_up()
        if unsettled := self._decoder.names_may_be_changing:
            time.sleep(_GATHER_SECONDS)
        return not unsettled

    def sink_for_terminal(self, init: Channel, number: int, window: int) -> FrameSink:
        launch = self._launch
        (launch.folder / "terminal.json").write_text(json.dumps(terminal_process()))
        if self._decoder:
            self._decoder.helpers_expected += 1
        command = [*self._base_command(), "exec", "--process=terminal.json", launch.sandbox_id]
        return HostTerminal(command, launch.folder, launch.loop, init, number, window)

    def catch_up(self) -> None:
        if self._source:
            self._source.catch_up()

    def actors(self, thread: int, kind: str) -> list[Actor]:
        """The host's thread is gVisor's own. It truncates a file by opening it."""
        kinds = (kind, "file.truncate") if kind == "file.open" else (kind,)
        return [*self._decoder.changing(kinds)] if self._decoder else []

    def set_paused(self, paused: bool, done: Done) -> None:
        """It must not wait: a sandbox that is blocked on its recorder cannot pause."""
        self._run_verb(done, "pause" if paused else "resume")

    def _command_for(self, verb: str, *options: str) -> list[str]:
        return [*self._base_command(), verb, *options, self._launch.sandbox_id]

    def _run_verb(self, done: Done, verb: str, *options: str) -> None:
        self._ask_runsc(lambda failure, _: done(failure), verb, *options)

    def _ask_runsc(
        self,
        done: Callable[[str | None, bytes], None],
        verb: str,
        *options: str,
        seconds: float = _VERB_SECONDS,
    ) -> subprocess.Popen[bytes]:
        """`done` gets what went wrong, if anything, and runsc's answer."""
        loop = self._launch.loop
        runsc = subprocess.Popen(
            self._command_for(verb, *options),
            cwd=self._launch.folder,
            env={"PATH": os.defpath},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )

        def exited() -> None:
            if runsc.poll() is not None:
                timer.cancel()
                loop.forget(exit_notice.fileno())
                exit_notice.close()
                answer, errors = runsc.communicate()
                cause = errors.decode(errors="replace").partition("\n")[0][:400]
                failure = f"runsc cannot {verb}: {cause or 'it gave no reason'}"
                done(failure if runsc.returncode else None, answer)

        timer, exit_notice = loop.after(seconds, runsc.kill), io.FileIO(pidfd_open(runsc.pid))
        loop.watch(exit_notice.fileno(), exited)
        return runsc

    def end(self, timeout: float) -> None:
        self.catch_up()
        if self._supervisor:
            self._supervisor.end(timeout)
        if self._decoder:
            self.catch_up()
            self._decoder.finish()
