"""The rest of a work tree, for a workspace that is a subfolder: the files that git tracks.

Without them git would take them for deleted, and so it would if they fell behind the index. So the
sandbox's git can replace them, and the copy follows what the host's git does. They come from the
repository, so that an index that a sandbox wrote cannot bring in an untracked file.
"""

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Final

from sandtrail.home.locks import REAL_FOLDER
from sandtrail.model.errors import SandtrailError
from sandtrail.model.project import Checkout
from sandtrail_runner.host.rights import file_ids, opened
from sandtrail_runner.rootfs.git_index import PROGRAM, SUBMODULE, SYMLINK, Entry, GitIndex

MAX_FILES: Final = 100_000
MAX_BYTES: Final = 2**30
# The sandbox has put something of its own there.
_IN_THE_WAY: Final = (FileExistsError, IsADirectoryError, NotADirectoryError, PermissionError)


class CheckoutCopy:
    """A folder of the tracked files outside the workspace, kept in step with git's index."""

    def __init__(
        self, checkout: Checkout, folder: Path, taken: list[str], uid: int, gid: int
    ) -> None:
        """`taken` are the paths in it where something else goes, such as the workspace."""
        self.top, self._folder = checkout.top, folder
        self._taken = tuple(os.fsencode(f"{path}/") for path in taken)
        self._owner = (uid, gid) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
        self._index = GitIndex(checkout, uid, gid)
        self._entries: dict[bytes, Entry] = {}
        self._sizes: dict[bytes, int] = {}
        if checkout.git_dir != f"{checkout.top}/.git":
            with open(folder / ".git", "x") as file:
                file.write(f"gitdir: {checkout.git_dir}\n")
        for place in (folder, *folder.rglob("*")):
            os.lchown(place, *self._owner)
        self._version = self._index.version()
        self._update(self._index.entries(self._taken), is_in_use=False)
        self._first = dict(self._entries)

    def follow(self) -> None:
        version = self._index.version()
        if version != self._version and not version[0]:
            self._version = version
            self._update(self._index.entries(self._taken), is_in_use=True)

    def left_behind(self) -> list[str]:
        """The host's files that the index has moved away from."""
        with file_ids(*self._owner):
            return sorted(
                os.fsdecode(path)
                for path in self._first.keys() | self._entries
                if not _is_the_same(self._first.get(path), entry := self._entries.get(path))
                and not _is_as_listed(bytes(Path(self.top)) + b"/" + path, entry)
            )

    def _update(self, entries: dict[bytes, Entry], *, is_in_use: bool) -> None:
        new = {p: e for p, e in entries.items() if not _is_the_same(e, self._entries.get(p))}
        files = {path: entry for path, entry in new.items() if entry.mode != SUBMODULE}
        self._sizes = {path: size for path, size in self._sizes.items() if path in entries}
        if files:
            sizes = zip(files.items(), self._index.sizes([*files.values()]), strict=True)
            self._sizes |= {path: max(size, entry.size) for (path, entry), size in sizes}
        if len(entries) > MAX_FILES or sum(self._sizes.values()) > MAX_BYTES:
            raise SandtrailError(
                f"it tracks over {MAX_FILES:,} files or 1 GiB outside the workspace"
            )
        contents = self._index.contents([*files.values()])
        with opened(bytes(self._folder)) as root, file_ids(*self._owner):
            for path in [*(self._entries.keys() - entries), *new]:
                content = next(contents) if path in files else b""
                if is_in_use and self._index.version() != self._version:
                    self._version = ()  # git is at work on the same files
                    return
                with contextlib.suppress(FileNotFoundError, *_IN_THE_WAY):
                    if path in new:
                        self._put(root, path, new[path], content)
                    else:
                        _remove(root, path)
                if path in new:
                    self._entries[path] = new[path]
                else:
                    del self._entries[path]
        self._entries = entries

    def _put(self, root: int, path: bytes, entry: Entry, content: bytes) -> None:
        with _folder_of(root, path, making=True) as (folder, name):
            if path in self._entries and not entry.is_unmerged:
                with contextlib.suppress(FileNotFoundError):
                    if entry.fits(os.lstat(name, dir_fd=folder)):
                        return  # the sandbox's own git wrote it
                    os.unlink(name, dir_fd=folder)
            if entry.mode == SUBMODULE:
                os.mkdir(name, dir_fd=folder)
                return
            if entry.mode == SYMLINK:
                os.symlink(content.partition(b"\0")[0], name, dir_fd=folder)
            else:
                # An edit would be lost, so it fails. Git replaces files, and is not hindered.
                mode = 0o555 if entry.mode == PROGRAM else 0o444
                flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
                with open(os.open(name, flags, mode, dir_fd=folder), "wb") as file:
                    file.write(self._as_checked_out(path, entry, content))
            # Git then need not read it to know that it is unchanged.
            os.utime(name, ns=(entry.modified_ns,) * 2, dir_fd=folder, follow_symlinks=False)

    def _as_checked_out(self, path: bytes, entry: Entry, blob: bytes) -> bytes:
        if entry.size in (0, len(blob)):
            return blob
        if len(blob) + blob.count(b"\n") == entry.size:
            return blob.replace(b"\n", b"\r\n")
        # A filter made it, such as LFS. A sandbox cannot know the times of an untracked file.
        with (
            contextlib.suppress(OSError),
            opened(self.top) as top,
            _folder_of(top, path) as (folder, name),
            opened(name, folder, os.O_PATH) as held,
        ):
            status = os.fstat(held)
            is_the_tracked_one = entry.fits(status) and status.st_ctime_ns == entry.changed_ns
            if is_the_tracked_one and stat.S_ISREG(status.st_mode):
                return Path(f"/proc/self/fd/{held}").read_bytes()
        return blob


def _is_the_same(one: Entry | None, other: Entry | None) -> bool:
    return (one and (one.mode, one.blob)) == (other and (other.mode, other.blob))


def _is_as_listed(path: bytes, entry: Entry | None) -> bool:
    try:
        status = os.lstat(path)
    except OSError:
        return entry is None
    return entry is not None and entry.fits(status)


def _remove(root: int, path: bytes) -> None:
    with _folder_of(root, path) as (folder, name):
        os.unlink(name, dir_fd=folder)
    with contextlib.suppress(OSError):  # until one is not empty
        while path := os.path.dirname(path):
            with _folder_of(root, path) as (folder, name):
                os.rmdir(name, dir_fd=folder)


@contextlib.contextmanager
def _folder_of(root: int, path: bytes, *, making: bool = False) -> Iterator[tuple[int, bytes]]:
    """Step by step and through no link, because the sandbox can change the way meanwhile."""
    *steps, name = path.split(b"/")
    folder = os.dup(root)
    try:
        for step in steps:
            if making:
                with contextlib.suppress(FileExistsError):
                    os.mkdir(step, dir_fd=folder)
            above, folder = folder, os.open(step, REAL_FOLDER, dir_fd=folder)
            os.close(above)
        yield folder, name
    finally:
        os.close(folder)
