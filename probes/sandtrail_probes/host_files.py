"""Reads the host's side of a sandbox's mounts into the file model."""

import os
import stat
import time
from collections import deque
from collections.abc import Callable
from typing import Final

from sandtrail_probes.file_tree import FileTree, HostEntry, Node

MAX_LISTED_NAMES: Final = 200_000  # for all writable mounts; deeper names are looked up when used
_COARSE_NS: Final = 50_000_000  # a folder can change again without its time changing
_SETTLE_ATTEMPTS: Final = 5


def inspect(path: str) -> HostEntry | None:
    try:
        mode = os.lstat(path).st_mode
        return HostEntry(stat.S_ISDIR(mode), os.readlink(path) if stat.S_ISLNK(mode) else None)
    except (OSError, ValueError):
        return None


def first_bytes(path: str) -> bytes | None:
    """Of a plain file only: opening a device or a FIFO has effects."""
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

    def __init__(self, tree: FileTree, mounts: list[Node]) -> None:
        self._tree = tree
        self._mounts = mounts
        self._listed_at: dict[Node, int] = {}  # folder -> its change time when it was listed

    def refresh(self, settle: Callable[[], bool]) -> None:
        """`settle` decodes the waiting events, and says whether no change is still unreported."""
        listed_before, self._listed_at = self._listed_at, {}
        folders, budget = deque(self._mounts), MAX_LISTED_NAMES
        while folders and budget > 0:
            folder = folders.popleft()
            if (path := folder.host_path()) is None or folder.children is None:
                continue
            try:
                changed_ns = os.lstat(path).st_ctime_ns
                is_final = changed_ns < time.time_ns() - _COARSE_NS
                in_step = listed_before.get(folder) == changed_ns or self._list(
                    folder, path, settle
                )
            except OSError:
                continue  # unreadable, or gone meanwhile
            if in_step and is_final:
                self._listed_at[folder] = changed_ns
            budget -= len(folder.children)
            folders += (
                child
                for child in folder.children.values()
                if child and child.children is not None and child.shared and not child.origin
            )

    def _list(self, folder: Node, path: str, settle: Callable[[], bool]) -> bool:
        on_host: dict[str, HostEntry] = {}
        with os.scandir(path) as entries:
            for entry in entries:
                if len(on_host) == MAX_LISTED_NAMES:
                    return False
                link = os.readlink(entry.path) if entry.is_symlink() else None
                on_host[entry.name] = HostEntry(entry.is_dir(follow_symlinks=False), link)
        known = {
            n: (c.children is not None, c.link) for n, c in (folder.children or {}).items() if c
        }
        differing = [
            name for name in on_host.keys() | known if on_host.get(name) != known.get(name)
        ]
        if differing:
            with self._tree.watching(folder) as mentioned:
                settled = any(settle() for _ in range(_SETTLE_ATTEMPTS))
            if not settled or folder.host_path() != path:
                return False
            for name in differing:
                if name not in mentioned:
                    self._adopt(folder, name, on_host.get(name))
        folder.listed = True
        return True

    def _adopt(self, folder: Node, name: str, entry: HostEntry | None) -> None:
        self._tree.lose(folder, name)
        if entry:
            node = self._tree.add(folder, name, is_folder=entry.is_folder, link=entry.link)
            node.listed = not entry.is_folder
