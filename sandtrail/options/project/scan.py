"""A quick look at the top of a workspace, for the repositories and environments in it."""

import contextlib
import itertools
import os
from collections import deque
from typing import Final, NamedTuple

MAX_DEPTH: Final = 4
MAX_FOLDERS: Final = 1000
_MAX_NAMES: Final = 1000  # in one folder
_NOT_ENTERED: Final = ("node_modules", "__pycache__", "target")


class Scan(NamedTuple):
    venvs: list[str]
    repositories: list[str]  # Git folders, whatever their names


def scan_workspace(workspace: str) -> Scan:
    found, pending = Scan([], []), deque([(workspace, 0)])
    for _ in range(MAX_FOLDERS):
        if not pending:
            break
        folder, depth = pending.popleft()
        if os.path.isfile(f"{folder}/pyvenv.cfg"):
            found.venvs.append(folder)
        elif is_a_repository(folder):
            found.repositories.append(folder)
        if depth < MAX_DEPTH and (not depth or folder not in found.venvs + found.repositories):
            # The usual names come first, so that a large tree does not crowd them out.
            usual = [f"{folder}/{name}" for name in (".git", ".venv")]
            pending.extendleft((path, depth + 1) for path in usual if _is_a_folder(path))
            pending += ((path, depth + 1) for path in folders_in(folder) if path not in usual)
    return found


def is_a_repository(folder: str) -> bool:
    return os.path.isfile(f"{folder}/HEAD") and os.path.isdir(f"{folder}/objects")


def folders_in(folder: str) -> list[str]:
    """A folder's subfolders, without links, which a sandbox may have planted."""
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        return sorted(
            entry.path
            for entry in itertools.islice(entries, _MAX_NAMES)
            if entry.is_dir(follow_symlinks=False) and entry.name not in _NOT_ENTERED
        )
    return []


def _is_a_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)
