"""The guard's log of one epoch. The recorder moves it into the journal and the saved contents.
What a dead recorder left is read from here.

    file   = "SANDTRAIL UNDO" NUL, u8 version, record...
    record = the fields of `_RECORD`, a path on the host, content

A change is a BEFORE record, written ahead of the act, and the last AFTER record of its number.
Content over 1 MiB is in a file beside the log, named by that number.
"""

import enum
import itertools
import os
import stat
import struct
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Final

import msgspec

from sandtrail.model.changes import Change, Version
from sandtrail.model.errors import SandtrailError
from sandtrail.model.events import is_within
from sandtrail.model.text import decode, has_undecodable_bytes, storable

_PREAMBLE: Final = b"SANDTRAIL UNDO\0\1"
# Type, content, flags, path bytes, number, time; inode, size, mtime, mode, uid, gid, links;
# inline bytes. sandbox_runner/supervisor/guard/undo_log.c has the same.
_RECORD: Final = struct.Struct("<BBBxIQqQQqIIIII4x")
_BEFORE, _AFTER = 1, 2
_REWRITTEN, _HELD, _MIXED, _TOUCHED = 1, 2, 4, 8  # the last: its change time has moved
MAX_INLINE_BYTES: Final = 2**20
ROOTS: Final = "roots.json"  # beside the logs: the workspace and the writable mounts


class Content(enum.IntEnum):
    NOT_NEEDED = 0
    INLINE = 1
    IN_A_FILE = 2
    OVER_BUDGET = 3
    UNREADABLE = 4
    NO_SPACE = 5
    STILL_OPEN = 6


WHY_NOT_SAVED: Final = {
    Content.OVER_BUDGET: "saving it would have gone over undo_size",
    Content.UNREADABLE: "it could not be read",
    Content.NO_SPACE: "the disk was too full to save it",
    Content.STILL_OPEN: "it was large, and still open when this call began",
}
_SHARED: Final = "a program outside the sandbox had it open for writing at the same time"
_UNFINISHED: Final = "the guard died while it was being written"


@dataclass(slots=True)
class Side:
    version: Version
    content: int
    offset: int  # of inline content
    inline_bytes: int


@dataclass(slots=True)
class Logged:
    number: int
    host_path: bytes
    time_ns: int
    before: Side | None
    after: Side | None = None
    flags: int = _HELD  # until an AFTER record says otherwise
    was_open: bool = False  # since the epoch before

    def lies_in(self, roots: list[str]) -> bool:
        return any(is_within(decode(self.host_path), root) for root in roots)

    def change(self, roots: list[str]) -> tuple[str, Change]:
        """The outermost of `roots` that it lies in, and the change, without contents."""
        path = decode(self.host_path)
        root = min((root for root in roots if f"{path}/".startswith(f"{root}/")), key=len)
        side = self.before or self.after
        if path == root and side and not stat.S_ISDIR(side.version.mode):
            root = os.path.dirname(path)  # a file that is mounted by itself
        inside = path[len(root) :].removeprefix("/")
        return root, Change(
            path=storable(inside),
            escaped=has_undecodable_bytes(inside),
            before=self.before.version if self.before else None,
            after=self.after.version if self.after else None,
            number=self.number,
            time_ns=self.time_ns,
            keeps_content=not self.flags & (_REWRITTEN | _HELD),
            doubt=_UNFINISHED if self.flags & _HELD else _SHARED if self.flags & _MIXED else None,
        )


class UndoLog:
    """Reads a log, and pairs its records into changes."""

    def __init__(self, path: Path) -> None:
        self._path = path.resolve()  # in a pod, a container's log is a link to the pod's
        self._file = path.open("rb")

    def close(self) -> None:
        self._file.close()

    def changes(self) -> list[Logged]:
        """Its changes in the order of their ends, without those that left all as it was."""
        found: dict[int, Logged] = {}
        for kind, flags, number, time_ns, path, side in self._records():
            if kind == _BEFORE:
                found[number] = Logged(number, path, time_ns, side, was_open=bool(flags & _HELD))
            elif logged := found.pop(number, None):
                logged.after, logged.flags, logged.time_ns = side, flags, time_ns
                found[number] = logged
        return [logged for logged in found.values() if not self._is_void(logged)]

    def still_open(self) -> list[bytes]:
        """The files that the epoch took over from the one before. They come first."""
        first = itertools.takewhile(lambda record: record[:2] == (_BEFORE, _HELD), self._records())
        return [record[4] for record in first]

    def inline(self, side: Side) -> bytes | None:
        is_here = side.content == Content.INLINE
        return os.pread(self._file.fileno(), side.inline_bytes, side.offset) if is_here else None

    def file_of(self, logged: Logged) -> Path | None:
        path = self._path.with_name(str(logged.number))
        is_named = logged.before and logged.before.content == Content.IN_A_FILE
        return path if is_named and path.exists() else None

    def _is_void(self, logged: Logged) -> bool:
        before, after = logged.before, logged.after
        if logged.flags & _HELD or not (before and after):
            return not (logged.flags & _HELD or before or after)
        if (before.version.mode, before.version.stamp) != (after.version.mode, after.version.stamp):
            return False
        if logged.flags & _MIXED and logged.was_open:  # which holds for the epochs before too
            return False
        if before.content == Content.IN_A_FILE and logged.flags & _TOUCHED:
            return False  # it may have been written, and its times set back
        # A write through a mapping may leave the time alone.
        return len({self.inline(before), self.inline(after)} - {None}) < 2

    def _records(self) -> Iterator[tuple[int, int, int, int, bytes, Side | None]]:
        """Yield whole records. A last one that is only partly written was never acted on."""
        file, end = self._file, os.fstat(self._file.fileno()).st_size
        if not _PREAMBLE.startswith(file.read(len(_PREAMBLE))):
            raise SandtrailError(f"{self._path} is damaged, or a later Sandtrail wrote it")
        offset = len(_PREAMBLE)
        while len(header := file.read(_RECORD.size)) == _RECORD.size:
            kind, content, flags, path_bytes, number, time_ns, *status = _RECORD.unpack(header)
            inode, size, modified_ns, mode, uid, gid, links, inline_bytes = status
            start = offset + _RECORD.size + path_bytes
            if (offset := start + inline_bytes) > end:
                return
            path, side = file.read(path_bytes), None
            file.seek(offset)
            if mode:
                withheld, owner = WHY_NOT_SAVED.get(content), (uid, gid)
                version = Version(
                    mode, size, None, withheld, False, 0o777, inode, modified_ns, links, owner
                )
                side = Side(version, content, start, inline_bytes)
            yield kind, flags, number, time_ns, path, side


def logs_in(folder: Path) -> list[Path]:
    return sorted(filter(Path.exists, folder.glob("*.log")), key=lambda path: int(path.stem))


def remove_the_files_of(log: Path) -> None:
    for name in filter(str.isdecimal, os.listdir(log.parent)):
        if int(name) >> 32 == int(log.stem):
            log.with_name(name).unlink()


def with_digest(version: Version, digest: str, *, holds_secret: bool) -> Version:
    return msgspec.structs.replace(version, digest=digest, holds_secret=holds_secret, withheld=None)


class LogWriter:
    """Logs the changes that the recorder makes itself, as a microVM's files come back."""

    def __init__(self, folder: Path, epoch: int, room: int) -> None:
        self._folder, self._room, self._number = folder, room, epoch << 32
        self._file = self._create(f"{epoch}.log")
        self._file.write(_PREAMBLE)

    def close(self) -> None:
        self._file.close()

    def before(
        self, host_path: bytes, status: os.stat_result | None, source: BinaryIO | None
    ) -> tuple[int, Content]:
        """Returns the change's number. `source` has the content, if that could be read."""
        self._number += 1
        content, inline = Content.NOT_NEEDED, b""
        if status and (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
            content, inline = self._save(status.st_size, source)
        self._append(_BEFORE, content, 0, self._number, host_path, status, inline)
        return self._number, content

    def after(self, number: int, status: os.stat_result | None) -> None:
        self._append(_AFTER, Content.NOT_NEEDED, _REWRITTEN | _TOUCHED, number, b"", status, b"")

    def _save(self, size: int, source: BinaryIO | None) -> tuple[Content, bytes]:
        if not source or size > self._room:
            return Content.OVER_BUDGET if source else Content.UNREADABLE, b""
        self._room -= size
        if size <= MAX_INLINE_BYTES:
            return Content.INLINE, source.read(size)
        try:
            with self._create(str(self._number)) as copy:
                copy.writelines(iter(lambda: source.read(MAX_INLINE_BYTES), b""))
        except OSError:
            (self._folder / str(self._number)).unlink(missing_ok=True)
            return Content.NO_SPACE, b""
        return Content.IN_A_FILE, b""

    def _create(self, name: str) -> BinaryIO:
        return open(os.open(self._folder / name, os.O_WRONLY | os.O_CREAT, 0o600), "wb")

    def _append(
        self,
        kind: int,
        content: int,
        flags: int,
        number: int,
        path: bytes,
        status: os.stat_result | None,
        inline: bytes,
    ) -> None:
        fields = (0,) * 7 if not status else (
            status.st_ino, status.st_size, status.st_mtime_ns, status.st_mode, status.st_uid,
            status.st_gid, status.st_nlink,
        )  # fmt: skip
        head = (kind, content, flags, len(path), number, time.time_ns())
        self._file.write(_RECORD.pack(*head, *fields, len(inline)) + path + inline)
        self._file.flush()
