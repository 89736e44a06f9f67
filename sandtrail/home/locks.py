"""Locks on files and folders, and making a folder's names durable."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Final

REAL_FOLDER: Final = os.O_DIRECTORY | os.O_NOFOLLOW


@contextlib.contextmanager
def locked(path: Path, *, wait: bool, flags: int = os.O_DIRECTORY) -> Iterator[None]:
    """Without waiting, it raises BlockingIOError if another has the lock."""
    descriptor = os.open(path, os.O_RDONLY | flags)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)


def sync_folder(path: Path) -> None:
    folder = os.open(path, os.O_DIRECTORY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
