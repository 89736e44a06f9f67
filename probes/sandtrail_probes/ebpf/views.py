"""Models of the files, one for each mount namespace.

Opens come with the kernel's own path. Other syscalls come with the real path of where they start
and a name as spelled, whose symlinks only a model can follow.
"""

import contextlib
import os
from typing import Protocol

from sandtrail_probes.attribution.process_table import ProcessTable
from sandtrail_probes.state import host_files
from sandtrail_probes.state.file_tree import FileTree
from sandtrail_probes.state.paths import Resolver
from sandtrail_probes.state.tasks import Mounts, Task
from sandtrail_probes.syscalls.files import FileSyscalls


class View:
    def __init__(self, processes: ProcessTable, tree: FileTree, *, altered: bool = False) -> None:
        self.tasks: dict[int, Task] = {}
        self.mounts = Mounts(altered)
        self.has_other_mounts = altered  # so even the kernel's paths may not be the sandbox's
        self.lost_events = False
        self.resolver = Resolver(tree, self.tasks, lambda: self.lost_events, garbles=False)
        self.files = FileSyscalls(processes, self.resolver)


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
