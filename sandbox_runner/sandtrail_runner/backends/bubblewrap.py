"""The bubblewrap back end: namespaces on the host's own kernel, recorded by eBPF."""

import contextlib
import functools
import os
import shutil
import socket
import stat
import subprocess
import time
from pathlib import Path
from typing import Final

from sandtrail.model.errors import SandtrailError
from sandtrail.model.events import HOME_IN_SANDBOX
from sandtrail.options.checks import Mount
from sandtrail_probes.ebpf.decoder import Decoder
from sandtrail_probes.ebpf.source import RELEASE_BYTES
from sandtrail_probes.ebpf.views import LaunchedViews
from sandtrail_probes.init_protocol import INIT_CAPABILITIES, INIT_IN_SANDBOX
from sandtrail_probes.state import host_files
from sandtrail_probes.state.file_tree import FileTree
from sandtrail_probes.state.paths import DEVICES
from sandtrail_runner.backends.backend import Actor, Done, Launch
from sandtrail_runner.backends.supervisor import SharedFilesBackend, Supervisor
from sandtrail_runner.host import private_mounts
from sandtrail_runner.recording.ebpf import Probing
from sandtrail_runner.rootfs.host_root import HOSTNAME
from sandtrail_runner.rootfs.layout import Layout, mount_in_model

_FREEZE_SECONDS: Final = 5
_INODE_BYTES: Final = 1024
_SHARED_FOLDERS: Final = {"/tmp": "tmp", "/dev/shm": "shm"}
_EMPTY_FOLDER: Final = "/dev/.hidden"


class Bubblewrap(SharedFilesBackend):
    """Runs bwrap in a cgroup that the probes watch, and pauses it with the cgroup freezer."""

    counts_processes_by_cgroup = True  # RLIMIT_NPROC would count the whole host's, and not root's

    def __init__(self, launch: Launch) -> None:
        if os.geteuid():
            raise SandtrailError(
                "bubblewrap is recorded with eBPF, which only root may load; "
                "use sudo, or --backend gvisor, which needs no root"
            )
        if not (program := shutil.which("bwrap")):
            raise SandtrailError("bwrap is not on PATH; `apt install bubblewrap`, or use gvisor")
        super().__init__(launch)
        self._program = program
        self.runtime = subprocess.check_output([program, "--version"], text=True).strip()
        self._scratch = launch.folder / "scratch"
        self._probing: Probing | None = None

    def start(self) -> socket.socket:
        launch = self._launch
        pids = launch.options.pids and launch.options.pids + 2  # bubblewrap and the init count too
        launch.cgroups.limit(launch.options.memory, launch.options.cpus, pids)
        self._pausable, throttled = launch.cgroups.freezers()
        options, fds = ["-k"], []
        if launch.options.recorded:
            views = LaunchedViews(
                launch.processes, FileTree(str(launch.layout.root), host_files.inspect)
            )
            self._lister = mount_in_model(views.first.resolver, launch.layout)
            self._lister.is_told_of_changes = bool(launch.guard)
            decoder = Decoder(launch.processes, views, launched=True)
            self._probing = Probing(launch.loop, decoder, self._pausable, 1, launch.options.probes)
            fds = self._probing.source.backpressure_fds()
            options.append(f"-b{fds[0]},{fds[1]},{RELEASE_BYTES},{throttled}/cgroup.freeze")
        _prepare_scratch(self._scratch, launch.layout, launch.options.memory)
        command = [self._program, *_arguments(self._scratch, launch.layout)]
        launch.empty_folder = _EMPTY_FOLDER
        command += _making(_EMPTY_FOLDER) * launch.options.hides
        command += ["--remount-ro", "/dev"] * bool(launch.options.memory)
        command += [*([] if launch.network_namespace else ["--unshare-net"]), INIT_IN_SANDBOX]
        self._supervisor = Supervisor(command, launch, options, fds, guard=launch.guard)
        return self._supervisor.connection

    def prove_tracing(self) -> None:
        self.catch_up()
        if self._probing and not self._probing.source.decoder.saw_the_init:
            raise SandtrailError(
                "the eBPF probes loaded but did not see the sandbox start, so nothing was run; "
                "use --backend gvisor"
            )

    def catch_up(self) -> None:
        if self._probing:
            self._probing.source.catch_up()

    def actors(self, thread: int, kind: str) -> list[Actor]:
        with contextlib.suppress(OSError, IndexError):
            pid = _nested_pids(thread)[_own_depth()]
            return [(self._launch.processes.by_pid.get(pid), kind, None)]
        return []

    def set_paused(self, paused: bool, done: Done) -> None:
        (self._pausable / "cgroup.freeze").write_text(str(int(paused)))

        # A thread that waits for the guard, as at a FIFO, freezes only when it gets its answer.
        deadline = time.monotonic() + _FREEZE_SECONDS

        def check() -> None:
            is_frozen = "frozen 1" in (self._pausable / "cgroup.events").read_text()
            if not paused or is_frozen or time.monotonic() > deadline:
                done(None)
            else:
                self._launch.loop.after(0.002, check)

        check()

    def end(self, timeout: float) -> None:
        self.catch_up()
        if self._supervisor:
            self._supervisor.end(timeout)
        if self._probing:
            self._probing.end()
        private_mounts.unmount(self._scratch)


def _prepare_scratch(scratch: Path, layout: Layout, memory: int | None) -> None:
    """Mount a tmpfs for all that the sandbox may write and nobody keeps."""
    private_mounts.leave_the_hosts_mounts()
    # The guard makes its files, so its cgroup does not count their inodes.
    limit = f",nr_inodes={memory // _INODE_BYTES}" if memory else ""
    private_mounts.mount("tmpfs", scratch, f"mode=700{limit}")
    for name in _SHARED_FOLDERS.values():
        (scratch / name).mkdir()
        (scratch / name).chmod(0o1777)
    private_mounts.layer(layout.root, scratch / "root")
    sources = {bind.destination: bind.source for bind in layout.binds}
    for number, place in enumerate(layout.layers):
        private_mounts.layer(Path(sources[place]), scratch / f"layer-{number}")
    (scratch / "home").mkdir(mode=0o700)
    os.chown(scratch / "home", layout.uid, layout.gid)
    # Nodes of its own: a workload that runs as uid 0 could change the mode of the host's.
    for name in DEVICES:
        os.mknod(scratch / name, stat.S_IFCHR, os.stat(f"/dev/{name}").st_rdev)
        (scratch / name).chmod(0o666)


def _arguments(scratch: Path, layout: Layout) -> list[str]:
    groups = [
        [f"--unshare-{kind}" for kind in ("pid", "ipc", "uts", "cgroup")],
        ["--as-pid-1", "--new-session", "--hostname", HOSTNAME, "--cap-drop", "ALL"],
        *(["--cap-add", capability] for capability in INIT_CAPABILITIES),
        ["--bind", f"{scratch}/root", "/", "--proc", "/proc", "--dev", "/dev", "--chdir", "/"],
        ["--ro-bind", "/proc/sys", "/proc/sys"],
        *(["--dev-bind", f"{scratch}/{name}", f"/dev/{name}"] for name in DEVICES),
        *(["--bind", f"{scratch}/{name}", folder] for folder, name in _SHARED_FOLDERS.items()),
    ]
    layers = {place: Mount(f"{scratch}/layer-{n}", place) for n, place in enumerate(layout.layers)}
    for bind in (
        Mount(f"{scratch}/home", HOME_IN_SANDBOX),
        *(layers.get(bind.destination, bind) for bind in layout.binds),
        *(Mount(bind.source, place, bind.read_only) for bind, place in layout.second_places()),
    ):
        groups.append(_making(os.path.dirname(bind.destination)))
        groups.append(["--ro-bind" if bind.read_only else "--bind", bind.source, bind.destination])
    groups += ([*_making(folder), "--chmod", "0777", folder] for folder in layout.folders)
    for link, text in layout.links.items():
        groups.append([*_making(os.path.dirname(link)), "--symlink", text, link])
    return [argument for group in groups for argument in group]


def _making(folder: str) -> list[str]:
    """Arguments that make a folder. Those that bwrap makes unasked are closed to all but root."""
    return ["--perms", "755", "--dir", folder]


@functools.cache
def _own_depth() -> int:
    return len(_nested_pids("self"))


def _nested_pids(thread: int | str) -> list[int]:
    """Its process's id in each namespace, from ours inwards."""
    with open(f"/proc/{thread}/status", "rb") as status:
        return [int(n) for line in status if line.startswith(b"NStgid:") for n in line.split()[1:]]
