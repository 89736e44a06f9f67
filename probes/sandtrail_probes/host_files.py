"""Reads the host's side of a sandbox's mounts into the file model."""

import os
import stat
import time
from collections import deque
from typing import Final

from sandtrail_probes.file_tree import FileTree, HostEntry, Node

MAX_LISTED_NAMES: Final = 200_000  # for all writable mounts; deeper names are looked up when used
# File times are coarse, and a call's report follows its effect.
_SETTLED_NS: Final = 50_000_000


def inspect(path: str) -> HostEntry | None:
    try:
        mode = os.lstat(path).st_mode
        return HostEntry(stat.S_ISDIR(mode), os.readlink(path) if stat.S_ISLNK(mode) else None)
    except (OSError, ValueError):
        return None


class MountLister:
    """Keeps the model in step with what others do to the writable mounts between commands."""

    def __init__(self, tree: FileTree, mounts: list[Node]) -> None:
        self._tree = tree
        self._mounts = mounts
        self._listed_at: dict[Node, int] = {}  # folder -> its change time when it was listed

    def refresh(self, *, sandbox_is_idle: bool) -> None:
        """Call when every event so far is in the model. While other commands run, the host may be
        ahead of their events, so only what has settled is taken over."""
        settled_ns = time.time_ns() - _SETTLED_NS
        listed_before, self._listed_at = self._listed_at, {}
        folders = deque((mount, mount.origin) for mount in self._mounts)
        budget = MAX_LISTED_NAMES
        while folders and budget > 0:
            folder, path = folders.popleft()
            if path is None or folder.children is None:
                continue
            try:
                changed_ns = os.lstat(path).st_ctime_ns
                in_step = listed_before.get(folder) == changed_ns
                if not in_step:
                    in_step = self._list(folder, path, None if sandbox_is_idle else settled_ns)
            except OSError:
                continue  # unreadable, or gone meanwhile
            if in_step and changed_ns < settled_ns:
                self._listed_at[folder] = changed_ns
            budget -= len(folder.children)
            folders += (
                (child, f"{path}/{name}")
                for name, child in folder.children.items()
                if child and child.children is not None and child.shared and not child.origin
            )

    def _list(self, folder: Node, path: str, settled_ns: int | None) -> bool:
        known = dict(folder.children or {})
        in_step = True
        with os.scandir(path) as entries:
            for number, entry in enumerate(entries):
                if number == MAX_LISTED_NAMES:
                    return False
                node = known.pop(entry.name, None)
                is_folder = entry.is_dir(follow_symlinks=False)
                link = os.readlink(entry.path) if entry.is_symlink() else None
                if node and (node.children is not None, node.link) == (is_folder, link):
                    continue
                if settled_ns and entry.stat(follow_symlinks=False).st_ctime_ns > settled_ns:
                    in_step = False
                else:
                    added = self._tree.add(folder, entry.name, is_folder=is_folder, link=link)
                    added.listed = not is_folder
        if settled_ns is None:
            for name in known:
                self._tree.remove(folder, name)
        folder.listed = True
        return in_step and (settled_ns is None or not known)
