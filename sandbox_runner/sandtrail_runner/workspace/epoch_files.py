"""The files that one epoch changed, each as the epoch found it and as it left it."""

import io
import os
import stat
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Final

from sandtrail.changes.content.outcome import NotComparedError
from sandtrail.changes.host_tree import HostTree, Place
from sandtrail.model.changes import Change, Stamp, Version
from sandtrail.model.errors import describe
from sandtrail.model.text import decode, encode
from sandtrail.options.sandbox import Caller
from sandtrail.record.undo_log import Content, Logged, Side, UndoLog
from sandtrail_runner.host.rights import acting_as

_PIECE_BYTES: Final = 2**20
_STILL_WRITTEN: Final = "it was still being written"


@dataclass(slots=True, eq=False)
class File:
    """A version is None unless it is a plain file's."""

    host_path: str
    root: str
    before: Version | None
    after: Version | None
    change: Change | None = None  # the last one; None if the epoch left it alone
    was_open: bool = False

    @property
    def path(self) -> str:
        return self.host_path[len(self.root) + 1 :]


class EpochFiles:
    """Reads contents from the undo log, or from the host while they are as the epoch left them."""

    def __init__(
        self,
        log: UndoLog,
        found: list[tuple[Logged, str, Change]],
        caller: Caller | None,
        copies: Mapping[Stamp | None, BinaryIO],
    ) -> None:
        """`copies` has old contents that the log may lack."""
        self._log, self._caller, self._copies = log, caller, copies
        self.files: dict[str, File] = {}
        self._saved: dict[Stamp | None, tuple[Logged, Side]] = {}
        self._first: dict[str, tuple[Logged, Side]] = {}
        self._last: dict[str, Side | None] = {}
        for logged, root, change in found:
            path, side = decode(logged.host_path), logged.before
            is_saved = side and side.content in (Content.INLINE, Content.IN_A_FILE)
            if side and is_saved:  # a move or a chmod saves nothing, but the next change does
                self._saved.setdefault(side.version.stamp, (logged, side))
                if path not in self.files:
                    self._first[path] = logged, side
            self.add(path, root, change).was_open |= logged.was_open
            self._last[path] = logged.after

    def add(self, host_path: str, root: str, change: Change) -> File:
        if not (file := self.files.get(host_path)):
            file = self.files[host_path] = File(host_path, root, _plain(change.before), None)
        file.after, file.change = _plain(change.after), change
        self._last.pop(host_path, None)
        return file

    def at(self, host_path: str, root: str) -> File:
        """Also for a file that the epoch did not change."""
        if file := self.files.get(host_path):
            return file
        file = File(host_path, root, None, None)
        try:
            with acting_as(self._caller):
                status = HostTree().status(Place(root, encode(file.path)))
        except OSError as error:
            raise NotComparedError(describe(error)) from error
        file.before = file.after = _plain(Version.of(status)) if status else None
        return file

    def moves(self, was_renamed: Callable[[str], bool]) -> dict[File, File]:
        """Where each file went that is no longer under its name: moved, or copied and deleted."""
        gone = [f for f in self.files.values() if f.before and _inode(f.before) != _inode(f.after)]
        came: dict[object, File] = {}
        stamps = {file.before.stamp for file in gone if file.before}
        for file in self.files.values() if gone else ():
            if file.after and _inode(file.before) != file.after.inode:
                came[file.after.inode] = file
                if not file.before and file.after.stamp not in stamps:
                    came[file.after.digest or _likeness(file, file.after)] = file
        moves = {}
        for file in gone if came else ():
            assert file.before
            heir = came.get(file.before.inode)
            # A new file can get a deleted one's inode.
            if heir and heir.after and heir.after.stamp != file.before.stamp:
                heir = heir if was_renamed(file.host_path) and was_renamed(heir.host_path) else None
            if not heir and not file.after and file.before.size:
                heir = came.get(file.before.digest) or came.get(_likeness(file, file.before))
            if heir:
                moves[file] = heir
        return moves

    def old(self, file: File, piece_bytes: int = _PIECE_BYTES) -> Iterator[bytes]:
        if not file.before:
            return
        saved = self._first.get(file.host_path) or self._saved.get(file.before.stamp)
        if not saved and (copy := self._copies.get(file.before.stamp)):
            offsets = range(0, file.before.size, piece_bytes)
            yield from (os.pread(copy.fileno(), piece_bytes, offset) for offset in offsets)
        elif not saved:
            if not (file.after and file.after.stamp == file.before.stamp):
                raise NotComparedError(file.before.withheld or "its old content was not saved")
            yield from self.new(file, piece_bytes)
        elif (inline := self._log.inline(saved[1])) is not None:
            yield from _pieces(io.BytesIO(inline), piece_bytes)
        else:
            with (self._log.file_of(saved[0]) or Path(os.devnull)).open("rb") as opened:
                yield from _pieces(opened, piece_bytes)

    def new(self, file: File, piece_bytes: int = _PIECE_BYTES) -> Iterator[bytes]:
        if not (file.after and file.after.size):
            return
        side = self._last.get(file.host_path)
        if side and (inline := self._log.inline(side)) is not None:
            yield from _pieces(io.BytesIO(inline), piece_bytes)
            return
        with acting_as(self._caller):
            opened = HostTree().open(Place(file.root, encode(file.path)))
        with opened:
            for piece in _pieces(opened, piece_bytes):
                is_plain = not isinstance(opened, io.BytesIO)
                if not is_plain or Version.of(os.fstat(opened.fileno())).stamp != file.after.stamp:
                    raise NotComparedError(_STILL_WRITTEN)
                yield piece
            if not opened.tell():
                raise NotComparedError(_STILL_WRITTEN)


def _pieces(file: BinaryIO, piece_bytes: int) -> Iterator[bytes]:
    return iter(lambda: file.read(piece_bytes), b"")


def _plain(version: Version | None) -> Version | None:
    return version if version and stat.S_ISREG(version.mode) else None


def _inode(version: Version | None) -> int | None:
    return version.inode if version else None


def _likeness(file: File, version: Version) -> tuple[str, int]:
    """Stands in for the digest of a file that was too large to get one."""
    return os.path.basename(file.host_path), version.size
