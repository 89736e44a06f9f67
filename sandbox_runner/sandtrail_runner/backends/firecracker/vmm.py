"""The Firecracker process, its jail and its API."""

import contextlib
import http.client
import json
import os
import re
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Final, NamedTuple

from sandtrail.home.config import Config
from sandtrail.home.layout import connect_to
from sandtrail.model.errors import SandtrailError, describe
from sandtrail_runner.backends.backend import Launch, own_uid
from sandtrail_runner.backends.firecracker.disks import copy_disk
from sandtrail_runner.backends.supervisor import Supervisor
from sandtrail_runner.host import private_mounts

_API_SOCKET: Final = "api.sock"
_API_SECONDS: Final = 30
_CANNOT_RESUME: Final = ("1.16.0", "1.16.1")  # their vsock stays shut after a pause
_CONSOLE_BYTES: Final = 16 * 1024  # its end is kept, for the reason of a failure
_ERROR: Final = re.compile(r"sandtrail-guest: (.*)|(Kernel panic.*)|(.*(?:Error|ERROR).*)")


class Programs(NamedTuple):
    firecracker: str
    jailer: str | None  # used by root
    version: str


def find_programs(config: Config) -> Programs:
    cure = "install an upstream release, or point SANDTRAIL_FIRECRACKER at it"
    if not (path := shutil.which(config.firecracker or "firecracker")):
        raise SandtrailError(f"{config.firecracker or 'firecracker'} was not found; {cure}")
    path = os.path.realpath(path)
    if not (version := _version_of(path, "Firecracker")):
        raise SandtrailError(f"{path} is not Firecracker; {cure}")
    if version in _CANNOT_RESUME:
        raise SandtrailError(
            f"Firecracker {version} stops delivering to a guest that was paused and resumed; "
            "install a release from before 1.16.0 or after 1.16.1"
        )
    if os.geteuid():
        return Programs(path, None, version)
    beside = Path(path).with_name(Path(path).name.replace("firecracker", "jailer"))
    jailer = shutil.which(str(beside)) or shutil.which("jailer")
    if not jailer or _version_of(jailer, "Jailer") != version:
        raise SandtrailError(f"root runs Firecracker in its jailer; put {version}'s beside it")
    return Programs(path, jailer, version)


def _version_of(program: str, name: str) -> str | None:
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        said = subprocess.run([program, "--version"], capture_output=True, timeout=30).stdout
        if found := re.match(rf"{name} v(\S+)", said.decode(errors="replace")):
            return found[1]
    return None


def check_kvm() -> None:
    if not os.path.exists("/dev/kvm"):
        raise SandtrailError("there is no /dev/kvm; enable virtualisation, or use --backend gvisor")
    if not os.access("/dev/kvm", os.R_OK | os.W_OK):
        raise SandtrailError("this user may not use /dev/kvm; join the group kvm, or use sudo")


class Vmm:
    """Runs Firecracker, which finds each file in `folder` by its bare name."""

    def __init__(self, launch: Launch, programs: Programs, on_exit: Callable[[], None]) -> None:
        self._launch = launch
        self._programs = programs
        self._on_exit = on_exit
        self._supervisor: Supervisor | None = None
        self._console, self._console_fd = b"", -1
        self._bound: list[Path] = []
        self.folder = launch.folder
        self._uid = own_uid(launch.sandbox_id)
        if programs.jailer:
            private_mounts.leave_the_hosts_mounts()
            self.folder /= f"{Path(programs.firecracker).name}/{launch.sandbox_id}/root"
            self.folder.mkdir(parents=True)

    def show(self, file: Path, name: str) -> None:
        if self._programs.jailer:
            self._bound.append(self.folder / name)
            private_mounts.bind(file, self.folder / name)
        else:
            (self.folder / name).symlink_to(file)

    @contextlib.contextmanager
    def writing(self, files: list[Path]) -> Iterator[None]:
        """Within this block, Firecracker can write each of the files as new-NAME."""
        try:
            for file in files:
                (self.folder / f"new-{file.name}").touch()
                if self._programs.jailer:
                    os.chown(self.folder / f"new-{file.name}", self._uid, self._uid)
            yield
            for file in files:
                # A copy, as a jailed Firecracker could keep the file open and change it later.
                copy_disk(self.folder / f"new-{file.name}", file)
                file.chmod(0o444)
        finally:
            for file in files:
                (self.folder / f"new-{file.name}").unlink(missing_ok=True)

    def start(self, writable: list[str]) -> None:
        launch, (firecracker, jailer, _) = self._launch, self._programs
        command = [firecracker]
        if jailer:
            for name in writable:
                os.chown(self.folder / name, self._uid, self._uid)
            command = [jailer, "--id", launch.sandbox_id, "--exec-file", firecracker]
            command += ["--uid", str(self._uid), "--gid", str(self._uid)]
            command += ["--chroot-base-dir", str(launch.folder), "--"]
        self._console_fd, output = os.pipe()
        self._supervisor = Supervisor([*command, "--api-sock", _API_SOCKET], launch, output=output)
        os.close(output)
        os.set_blocking(self._console_fd, False)
        launch.loop.watch(self._console_fd, self._read_console)

    def request(self, method: str, path: str, seconds: int = _API_SECONDS, /, **body: Any) -> None:
        api = http.client.HTTPConnection("firecracker")
        try:
            with contextlib.closing(api):
                api.sock = self._connect()
                api.sock.settimeout(seconds)
                api.request(method, path, json.dumps(body), {"Content-Type": "application/json"})
                answer = api.getresponse()
                said = answer.read(4096).decode(errors="replace")
        except (OSError, http.client.HTTPException) as error:
            self._read_console()
            cause = self.error_message() or describe(error)
            raise SandtrailError(f"Firecracker does not answer ({cause})") from error
        if answer.status >= 300:
            raise SandtrailError(f"Firecracker refused {path}: {said}; try `sandtrail doctor`")

    def end(self) -> None:
        if self._supervisor:
            self._supervisor.end()
        while self._bound:
            private_mounts.unmount(self._bound.pop())

    def error_message(self) -> str:
        found = _ERROR.findall(self._console.decode(errors="replace"))
        return "".join(found[0]).strip()[:400] if found else ""

    def _connect(self) -> Any:
        deadline = time.monotonic() + _API_SECONDS
        while True:
            try:
                return connect_to(self.folder / _API_SOCKET)
            except (FileNotFoundError, ConnectionRefusedError):
                self._read_console()
                if self._console_fd < 0 or time.monotonic() > deadline:
                    raise
                time.sleep(0.002)

    def _read_console(self) -> None:
        with contextlib.suppress(BlockingIOError):
            if self._console_fd < 0:
                return
            if said := os.read(self._console_fd, 64 * 1024):
                self._console = (self._console + said)[-_CONSOLE_BYTES:]
                return
            self._launch.loop.forget(self._console_fd)
            os.close(self._console_fd)
            self._console_fd = -1
            self._on_exit()
