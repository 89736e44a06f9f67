"""Resolves a path as spelled to the file that the syscall reached, on the model of the files."""

import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Final

from sandtrail.model.events import WORKSPACE, Event
from sandtrail_probes import native
from sandtrail_probes.state.addresses import Address
from sandtrail_probes.state.file_tree import FileTree, Node
from sandtrail_probes.state.processes import Process
from sandtrail_probes.state.syscall_table import AT_FDCWD
from sandtrail_probes.state.tasks import Descriptors, Location, Mounts, Task

_LOST_BYTE: Final = "\ufffd"  # what the strace log makes of a byte that is not UTF-8
DELETED: Final = " (deleted)"
_PID_DIGITS: Final = 9
_PROCESS_FOLDER: Final = re.compile(r"/proc/(\d{1,9})(?:/task/(\d{1,9}))?(/fd)?")
DEVICES: Final = ("null", "zero", "full", "random", "urandom", "tty")
_DEVICE_LINKS: Final = {
    "fd": "/proc/self/fd",
    "stdin": "/proc/self/fd/0",
    "stdout": "/proc/self/fd/1",
    "stderr": "/proc/self/fd/2",
    "ptmx": "pts/ptmx",
}


@native.uses
@dataclass(slots=True)
class Start:
    """The folder that a relative path starts from."""

    node: Node | None
    # Whether it was reached by the workspace's host path, which decides where `..` leads out of
    # the workspace. None if that is not known.
    by_alias: bool | None = False


@native.uses
@dataclass(slots=True)
class Place:
    """Where a path led. It is not `sure` if the model may have missed a link or a mount."""

    path: str | None
    sure: bool = True
    node: Node | None = None  # None if nothing is there
    folder: Node | None = None
    name: str = ""
    via: str | None = None
    by_alias: bool | None = False

    def describe(self, event: Event) -> None:
        native.describe(self, event)


class _ProcNode(Node):
    """A name under /proc. It is made for one lookup, because it depends on who asks and when."""

    __slots__ = ()


class _UnknownProcess(_ProcNode):
    """A name under /proc/PID, where the pid is of a namespace whose numbers are not known."""

    __slots__ = ()


@native.uses
class Resolver:
    """Walks paths as the kernel does: through symlinks, `..` and the links under /proc."""

    __slots__ = (
        "_proc", "_tasks", "garbles", "has_other_mounts", "link_may_be_unseen", "outer_pid", "tree",
    )  # fmt: skip

    def __init__(
        self,
        tree: FileTree,
        tasks: dict[int, Task],
        link_may_be_unseen: Callable[[], bool],
        *,
        garbles: bool,
    ) -> None:
        self.garbles = garbles
        # Once any process has its own mounts, it can pass on a descriptor that is named by them.
        self.has_other_mounts = False
        # Where /proc is of a pid namespace below the sandbox's: the sandbox's id for a pid there.
        self.outer_pid: Callable[[int], int | None] | None = None
        self.tree = tree
        self._tasks = tasks
        self.link_may_be_unseen = link_may_be_unseen
        self._proc = _ProcNode("proc", tree.root, folder=True)
        assert tree.root.children is not None
        tree.root.children["proc"] = self._proc
        devices = self.folder_at("/dev")
        tree.mount(devices, None, shared=False)
        for name in DEVICES:
            tree.add(devices, name)
        for name, link in _DEVICE_LINKS.items():
            tree.add(devices, name, link=link)

    def is_garbled(self, text: str | None) -> bool:
        return self.garbles and _LOST_BYTE in (text or "")

    def mount_point(self, path: str) -> Node:
        """Where a runtime puts a mount: it follows the root's symlinks, and makes the rest."""
        nobody = Task(0, Process("", 0), Location(None, Mounts()), Descriptors())
        place = self.resolve(nobody, None, path, follow=True, succeeded=True)
        return place.node or self.folder_at(path)

    def folder_at(self, real_path: str) -> Node:
        """The node for a path that the kernel gave, and that therefore exists and has no links."""
        return native.folder_at(self, real_path)

    def start_of(self, task: Task, fd: int, kernel_path: str = "") -> Start:
        """Where a path relative to `fd` starts. `kernel_path`, if given, corrects the model."""
        return native.start_of(self, task, fd, kernel_path)

    def resolve(
        self,
        task: Task,
        start: Start | None,
        spelled: str,
        *,
        follow: bool,
        succeeded: bool,
        creates: bool = False,
    ) -> Place:
        return native.resolve(self, task, start, spelled, follow, succeeded, creates)

    def describe_address(self, task: Task, address: Address, event: Event) -> None:
        """Put the address in the event, and resolve a Unix socket's path like any other."""
        event.address, event.port = address
        if address.port is None:
            event.protocol = "unix"
        if not address.is_path or event.kind == "net.accept":
            return
        binds, succeeded = event.kind == "net.bind", not event.error
        start = self.start_of(task, AT_FDCWD)
        place = self.resolve(
            task, start, address.host, follow=not binds, succeeded=succeeded, creates=binds
        )
        event.address = place.path
        if not place.sure:
            event.flag("unresolved")
        if binds and succeeded and place.folder:
            self.tree.add(place.folder, place.name)

    # The walk, which is native, leaves these to Python.

    def spelling_of(self, start: Node, by_alias: bool | None, spelled: str) -> str:
        """The absolute path as the program wrote it, with its links."""
        base = start.path
        if by_alias and self.tree.alias:
            base = self.tree.alias.path + base.removeprefix(WORKSPACE)
        return self.tree.recorded(posixpath.normpath(posixpath.join(base, spelled.lstrip("/"))))

    def proc_folder(self, parent: Node, name: str) -> Node:
        return _ProcNode(name, parent, folder=True)

    def proc_child(self, task: Task, folder: Node, name: str, follow: bool) -> Node | None:
        """Look a name up under /proc. None for a link whose target is not known."""
        is_a_pid = name.isdecimal() and (folder is self._proc or folder.name == "task")
        if self.outer_pid and is_a_pid:
            if len(name) <= _PID_DIGITS and (pid := self.outer_pid(int(name))):
                return _ProcNode(str(pid), folder, folder=True)
            return _UnknownProcess(name, folder, folder=True)
        plain = type(folder)(name, folder, folder=True)
        if folder is self._proc:
            pid = task.process.pid
            links = {"self": f"{pid}", "thread-self": f"{pid}/task/{task.tid}"}
            if self.outer_pid and follow and name in links:
                return self.folder_at(f"/proc/{links[name]}")
            plain.link = links.get(name)
            return plain
        match = _PROCESS_FOLDER.fullmatch(folder.path)
        if not match or not follow or not (match[3] or name in ("cwd", "root", "exe")):
            return plain
        owner = self._tasks.get(int(match[2] or match[1]))
        if owner is None or owner.location.mounts.altered or isinstance(folder, _UnknownProcess):
            return None
        if match[3]:
            target = owner.fds.open.get(int(name)) if name.isdecimal() else None
            return target if target is None or isinstance(target, Node) else plain
        if name == "exe":
            exe = owner.process.exe or ""
            plain.link = exe if exe.startswith("/") else None
            return plain
        return owner.location.cwd if name == "cwd" else self.tree.root
