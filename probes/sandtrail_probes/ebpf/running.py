"""The processes that are in a cgroup already, from /proc."""

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path

from sandtrail.model.text import decode


@dataclass
class RunningProcess:
    pids: list[int]  # from the recorder's pid namespace inwards
    parent: int
    started_ticks: int
    uid: int
    mount_namespace: int
    exe: str
    cwd: str
    argv: list[str]
    traceparent: str | None
    has_io_uring: bool

    @property
    def pid_depth(self) -> int:
        return len(self.pids) - 1


def processes_in(cgroup: Path) -> list[RunningProcess]:
    """Oldest first, so that parents come before their children."""
    pids = set()
    for folder, _, _ in os.walk(cgroup):
        with contextlib.suppress(OSError):  # removed meanwhile, or threaded
            pids |= set(Path(folder, "cgroup.procs").read_text().split())
    found = filter(None, map(describe, map(int, pids)))
    return sorted(found, key=lambda process: (process.started_ticks, process.pids[0]))


def describe(pid: int) -> RunningProcess | None:
    folder = Path(f"/proc/{pid}")
    try:
        lines = decode((folder / "status").read_bytes()).split("\n")
        status = {key: rest.split() for key, _, rest in (line.partition(":") for line in lines)}
        variables = decode((folder / "environ").read_bytes()).split("\0")
        claims = (v.removeprefix("TRACEPARENT=") for v in variables if v.startswith("TRACEPARENT="))
        exe = os.readlink(folder / "exe").removesuffix(" (deleted)")
        return RunningProcess(
            pids=[int(number) for number in status["NSpid"]],
            parent=int(status["PPid"][0]),
            started_ticks=int((folder / "stat").read_bytes().rpartition(b")")[2].split()[19]),
            uid=int(status["Uid"][0]),
            mount_namespace=(folder / "ns/mnt").stat().st_ino,
            exe=exe.removeprefix("/") if exe.startswith("/memfd:") else exe,
            cwd=os.readlink(folder / "cwd"),
            argv=decode((folder / "cmdline").read_bytes()).removesuffix("\0").split("\0"),
            traceparent=next(claims, None),
            has_io_uring=any(_is_io_uring(fd) for fd in (folder / "fd").iterdir()),
        )
    except OSError:
        return None  # it has exited


def _is_io_uring(fd: Path) -> bool:
    with contextlib.suppress(OSError):
        return os.readlink(fd) == "anon_inode:[io_uring]"
    return False
