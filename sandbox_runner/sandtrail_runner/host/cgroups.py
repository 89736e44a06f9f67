"""Memory and CPU limits, through cgroups that Sandtrail makes and removes itself.

runsc could make them, but without root it ignores the limits silently.
"""

import contextlib
import os
import re
import time
import zlib
from pathlib import Path
from typing import Final, NamedTuple

from sandtrail.model.errors import SandtrailError, describe

_PREFIX: Final = "sandtrail-"
_LIST_NAME: Final = "cgroups"
_CPU_PERIOD_US: Final = 100_000
_KILL_SECONDS: Final = 10


class Hierarchy(NamedTuple):
    version: int
    mount: Path
    own: Path  # the cgroup that this process is in


def find_hierarchy(controller: str | None, mountinfo: str, membership: str) -> Hierarchy | None:
    """Where `controller` lives, given /proc/self/mountinfo and /proc/self/cgroup.

    None asks for the version 2 tree.
    """
    own = {
        name: path
        for _, names, path in (line.split(":", 2) for line in membership.splitlines())
        for name in names.split(",")
    }
    version, key = (1, controller) if controller in own else (2, "")
    for line in mountinfo.splitlines():
        before, _, after = line.partition(" - ")
        root, mount = before.split()[3:5]
        filesystem, *_, options = after.split()
        fits = filesystem == "cgroup" and key in options.split(",")
        if key in own and (fits if version == 1 else filesystem == "cgroup2"):
            path = Path(own[key])
            if path.is_relative_to(root):
                return Hierarchy(version, Path(mount), Path(mount, path.relative_to(root)))
    return None


def hierarchy_of(controller: str | None) -> Hierarchy | None:
    mountinfo, membership = (
        Path("/proc/self", name).read_text(errors="replace") for name in ("mountinfo", "cgroup")
    )
    return find_hierarchy(controller, mountinfo, membership)


def cgroup_name(sandbox_id: str, live_folders: Path) -> str:
    """It ends with a tag of the home, which tells whose it is even when that home is gone."""
    return f"{_PREFIX}{sandbox_id}-{zlib.crc32(bytes(live_folders.resolve())):08x}"


class Cgroups:
    """One sandbox's cgroups, in as many hierarchies as its limits need."""

    def __init__(self, sandbox_id: str, live_folder: Path) -> None:
        self.folders: list[Path] = []
        self._name = cgroup_name(sandbox_id, live_folder.parent)
        self._live_folder = live_folder
        self._memory_events: Path | None = None
        self._memory_kills = 0

    def limit(self, memory: int | None, cpus: float | None, pids: int | None = None) -> None:
        asked = {"memory": memory, "cpu": cpus, "pids": pids}
        wanted = [controller for controller, value in asked.items() if value]
        try:
            if memory:
                self._limit_memory(*self._folder_for("memory", wanted), memory)
            if cpus:
                self._limit_cpu(*self._folder_for("cpu", wanted), cpus)
            if pids:
                (self._folder_for("pids", wanted)[1] / "pids.max").write_text(str(pids))
        except OSError as error:
            options = " and ".join("--cpus" if name == "cpu" else f"--{name}" for name in wanted)
            raise SandtrailError(
                f"{options} cannot be enforced here ({describe(error)}); "
                "run with sudo, or without that limit"
            ) from error

    def freezers(self) -> tuple[Path, Path]:
        """Two nested version 2 cgroups: one for the user to pause, and one for backpressure.

        Call it after `limit`, whose cgroup on a version 2 host is the outer one.
        """
        hierarchy = hierarchy_of(None)
        if hierarchy is None:
            raise SandtrailError("no cgroup v2 tree is mounted; mount one, or use --backend gvisor")
        limited = (folder for folder in self.folders if (folder / "cgroup.freeze").exists())
        outer = next(limited, None) or self._make(hierarchy.own / self._name)
        return outer, self._make(outer / f"{self._name}-backpressure")

    def _make(self, folder: Path) -> Path:
        if folder not in self.folders:
            self.folders.append(folder)
            # Listed first, so that whoever clears up after a crash finds it.
            (self._live_folder / _LIST_NAME).write_text("\n".join(map(str, self.folders)))
            folder.mkdir()
        return folder

    def kill(self) -> None:
        """Kill the processes that a dead supervisor has left, even if they are frozen."""
        for folder in self.folders:
            with contextlib.suppress(OSError):
                (folder / "cgroup.kill").write_text("1")
                deadline = time.monotonic() + _KILL_SECONDS
                while "populated 1" in (folder / "cgroup.events").read_text():
                    if time.monotonic() > deadline:
                        return
                    time.sleep(0.005)

    def remove(self) -> None:
        """It does not read the list in the live folder, since the home may have been deleted."""
        _remove(self.folders)

    def memory_kills(self) -> int:
        with contextlib.suppress(OSError):  # a supervisor that kills the sandbox removes the cgroup
            text = self._memory_events.read_text() if self._memory_events else ""
            if match := re.search(r"^oom_kill (\d+)", text, re.MULTILINE):
                self._memory_kills = int(match[1])
        return self._memory_kills

    def _limit_memory(self, version: int, folder: Path, size: int) -> None:
        limit, swap_limit, swap_size, events = {
            1: ("limit_in_bytes", "memsw.limit_in_bytes", size, "oom_control"),
            2: ("max", "swap.max", 0, "events"),
        }[version]
        (folder / f"memory.{limit}").write_text(str(size))
        if (folder / f"memory.{swap_limit}").exists():
            (folder / f"memory.{swap_limit}").write_text(str(swap_size))
        elif len(Path("/proc/swaps").read_text().splitlines()) > 1:
            raise OSError("this kernel has swap and does not account for it")
        self._memory_events = folder / f"memory.{events}"

    def _limit_cpu(self, version: int, folder: Path, cpus: float) -> None:
        quota = round(cpus * _CPU_PERIOD_US)
        if version == 1:
            (folder / "cpu.cfs_period_us").write_text(str(_CPU_PERIOD_US))
            (folder / "cpu.cfs_quota_us").write_text(str(quota))
        else:
            (folder / "cpu.max").write_text(f"{quota} {_CPU_PERIOD_US}")

    def _folder_for(self, controller: str, wanted: list[str]) -> tuple[int, Path]:
        hierarchy = hierarchy_of(controller)
        if hierarchy is None:
            raise OSError(f"no {controller} controller is mounted")
        parent = (
            hierarchy.own if hierarchy.version == 1 else _delegating_ancestor(hierarchy, wanted)
        )
        return hierarchy.version, self._make(parent / self._name)


def _delegating_ancestor(hierarchy: Hierarchy, controllers: list[str]) -> Path:
    """In version 2 a cgroup with processes cannot limit its children, so go up."""
    for folder in (hierarchy.own, *hierarchy.own.parents):
        if not folder.is_relative_to(hierarchy.mount):
            break
        offered = (folder / "cgroup.subtree_control").read_text().split()
        if set(controllers) <= set(offered) and os.access(folder / "cgroup.procs", os.W_OK):
            return folder
    raise OSError("no cgroup with that controller is delegated to this user")


def remove_listed(live_folder: Path) -> None:
    """Remove the cgroups of a recorder that was killed."""
    with contextlib.suppress(FileNotFoundError):
        listed = map(Path, (live_folder / _LIST_NAME).read_text().splitlines())
        _remove([folder for folder in listed if folder.name.startswith(_PREFIX)])


def _remove(folders: list[Path]) -> None:
    for folder in reversed(folders):
        with contextlib.suppress(OSError):
            folder.rmdir()
