"""Reaches files safely: through no link, and with only a caller's rights even for root."""

import contextlib
import ctypes
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from sandtrail.model.errors import AccessError
from sandtrail.options.checks import Mount
from sandtrail.options.sandbox import Caller
from sandtrail_runner.host import private_mounts

_libc = ctypes.CDLL(None)


@contextlib.contextmanager
def acting_as(caller: Caller | None) -> Iterator[None]:
    """Take the caller's ids for files only, so that they cannot signal or trace this process."""
    if caller is None:
        yield
        return
    own_groups = os.getgroups()
    os.setgroups(caller.groups)
    try:
        with file_ids(caller.uid, caller.gid):
            yield
    finally:
        os.setgroups(own_groups)


def as_itself() -> contextlib.AbstractContextManager[None]:
    """Within `acting_as`, go back to our own ids, to reach the home's files."""
    return file_ids(os.geteuid(), os.getegid())


@contextlib.contextmanager
def file_ids(uid: int, gid: int) -> Iterator[None]:
    own_gid, own_uid = _libc.setfsgid(gid), _libc.setfsuid(uid)
    try:
        if _libc.setfsuid(-1) & 0xFFFFFFFF != uid:  # it has no other way to fail
            raise PermissionError("cannot act as the caller")
        yield
    finally:
        _libc.setfsuid(own_uid)
        _libc.setfsgid(own_gid)


@contextlib.contextmanager
def opened(
    name: bytes | str, folder: int | None = None, flags: int = os.O_DIRECTORY
) -> Iterator[int]:
    """A descriptor for `name` in `folder`. It must be no link, and a FIFO does not block."""
    fd = os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600, dir_fd=folder)
    try:
        yield fd
    finally:
        os.close(fd)


def _is_readable(fd: int) -> bool:
    """Only a folder or a plain file: a socket or device would be used with root's rights."""
    mode = os.fstat(fd).st_mode
    with contextlib.suppress(OSError):
        if stat.S_ISDIR(mode) or stat.S_ISREG(mode):
            os.close(os.open(f"/proc/self/fd/{fd}", os.O_RDONLY))
            return True
    return False


class Pins:
    """Holds on to what the caller could open, so that swapping in a link later changes nothing.

    They lie apart from the live folder, whose removal must never lead into a user's files.
    """

    def __init__(self, folder: Path, caller: Caller) -> None:
        self._folder, self._caller, self._count = folder, caller, 0
        private_mounts.leave_the_hosts_mounts()
        private_mounts.mount("tmpfs", folder, "mode=700")

    def pinned(self, mount: Mount, *, must_own: bool) -> Mount:
        try:
            with acting_as(self._caller):
                fd = os.open(mount.source, os.O_PATH)
                is_readable = _is_readable(fd)
        except OSError as error:
            raise AccessError(
                f"refused: you cannot use {mount.source}: {error.strerror}"
            ) from error
        try:
            held, status = f"/proc/self/fd/{fd}", os.fstat(fd)
            if os.readlink(held) != mount.source or not is_readable:
                raise AccessError(
                    f"refused: you cannot read {mount.source}, or it is a link, socket or device"
                )
            if must_own and self._caller.uid not in (0, status.st_uid):
                raise AccessError(
                    f"refused: {mount.source} is not yours, so it cannot be the workspace or a "
                    "writable mount; mount it with :ro"
                )
            self._count += 1
            private_mounts.bind(held, place := self._folder / str(self._count))
        finally:
            os.close(fd)
        return Mount(str(place), mount.destination, mount.read_only)
