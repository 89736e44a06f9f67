"""Applies the guest's changes to the host's folders.

Every step is relative to an open folder and follows no symlink, so nothing lands outside. What the
host changed meanwhile stays, and the guest's version is set aside.
"""

import contextlib
import os
import stat
from collections.abc import Callable
from pathlib import Path

from sandtrail_runner.backends.firecracker.archive import COPY_BYTES, Item, State
from sandtrail_runner.backends.firecracker.sending import Known, identities, stamp_of
from sandtrail_runner.host.rights import opened

Trail = tuple[bytes, ...]
# Around each act: the folder, name and trail, the act, and the draft that will take the name.
Changing = Callable[[int, bytes, Trail, str, bytes], contextlib.AbstractContextManager[None]]


class _ConflictError(Exception):
    pass


class Merger:
    """Merges three trees: what was sent, what came back, and what the host has now."""

    def __init__(self, archive_fd: int, covered: list[Path]) -> None:
        self.changing: Changing = lambda *_: contextlib.nullcontext()
        self.deletes = True  # not if something was left out, which a deleted file may have become
        self.conflicts: list[tuple[Trail, Item | None]] = []
        self.left_out: list[Trail] = []
        self._archive = archive_fd
        self._covered = identities(covered)

    def merge(
        self, folder: int, name: bytes, trail: Trail, known: Known | None, new: Item | None
    ) -> Known | None:
        """Returns what host and guest now agree on."""
        if new and new.state == State.LEFT_OUT:
            self.left_out.append(trail)
        if _is_unchanged(known, new):
            return known
        try:
            now = _status(folder, name)
            if now and (now.st_dev, now.st_ino) in self._covered:
                if new and not (new.size or new.children):
                    return None  # the guest's mount point for it
                raise _ConflictError
            if (new and new.state == State.SAME) or not (new or self.deletes):
                raise _ConflictError  # as it was in an earlier conflict, or not safe to delete
            if new and stat.S_ISDIR(new.mode):
                return self._merge_folder(folder, name, trail, known, now, new)
            if now and stat.S_ISDIR(now.st_mode):
                self._remove_folder(folder, name, trail, known)
                known = now = None
            if not _agrees(known, now):
                if now and new and self._has_that_content(folder, name, now, new):
                    return Known.of(now)
                if now or new:
                    raise _ConflictError
            if new:
                return self._write(folder, name, trail, now, new)
            if now:
                with self.changing(folder, name, trail, "delete", b""):
                    os.unlink(name, dir_fd=folder)
        except (_ConflictError, OSError, ValueError):
            self.conflicts.append((trail, new))
            return known
        return None

    def set_aside(self, destination: Path) -> list[Trail]:
        """The guest's side of each conflict, under its path in the sandbox. Returns what failed."""
        failed, self.changing = [], lambda *_: contextlib.nullcontext()
        for trail, item in self.conflicts:
            try:
                if item:
                    with opened(bytes(destination)) as folder:
                        self._keep(folder, trail, item)
            except (OSError, ValueError):
                failed.append(trail)
        return failed

    def _keep(self, folder: int, trail: Trail, item: Item) -> None:
        name, *rest = trail
        if rest or stat.S_ISDIR(item.mode):
            with contextlib.suppress(FileExistsError):
                os.mkdir(name, 0o700, dir_fd=folder)
            with opened(name, folder) as inner:
                if rest:
                    self._keep(inner, tuple(rest), item)
                else:
                    for below, child in item.children.items():
                        self._keep(inner, (below,), child)
        elif item.state == State.WHOLE:
            self._write(folder, name, trail, None, item)

    def _merge_folder(
        self,
        folder: int,
        name: bytes,
        trail: Trail,
        known: Known | None,
        now: os.stat_result | None,
        new: Item,
    ) -> Known:
        if not (now and stat.S_ISDIR(now.st_mode)):
            if not _agrees(known, now):
                raise _ConflictError
            with self.changing(folder, name, trail, "mkdir", b""):
                if now:
                    os.unlink(name, dir_fd=folder)
                os.mkdir(name, 0o700, dir_fd=folder)
            known = now = None
        before = known.children if known else {}
        merged = Known(new.mode)
        with opened(name, folder) as inner:
            wanted = mode = os.fstat(inner).st_mode
            if not now or (known and known.mode & 0o1777 != new.mode & 0o1777):
                wanted = new.mode | mode & stat.S_ISGID
            if is_closed := mode & 0o700 != 0o700:
                os.fchmod(inner, mode & 0o7777 | 0o700)
            # Deletions first: on some file systems the new name differs only in case.
            for child in [*(before.keys() - new.children.keys()), *new.children]:
                if result := self.merge(
                    inner, child, (*trail, child), before.get(child), new.children.get(child)
                ):
                    merged.children[child] = result
            if is_closed:
                os.fchmod(inner, mode & 0o7777)
            if wanted != mode:
                with self.changing(folder, name, trail, "alter", b""):
                    os.fchmod(inner, wanted & 0o7777)
        return merged

    def _remove_folder(self, folder: int, name: bytes, trail: Trail, known: Known | None) -> None:
        if not (known and stat.S_ISDIR(known.mode)):
            raise _ConflictError
        with opened(name, folder) as inner:
            if (mode := os.fstat(inner).st_mode) & 0o700 != 0o700:
                os.fchmod(inner, mode & 0o7777 | 0o700)
            for child, below in list(known.children.items()):
                if not self.merge(inner, child, (*trail, child), below, None):
                    del known.children[child]
            os.fchmod(inner, mode & 0o7777)
        with self.changing(folder, name, trail, "delete", b""):
            os.rmdir(name, dir_fd=folder)

    def _has_that_content(self, folder: int, name: bytes, now: os.stat_result, new: Item) -> bool:
        if (now.st_mode, now.st_size) != (new.mode, new.size) or not stat.S_ISREG(new.mode):
            return False
        with opened(name, folder, os.O_RDONLY) as fd:
            return all(
                os.read(fd, COPY_BYTES) == self._content(new, start)
                for start in range(0, new.size, COPY_BYTES)
            )

    def _content(self, item: Item, start: int) -> bytes:
        return os.pread(self._archive, min(COPY_BYTES, item.size - start), item.offset + start)

    def _write(
        self, folder: int, name: bytes, trail: Trail, now: os.stat_result | None, item: Item
    ) -> Known:
        draft = b".sandtrail-" + os.urandom(6).hex().encode()
        try:
            if stat.S_ISLNK(item.mode):
                os.symlink(self._content(item, 0), draft, dir_fd=folder)
            else:
                with (
                    opened(draft, folder, os.O_WRONLY | os.O_CREAT | os.O_EXCL) as fd,
                    open(fd, "wb", closefd=False) as file,
                ):
                    for start in range(0, item.size, COPY_BYTES):
                        file.write(self._content(item, start))
                    os.fchmod(fd, item.mode & 0o777)
            if now and not os.geteuid():
                os.chown(draft, now.st_uid, now.st_gid, dir_fd=folder, follow_symlinks=False)
            times = (item.modified_ns, item.modified_ns)
            os.utime(draft, ns=times, dir_fd=folder, follow_symlinks=False)
            if now and not _agrees(Known.of(now), _status(folder, name)):
                raise _ConflictError  # saved while the draft was written
            with self.changing(folder, name, trail, "rename", draft):
                os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            with contextlib.suppress(OSError):
                os.unlink(draft, dir_fd=folder)
            raise
        return Known.of(os.lstat(name, dir_fd=folder))


def has_left_out(item: Item) -> bool:
    return item.state == State.LEFT_OUT or any(map(has_left_out, item.children.values()))


def _status(folder: int, name: bytes) -> os.stat_result | None:
    try:
        return os.lstat(name, dir_fd=folder)
    except FileNotFoundError:
        return None


def _agrees(known: Known | None, now: os.stat_result | None) -> bool:
    return known.stamp == stamp_of(now)[: len(known.stamp)] if known and now else not (known or now)


def _is_unchanged(known: Known | None, new: Item | None) -> bool:
    """Whether the guest has left it, and all inside it, alone."""
    if not new or new.state != State.WHOLE:
        return bool(new and (known or new.state == State.LEFT_OUT))
    if not (known and stat.S_ISDIR(known.mode) and stat.S_ISDIR(new.mode)):
        return False
    if known.mode & 0o1777 != new.mode & 0o1777 or known.children.keys() - new.children.keys():
        return False
    for name, child in new.children.items():
        if child.state == State.LEFT_OUT or not _is_unchanged(known.children.get(name), child):
            return False
    return True
