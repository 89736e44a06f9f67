"""A thread's working directory and descriptors, which gVisor's reports leave out."""

from dataclasses import dataclass, field
from typing import Final

from sandtrail_probes import native
from sandtrail_probes.state.addresses import Address
from sandtrail_probes.state.file_tree import Node
from sandtrail_probes.state.processes import Process

CLONE_FS: Final = 0x200
CLONE_FILES: Final = 0x400
CLONE_NEWNS: Final = 0x20000
CLONE_ANY_NAMESPACE: Final = 0x7E020000


@dataclass(slots=True)
class Socket:
    protocol: str | None
    is_datagram: bool
    connected: bool = False
    has_begun_connect: bool = False
    bound_to: Address | None = None
    last_send: object = None  # its process and destination


class Nameless:
    """A pipe or memfd."""


Description = Node | Socket | Nameless


@native.uses
@dataclass(slots=True, eq=False)
class Descriptors:
    """A descriptor table. One that came by an untraced way, such as over a socket, is missing."""

    open: dict[int, Description] = field(default_factory=dict)
    closing_on_exec: set[int] = field(default_factory=set)

    def put(self, fd: int, description: Description | None, flags: int) -> None:
        native.put(self, fd, description, flags)

    def copy(self, *, for_exec: bool = False) -> "Descriptors":
        if not for_exec:
            return Descriptors(self.open.copy(), self.closing_on_exec.copy())
        return Descriptors({fd: d for fd, d in self.open.items() if fd not in self.closing_on_exec})


@native.uses
@dataclass(slots=True)
class Mounts:
    altered: bool = False  # by a mount or chroot, after which the file model does not hold


@native.uses
@dataclass(slots=True)
class Location:
    cwd: Node | None
    mounts: Mounts
    by_alias: bool | None = False  # see `Start`


@native.uses
@dataclass(slots=True)
class Task:
    tid: int
    process: Process
    location: Location
    fds: Descriptors

    def clone(self, tid: int, process: Process, flags: int) -> "Task":
        """The child shares what `flags` names, as in clone(2), and gets a copy of the rest."""
        child = Task(tid, process, self.location, self.fds)
        child.unshare((flags ^ (CLONE_FS | CLONE_FILES)) & (CLONE_FS | CLONE_FILES | CLONE_NEWNS))
        return child

    def unshare(self, flags: int) -> None:
        if flags & CLONE_FILES:
            self.fds = self.fds.copy()
        if flags & (CLONE_FS | CLONE_NEWNS):
            mounts = self.location.mounts
            if flags & CLONE_NEWNS:
                mounts = Mounts(mounts.altered)
            self.location = Location(self.location.cwd, mounts, self.location.by_alias)
