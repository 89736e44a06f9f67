"""Models of the files, one for each mount namespace.

Opens come with the kernel's own path. Other syscalls come with the real path of where they start
and a name as spelled, whose symlinks only a model can follow.
"""

import contextlib
import os
import posixpath
import re
from typing import Final, Protocol

from sandtrail.model.events import Event
from sandtrail_probes import native
from sandtrail_probes.attribution.process_table import ProcessTable
from sandtrail_probes.state import host_files
from sandtrail_probes.state.file_tree import FileTree
from sandtrail_probes.state.paths import Resolver
from sandtrail_probes.state.tasks import Mounts, Nameless, Task
from sandtrail_probes.syscalls.files import file_handlers

_HIDDEN_FILE: Final = ":memfd:sandtrail-hidden"  # what the guard gives in its place
_BY_DESCRIPTOR: Final = re.compile(r"/(?:proc/self|dev)/fd/(\d{1,7})/?")
_STANDARD: Final = {
    "/dev/stdin": "/dev/fd/0",
    "/dev/stdout": "/dev/fd/1",
    "/dev/stderr": "/dev/fd/2",
}


@native.uses
class View:
    __slots__ = ("handlers", "has_other_mounts", "lost_events", "mounts", "resolver", "tasks")

    def __init__(self, processes: ProcessTable, tree: FileTree, *, altered: bool = False) -> None:
        self.tasks: dict[int, Task] = {}
        self.mounts = Mounts(altered)
        self.has_other_mounts = altered  # so even the kernel's paths may not be the sandbox's
        self.lost_events = False
        self.resolver = Resolver(tree, self.tasks, lambda: self.lost_events, garbles=False)
        self.handlers = file_handlers(processes)

    def learn_a_descriptor(self, task: Task, fd: int, real: str, is_a_folder: bool) -> None:
        """For a name that starts at /proc/self/fd."""
        if real.startswith("/"):
            place = self.resolver.resolve(task, None, real, follow=False, succeeded=True)
            task.fds.put(fd, self.resolver.folder_at(real) if is_a_folder else place.node, 0)
        elif real:
            task.fds.put(fd, Nameless(), 0)

    def note_the_spelling(self, event: Event, name: str, base: str) -> None:
        """For an open whose name does not plainly spell the kernel's path, which the event has."""
        path = event.path or ""
        spelled = self.resolver.tree.recorded(posixpath.normpath(posixpath.join(base, name)))
        if path == _HIDDEN_FILE:
            event.path = spelled
        elif path.startswith(":memfd:"):
            event.path = path[1:]
        elif not path.startswith("/"):  # a pipe or socket, which gets the name that gVisor gives it
            match = _BY_DESCRIPTOR.fullmatch(_STANDARD.get(spelled, spelled))
            event.path = f"/proc/{event.pid}/fd/{match[1]}" if match else spelled
        elif spelled != path:
            event.via = spelled


class Views(Protocol):
    def of(self, mount_namespace: int, host_pid: int) -> View: ...

    def process_ended(self, host_pid: int) -> None: ...

    def events_were_lost(self) -> None: ...


class LaunchedViews:
    """For a launched sandbox: its own namespace is modelled, and any that it makes is unknown."""

    def __init__(self, processes: ProcessTable, tree: FileTree) -> None:
        self.first = View(processes, tree)
        self._other = View(processes, FileTree(None, host_files.inspect), altered=True)
        self.first_namespace: int | None = None

    def of(self, mount_namespace: int, host_pid: int) -> View:
        self.first_namespace = self.first_namespace or mount_namespace
        return self.first if mount_namespace == self.first_namespace else self._other

    def process_ended(self, host_pid: int) -> None:
        pass

    def events_were_lost(self) -> None:
        self.first.lost_events = True


class AttachedViews:
    """For an attached cgroup: each namespace is read through /proc, as names are needed."""

    def __init__(self, processes: ProcessTable) -> None:
        self._processes = processes
        self._views: dict[int, tuple[View, int | None, set[int]]] = {}  # with its root and users

    def of(self, mount_namespace: int, host_pid: int) -> View:
        if mount_namespace not in self._views:
            root = _open_root(host_pid, mount_namespace)
            tree = FileTree(None if root is None else f"/proc/self/fd/{root}", host_files.inspect)
            tree.root.shared, tree.root.listed = True, False
            self._views[mount_namespace] = View(self._processes, tree), root, set()
        view, _, users = self._views[mount_namespace]
        users.add(host_pid)
        if view.mounts.altered:  # what was learned before a mount no longer holds
            self._forget(mount_namespace)
            return self.of(mount_namespace, host_pid)
        return view

    def process_ended(self, host_pid: int) -> None:
        """Forget unused namespaces: numbers are reused, and an open root keeps mounts alive."""
        for namespace, (_, _, users) in list(self._views.items()):
            users.discard(host_pid)
            if not users:
                self._forget(namespace)

    def _forget(self, mount_namespace: int) -> None:
        if (known := self._views.pop(mount_namespace, None)) and known[1] is not None:
            os.close(known[1])

    def events_were_lost(self) -> None:
        for namespace in list(self._views):
            self._forget(namespace)


def _open_root(host_pid: int, mount_namespace: int) -> int | None:
    with contextlib.suppress(OSError):  # it has exited
        if os.stat(f"/proc/{host_pid}/ns/mnt").st_ino == mount_namespace:
            return os.open(f"/proc/{host_pid}/root", os.O_PATH)
    return None
