"""Holds a workspace that is an ordinary folder to its quota, by measuring it.

Measuring visits every file, so it waits until the file system has grown by the room that is left.
"""

import contextlib
import os
import socket
import stat
import threading
import time
from collections.abc import Callable, Iterator
from typing import Final

from sandtrail.model.text import size
from sandtrail_runner.backends.backend import Launch
from sandtrail_runner.host.usage import own_descendants

_LOOK_SECONDS: Final = 0.02
_MEASURE_SECONDS: Final = 5.0  # anyway, as what others delete can hide its growth
_LEAST_BYTES: Final = 4096  # for a file, so that empty ones count too


@contextlib.contextmanager
def watching(launch: Launch, on_excess: Callable[[str], None]) -> Iterator[None]:
    """Calls `on_excess` once, in the loop. A disk of the quota's size needs no watch."""
    workspace, quota, loop = launch.options.workspace, launch.options.disk or 0, launch.loop
    status = os.statvfs(workspace)
    if 0 < status.f_blocks * status.f_frsize <= quota:
        yield
        return
    heard, alarm = socket.socketpair()
    watch = _Watch(workspace, quota, alarm)

    def ring() -> None:
        loop.forget(heard.fileno())
        if heard.recv(1):
            guess = "" if watch.saw_all else ", or may be, as it has a folder that cannot be read"
            on_excess(f"killed, because its workspace is over the quota of {size(quota)}{guess}")

    with heard:
        loop.watch(heard.fileno(), ring)
        watch.start()
        try:
            yield
        finally:
            watch.closing.set()
            loop.forget(heard.fileno())


class _Watch(threading.Thread):
    """A workspace that begins over its quota may only shrink."""

    def __init__(self, workspace: str, quota: int, alarm: socket.socket) -> None:
        super().__init__(name="quota", daemon=True)
        self._workspace, self._quota, self._alarm = workspace, quota, alarm
        self._taken, self._used = self._taken_by_all(), measure(workspace)[0]
        self.closing, self.saw_all = threading.Event(), True

    def run(self) -> None:
        most, growth, pause = max(self._quota, self._used), 0, _LOOK_SECONDS
        due = time.monotonic() + _MEASURE_SECONDS
        with self._alarm, contextlib.suppress(FileNotFoundError, BrokenPipeError):  # it has ended
            while not self.closing.wait(pause):
                before, self._taken = self._taken, self._taken_by_all()
                growth, pause = growth + max(0, self._taken - before), _LOOK_SECONDS
                if self._used + growth <= most and time.monotonic() < due:
                    continue
                started = time.monotonic()
                found, self.saw_all = measure(self._workspace)
                # What a closed folder hides may be all that the file system has grown by.
                self._used = found if self.saw_all else max(found, self._used + growth)
                growth = 0
                if self._used > most:
                    self._alarm.send(b"!")
                    return
                most, took = max(self._quota, self._used), time.monotonic() - started
                pause, due = max(took, pause), started + max(_MEASURE_SECONDS, 30 * took)

    def _taken_by_all(self) -> int:
        status = os.statvfs(self._workspace)
        blocks = (status.f_blocks - status.f_bfree) * status.f_frsize
        return blocks + (status.f_files - status.f_ffree) * _LEAST_BYTES


def measure(workspace: str) -> tuple[int, bool]:
    """Its bytes, with deleted files that are still open, and whether all of it could be read."""
    sizes, folders, is_all = _deleted_but_open(workspace), [workspace], True
    while folders:
        try:
            with os.scandir(folders.pop()) as entries:
                for entry in entries:
                    with contextlib.suppress(FileNotFoundError):
                        status = entry.stat(follow_symlinks=False)
                        sizes[status.st_ino] = max(status.st_blocks * 512, _LEAST_BYTES)
                        folders += [entry.path] * stat.S_ISDIR(status.st_mode)
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError:
            is_all = False
    return sum(sizes.values()), is_all


def _deleted_but_open(workspace: str) -> dict[int, int]:
    """Those that the sandbox's runtime holds. It knows them by a path of its own."""
    sizes, device = {}, os.stat(workspace).st_dev
    for pid in own_descendants():
        with contextlib.suppress(OSError), os.scandir(f"/proc/{pid}/fd") as descriptors:
            for descriptor in descriptors:
                with contextlib.suppress(OSError):
                    status = descriptor.stat()
                    if status.st_dev == device and not status.st_nlink:
                        sizes[status.st_ino] = status.st_blocks * 512
    return sizes
