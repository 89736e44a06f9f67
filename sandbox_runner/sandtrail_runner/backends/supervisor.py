"""Starts a sandbox's runtime under the supervisor program, which ends it if the recorder dies."""

import contextlib
import os
import select
import socket
import stat
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Final

from sandtrail.model.errors import SandtrailError
from sandtrail_probes.init_protocol import INIT_PROGRAM
from sandtrail_probes.linux import pidfd_open
from sandtrail_probes.state.host_files import MountLister
from sandtrail_runner.backends.backend import Backend, Guarding, Launch
from sandtrail_runner.rootfs.layout import Layout

SUPERVISOR_PROGRAM: Final = Path(__file__).parents[1] / "bin" / "supervisor"
_FAILED: Final = 125


class Supervisor:
    """The supervisor's process. Closing its lifeline, a pipe, makes it kill the sandbox."""

    def __init__(
        self,
        command: list[str],
        launch: Launch,
        options: Sequence[str] = (),
        fds: Sequence[int] = (),
        output: int | None = None,
        guard: Guarding | None = None,
        joins_the_network: bool = True,
        streams: Sequence[int] = (),
    ) -> None:
        """`options` are further ones for the supervisor, and `fds` those that they name.
        With `streams`, the runtime has those as its standard ones, and there is no init."""
        if not (SUPERVISOR_PROGRAM.exists() and INIT_PROGRAM.exists()):
            raise SandtrailError("Sandtrail's helper programs are not built; install it with pip")
        self._log, self._cgroups = launch.folder / "runtime.log", launch.cgroups
        self.connection, init_end = socket.socketpair()
        lifeline, self._lifeline = os.pipe()
        arguments = [
            f"-l{lifeline}",
            f"-m{0 if streams else forbidden_bits(launch.layout):o}",
            *options,
        ]
        arguments += (f"-c{folder}" for folder in launch.cgroups.folders)
        if launch.network_namespace and joins_the_network:
            arguments.append(f"-n{launch.network_namespace}")
        self._guard = guard
        if guard:
            option, own_fds = guard.supervisors_option()
            arguments, fds = [*arguments, option], [*fds, *own_fds]
        with init_end, self._log.open("wb") as log, open(lifeline, "rb"):
            own = (init_end.fileno(), output or log.fileno(), output or log.fileno())
            stdin, stdout, stderr = streams or own
            self._process = subprocess.Popen(
                [str(SUPERVISOR_PROGRAM), *arguments, "--", *command],
                cwd=launch.folder,
                env={"PATH": os.defpath},
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                pass_fds=[lifeline, *fds],
            )
        if guard:
            guard.supervisor_started()

    @property
    def pid(self) -> int:
        return self._process.pid

    def end(self, timeout: float = 0) -> None:
        """Return when every process of the sandbox is gone, killing them after `timeout`."""
        if self._process.returncode is not None:
            return
        if self._guard:
            self._guard.supervisor_ends()
        with open(pidfd_open(self._process.pid), "rb") as exit_notice:
            select.select([exit_notice], [], [], timeout)
        self._cgroups.memory_kills()  # the last chance to count them: it removes the cgroups
        os.close(self._lifeline)
        if self._process.wait() < 0 or self._process.returncode == _FAILED:
            self._cgroups.kill()
        if self._guard:
            self._guard.has_failed = self._process.returncode == _FAILED

    def end_keeping_cgroups(self) -> None:
        """End the sandbox, and leave its cgroups for the next runtime."""
        with contextlib.suppress(BrokenPipeError):
            os.write(self._lifeline, b"k")
        self.end()

    def error_message(self) -> str:
        """The runtime's first line of output, which says why it failed."""
        from sandtrail_runner.host.user_namespaces import explain  # start-up time counts

        with self._log.open(errors="replace") as log:
            lines = [line.strip() for line in log.read(64 * 1024).splitlines() if line.strip()]
        return explain(lines[0][:400], SUPERVISOR_PROGRAM) if lines else ""


class SharedFilesBackend(Backend):
    """A back end whose runtime works on the host's own files, which the host may change too."""

    _supervisor: Supervisor | None = None
    _lister: MountLister | None = None

    def refresh_files(self, *, idle: bool) -> None:
        self.catch_up()
        if self._lister:
            self._lister.refresh((lambda: True) if idle else self._settle)

    def before_a_change(self, host_path: str) -> bool:
        return bool(self._lister and self._lister.before_a_change(host_path))

    def error_message(self) -> str:
        return self._supervisor.error_message() if self._supervisor else ""

    def _settle(self) -> bool:
        """Catch up, and return whether every change so far has been reported."""
        self.catch_up()
        return True


def forbidden_bits(layout: Layout) -> int:
    """In a setgid folder every new folder has that bit, so there it has to be allowed."""
    shares_a_group = any(
        os.stat(mount.source).st_mode & stat.S_ISGID and os.path.isdir(mount.source)
        for mount in layout.binds
        if not mount.read_only
    )
    return stat.S_ISUID if shares_a_group else stat.S_ISUID | stat.S_ISGID
