"""A syscall that has returned, with the text behind its arguments."""

import errno
from dataclasses import dataclass

from sandtrail_probes import native
from sandtrail_probes.state.file_tree import Node
from sandtrail_probes.state.paths import DELETED, Place, Resolver
from sandtrail_probes.state.syscall_table import AT_FDCWD, SyscallSpec, signed
from sandtrail_probes.state.tasks import Task


@native.uses
@dataclass(slots=True)
class FinishedSyscall:
    """One syscall's arguments and result, and the places that its paths lead to."""

    spec: SyscallSpec
    task: Task
    time_ns: int
    values: tuple[int, ...]
    result: int
    error: int
    resolver: Resolver
    texts: list[str] | None = None  # None if they could not be read
    uid: int = 0  # with the next, only after a syscall that sets ids
    gid: int = 0

    def text(self, index: int) -> str | None:
        return native.text_at(self, index)

    def place(
        self, index: int, *, follow: bool = False, creates: bool = False, flags: int = 0
    ) -> Place:
        """Where the path argument at `index` leads, from the descriptor before it if any."""
        return native.place_at(self, index, follow, creates, flags)

    def descriptor_place(self, index: int) -> Place:
        """The file behind the descriptor argument at `index`, by the kernel's name for it."""
        fd, kernel_path = signed(self.values[index]), self.text(index)
        if kernel_path is None:
            return Place(None, sure=False)
        if self.error == errno.EBADF and not kernel_path.startswith("/"):
            return Place(None)
        known = self.task.location.cwd if fd == AT_FDCWD else self.task.fds.open.get(fd)
        sure = native.trusts_kernel_path(self.resolver, self.task, known)
        path = self.resolver.tree.recorded(kernel_path)
        if isinstance(known, Node) and known.path in (path, path.removesuffix(DELETED)):
            by_alias = path != kernel_path
            return Place(known.path, sure, known, known.parent, known.name, by_alias=by_alias)
        if memfd := memfd_name(kernel_path):
            return Place(memfd)
        if not kernel_path.startswith("/"):
            return Place(f"/proc/{self.task.process.pid}/fd/{fd}", sure=bool(kernel_path))
        place = self.resolver.resolve(self.task, None, kernel_path, follow=False, succeeded=False)
        place.sure &= sure
        return place


def memfd_name(kernel_path: str) -> str | None:
    name = kernel_path.removesuffix(DELETED).removeprefix("/")
    has_no_place = kernel_path.endswith(DELETED) or not kernel_path.startswith("/")
    return name if name.startswith("memfd:") and has_no_place else None
