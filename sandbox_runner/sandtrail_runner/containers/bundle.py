"""A container's OCI bundle: what it sees of the host, and what Sandtrail changes in it."""

import os
from pathlib import Path
from typing import Any, Final, Literal

import msgspec

from sandtrail.model.errors import SandtrailError, describe
from sandtrail.options.checks import Mount
from sandtrail_runner.containers.engine_link import ROLE_IN_A_POD

_ENGINES_FILES: Final = (
    "/etc/hosts", "/etc/hostname", "/etc/resolv.conf", "/dev/shm", "/dev/termination-log",
)  # fmt: skip
_CPU_PERIOD_US: Final = 100_000


class User(msgspec.Struct):
    uid: int = 0
    gid: int = 0


class Command(msgspec.Struct):
    """OCI's `process`."""

    args: list[str]
    cwd: str = "/"
    env: list[str] = []
    user: User = msgspec.field(default_factory=User)

    @classmethod
    def read(cls, path: str) -> "Command":
        """An engine removes the file as soon as it gives up on the command."""
        try:
            return msgspec.json.decode(Path(path).read_bytes(), type=cls)
        except (OSError, msgspec.DecodeError) as error:
            raise SandtrailError(f"the command cannot be read: {describe(error)}") from error

    @property
    def variables(self) -> dict[str, str]:
        return dict(variable.partition("=")[::2] for variable in self.env)


class _Mount(msgspec.Struct):
    destination: str
    type: str = ""
    source: str = ""
    options: list[str] = []

    @property
    def is_a_bind(self) -> bool:
        return self.type == "bind" or not {"bind", "rbind"}.isdisjoint(self.options)


class _Root(msgspec.Struct):
    path: str


class _Spec(msgspec.Struct):
    process: Command
    root: _Root
    mounts: list[_Mount] = []
    annotations: dict[str, str] = {}


class Bundle:
    def __init__(self, folder: str) -> None:
        self.folder = Path(folder).absolute()
        self._file = self.folder / "config.json"
        try:
            self._whole: dict[str, Any] = msgspec.json.decode(self._file.read_bytes())
            spec = msgspec.convert(self._whole, _Spec)
        except msgspec.DecodeError as error:
            raise SandtrailError(f"{self._file} is no OCI configuration ({error})") from error
        self.command, self.annotations, self._mounts = spec.process, spec.annotations, spec.mounts
        self.root = self.folder / spec.root.path
        self._linux: dict[str, Any] = self._whole.setdefault("linux", {})

    @property
    def binds(self) -> list[Mount]:
        """Parents first. Changes to the engine's own files are not the user's to undo."""
        found = (
            Mount(
                os.path.realpath(self.folder / mount.source),
                os.path.normpath(mount.destination),
                "ro" in mount.options or mount.destination in _ENGINES_FILES,
            )
            for mount in self._mounts
            if mount.is_a_bind
        )
        return sorted(found, key=lambda mount: mount.destination.count("/"))

    @property
    def volumes(self) -> list[Mount]:
        return [mount for mount in self.binds if mount.destination not in _ENGINES_FILES]

    @property
    def empty_mounts(self) -> list[str]:
        """Of file systems that begin with nothing of the host's."""
        others = (mount for mount in self._mounts if not mount.is_a_bind)
        return [mount.destination for mount in others if mount.destination not in ("/proc", "/dev")]

    @property
    def has_its_own_network(self) -> bool:
        return any(space.get("type") == "network" for space in self._linux.get("namespaces") or [])

    def pid_namespace(self, sandbox: int) -> Literal["own", "shared"] | None:
        """None for the sandbox's. gVisor makes any other one anew, as for `kubectl debug`."""
        for space in self._linux.get("namespaces") or []:
            if space.get("type") == "pid" and space.get("path") != f"/proc/{sandbox}/ns/pid":
                return "shared" if space.get("path") else "own"
        return None

    @property
    def is_a_pod(self) -> bool:
        """Whether this is a pod's pause container, whose sandbox the others join."""
        return self.annotations.get(ROLE_IN_A_POD) == "sandbox"

    @property
    def has_a_systemd_cgroup(self) -> bool:
        """Its cgroup is named SLICE:PREFIX:NAME, as a kubelet that uses systemd does."""
        return str(self._linux.get("cgroupsPath")).count(":") == 2

    def source_of(self, destination: str) -> str | None:
        return next((m.source for m in self.binds if m.destination == destination), None)

    @property
    def limits(self) -> tuple[int | None, float | None]:
        resources = self._linux.get("resources") or {}
        memory, cpu = (resources.get("memory") or {}).get("limit") or 0, resources.get("cpu") or {}
        cpus = (cpu.get("quota") or 0) / (cpu.get("period") or _CPU_PERIOD_US)
        return memory if memory > 0 else None, cpus if cpus > 0 else None

    def limit(self, memory: int | None, cpus: float | None) -> None:
        resources, (own_memory, own_cpus) = self._linux.setdefault("resources", {}), self.limits
        if memory and memory != own_memory:
            resources["memory"] = {"limit": memory}
        if cpus and cpus != own_cpus:
            quota = {"quota": int(cpus * _CPU_PERIOD_US), "period": _CPU_PERIOD_US}
            resources["cpu"] = (resources.get("cpu") or {}) | quota

    def save(self, when_writable: list[str]) -> None:
        """`when_writable` has further options for the writable volumes."""
        writable = {mount.destination for mount in self.volumes if not mount.read_only}
        for mount in self._whole.get("mounts") or []:
            if os.path.normpath(mount["destination"]) in writable:
                mount["options"] = [*(mount.get("options") or []), *when_writable]
        self._file.write_bytes(msgspec.json.encode(self._whole))
