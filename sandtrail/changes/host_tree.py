"""Reaches the host's files below a root, without following a link that a sandbox left."""

import contextlib
import errno
import io
import os
import stat
from collections.abc import Callable, Iterator
from typing import BinaryIO, Final, NamedTuple

from sandtrail.model.errors import SandtrailError
from sandtrail.model.text import decode

_FOLDER: Final = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW
_ABSENT: Final = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


class Place(NamedTuple):
    root: str
    path: bytes  # empty for the root

    @property
    def parent(self) -> "Place":
        return Place(self.root, self.path.rpartition(b"/")[0])

    @property
    def name(self) -> bytes:
        return self.path.rpartition(b"/")[2] or b"."

    def child(self, name: bytes) -> "Place":
        return Place(self.root, self.path + b"/" + name if self.path else name)

    def is_within(self, folder: "Place") -> bool:
        is_below = not folder.path or (self.path + b"/").startswith(folder.path + b"/")
        return self.root == folder.root and is_below

    def __str__(self) -> str:
        return f"{self.root}/{decode(self.path)}".rstrip("/")


class HostTree:
    """Opens places name by name. With `unlocks`, it briefly chmods a user's own closed files."""

    def __init__(self, *, unlocks: bool = False) -> None:
        self._unlocks = unlocks and os.geteuid() != 0

    @contextlib.contextmanager
    def folder(self, place: Place, rights: int = stat.S_IXUSR) -> Iterator[int]:
        names = place.path.split(b"/") if place.path else []
        if {b"", b".", b".."} & set(names):
            raise SandtrailError(f"the record names {place}, which is outside {place.root}")
        fd = os.open(place.root, os.O_PATH | os.O_DIRECTORY)
        try:
            for name in names:
                with self._unlocked(fd, stat.S_IXUSR):
                    above, fd = fd, os.open(name, _FOLDER, dir_fd=fd)
                os.close(above)
            with self._unlocked(fd, rights):
                yield fd
        finally:
            os.close(fd)

    @contextlib.contextmanager
    def pinned(self, place: Place) -> Iterator[int]:
        """An O_PATH descriptor of it, even if it is a link."""
        with self.folder(place.parent) as folder:
            fd = os.open(place.name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)
        try:
            yield fd
        finally:
            os.close(fd)

    def status(self, place: Place) -> os.stat_result | None:
        try:
            with self.folder(place.parent) as folder:
                return os.lstat(place.name, dir_fd=folder)
        except OSError as error:
            if error.errno in _ABSENT:
                return None
            raise

    def open(self, place: Place, mode: str = "rb") -> BinaryIO:
        """Open a plain file, or a symlink's text."""
        with self.pinned(place) as fd:
            kind = stat.S_IFMT(os.fstat(fd).st_mode)
            if kind == stat.S_IFLNK and mode == "rb":
                return io.BytesIO(os.readlink(b"", dir_fd=fd))
            if kind != stat.S_IFREG:
                raise OSError(errno.EINVAL, "it is not a plain file")
            with self._unlocked(fd, stat.S_IRUSR if mode == "rb" else stat.S_IWUSR):
                path = f"/proc/self/fd/{fd}"
                return open(path, "rb") if mode == "rb" else open(path, "wb")

    def entries(self, place: Place) -> list[tuple[bytes, int, bool]]:
        """The name and inode of each, and whether it is a folder."""
        with (
            self.folder(place, stat.S_IRUSR | stat.S_IXUSR) as fd,
            os.scandir(b"/proc/self/fd/%d" % fd) as found,
        ):
            return [(e.name, e.inode(), e.is_dir(follow_symlinks=False)) for e in found]

    def walk(
        self, top: Place, skips: Callable[[Place], bool] = lambda folder: False
    ) -> Iterator[tuple[Place, int]]:
        """Each name below it, with its inode. What cannot be listed is passed over."""
        pending = [top]
        while pending:
            with contextlib.suppress(OSError):
                for name, inode, is_folder in self.entries(folder := pending.pop()):
                    pending += [folder.child(name)] * (is_folder and not skips(folder.child(name)))
                    yield folder.child(name), inode

    @contextlib.contextmanager
    def _unlocked(self, fd: int, rights: int) -> Iterator[None]:
        status = os.fstat(fd) if self._unlocks else None
        if not status or status.st_mode & rights == rights or status.st_uid != os.geteuid():
            yield
            return
        os.chmod(f"/proc/self/fd/{fd}", stat.S_IMODE(status.st_mode) | rights)
        try:
            yield
        finally:
            os.chmod(f"/proc/self/fd/{fd}", stat.S_IMODE(status.st_mode))
