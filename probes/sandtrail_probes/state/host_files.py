"""Reads the host's side of a sandbox's mounts into the file model."""

import contextlib
import itertools
import os
import stat
import time
from collections import Counter, deque
from collections.abc import Callable
from typing import Final

from sandtrail_probes.state.file_tree import FileTree, HostEntry, Node

MAX_LISTED_NAMES: Final = 200_000  # for all writable mounts; deeper names are looked up when used
_NAMES_LISTED_AHEAD: Final = 2000
_MANY_CHANGES: Final = 200  # in one folder, after which it is listed however large it is
_COARSE_NS: Final = 50_000_000  # a folder can change again without its time changing
_SETTLE_ATTEMPTS: Final = 5


def inspect(path: str) -> HostEntry | None:
    try:
        mode = os.lstat(path).st_mode
        return HostEntry(stat.S_ISDIR(mode), os.readlink(path) if stat.S_ISLNK(mode) else None)
    except (OSError, ValueError):
        return None


def first_bytes(path: str) -> bytes | None:
    """Read the start of a plain file. None for others: opening a device or FIFO has effects."""
    try:
        fd = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    except (OSError, ValueError):
        return None
    try:
        if not stat.S_ISREG(os.fstat(fd).st_mode):
            return None
        with open(f"/proc/self/fd/{fd}", "rb", buffering=0) as file:
            return file.read(256)
    except OSError:
        return None
    finally:
        os.close(fd)


class MountLister:
    """Keeps the model in step with what others do to the writable mounts.

    The sandbox goes on while a folder is listed. So the events are caught up with afterwards, and a
    difference is the host's doing only if none of them mentions that name.
    """

    def __init__(self, tree: FileTree, mounts: list[tuple[str, Node]]) -> None:
        """Each mount comes with its path on the host."""
        self.is_told_of_changes = False  # so a folder can wait until the sandbox changes it
        self._tree = tree
        self._mounts = mounts
        self._listed_at: dict[Node, int] = {}  # folder -> its change time when it was listed
        self._changes: Counter[Node] = Counter()  # in folders that are too large to list at once

    def refresh(self, settle: Callable[[], bool]) -> None:
        """List changed folders. `settle` decodes waiting events; True if none is still due."""
        listed_before, self._listed_at = self._listed_at, {}
        folders, names = deque((node, node.host_path()) for _, node in self._mounts), 0
        ahead = _NAMES_LISTED_AHEAD if self.is_told_of_changes else MAX_LISTED_NAMES
        final_before = time.time_ns() - _COARSE_NS
        while folders and names < MAX_LISTED_NAMES:
            folder, path = folders.popleft()
            children = folder.children
            if children is None or path is None or not (names < ahead or folder.listed or children):
                continue
            try:
                changed_ns = os.lstat(path).st_ctime_ns
                in_step = listed_before.get(folder) == changed_ns or self._list(
                    folder, path, settle, MAX_LISTED_NAMES if folder.listed else ahead
                )
            except OSError:
                continue  # unreadable, or gone meanwhile
            if in_step and changed_ns < final_before:
                self._listed_at[folder] = changed_ns
            names += len(children)
            folders += [
                (child, f"{path}/{name}")
                for name, child in children.items()
                if child and child.children is not None and child.shared and not child.origin
            ]

    def before_a_change(self, host_path: str) -> bool:
        """List the path's folder before it changes. True if only that one name was looked up."""
        is_partial = False
        for source, mount in self._mounts:
            if not host_path.startswith(f"{source}/"):
                continue
            *way, name = host_path[len(source) + 1 :].split("/")
            folder: Node | None = mount
            for step in way:
                folder = folder and (
                    self._tree.child(folder, step) or self._tree.discover(folder, step)
                )
            if folder and not folder.listed and folder.children is not None:
                is_partial |= self._learn(folder, folder.children, name)
        return is_partial

    def _learn(self, folder: Node, children: dict[str, Node | None], name: str) -> bool:
        changes = self._changes[folder] = self._changes[folder] + 1
        with contextlib.suppress(OSError):
            if changes in (1, _MANY_CHANGES) and (path := folder.host_path()):
                most = _NAMES_LISTED_AHEAD if changes == 1 else MAX_LISTED_NAMES
                self._list(folder, path, lambda: True, most)
        if folder.listed or changes >= _MANY_CHANGES:
            del self._changes[folder]
            return False
        if not self._tree.child(folder, name):
            children[name] = None
        folder.announced += (name,)
        return True

    def _list(self, folder: Node, path: str, settle: Callable[[], bool], most: int) -> bool:
        """Update the model of a folder. Past `most` names, check only those that it has."""
        if folder.host_path() != path:  # it has moved since the walk began
            return False
        on_host: dict[str, tuple[bool, str | None] | None]
        children = folder.children or {}
        with os.scandir(path) as entries:
            on_host = {
                e.name: (False, os.readlink(e.path)) if e.is_symlink() else (e.is_dir(), None)
                for e in itertools.islice(entries, most + 1)
            }
        if not (is_whole := len(on_host) <= most):
            on_host = {name: inspect(f"{path}/{name}") for name in children}
        known = {n: (c.children is not None, c.link) for n, c in children.items() if c}
        names = () if on_host == known else on_host.keys() | known
        differing = [name for name in names if on_host.get(name) != known.get(name)]
        if differing:
            with self._tree.watching(folder) as mentioned:
                settled = any(settle() for _ in range(_SETTLE_ATTEMPTS))
            if not settled or folder.host_path() != path:
                return False
            for name in differing:
                if name not in mentioned:
                    entry = on_host.get(name)
                    self._adopt(folder, name, entry and HostEntry(*entry))
        folder.listed |= is_whole
        return True

    def _adopt(self, folder: Node, name: str, entry: HostEntry | None) -> None:
        self._tree.lose(folder, name)
        if entry:
            node = self._tree.add(folder, name, is_folder=entry.is_folder, link=entry.link)
            node.listed = not entry.is_folder
