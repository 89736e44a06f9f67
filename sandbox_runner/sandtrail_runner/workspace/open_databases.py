"""Copies of the large databases that stay open from one epoch to the next, as in a notebook.
The guard does not save those again, so their next change could not be compared."""

import contextlib
import os
import tempfile
from pathlib import Path
from typing import BinaryIO, Final

from sandtrail.changes.host_tree import HostTree, Place
from sandtrail.model.changes import Stamp, Version
from sandtrail.options.sandbox import Caller
from sandtrail_runner.host.rights import acting_as

MAGIC: Final = b"SQLite format 3\0"
MAX_DATABASE_BYTES: Final = 2**30  # also of all these copies together
_WAL_MAGIC: Final = b"\x37\x7f\x06"
_SAVED_BYTES: Final = 16 * 2**20  # MAX_CONTINUING_BYTES in the guard's undo_log.c


class OpenDatabases:
    def __init__(self, scratch: Path, caller: Caller | None) -> None:
        self._scratch, self._caller = scratch, caller
        self.copies: dict[Stamp | None, BinaryIO] = {}  # they have no name, so none is left behind

    def keep(self, places: list[Place]) -> None:
        """Have a copy of each large database among these, and of no other."""
        earlier, self.copies, room = self.copies, {}, MAX_DATABASE_BYTES
        for place in places:
            with contextlib.suppress(OSError):
                with acting_as(self._caller):
                    file = HostTree().open(place)
                with file:
                    if not file.read(len(MAGIC)).startswith((MAGIC, _WAL_MAGIC)):
                        continue
                    version = Version.of(os.fstat(file.fileno()))
                    if _SAVED_BYTES < version.size <= room:
                        copy = earlier.pop(version.stamp, None) or self._copy(file, version)
                        self.copies[version.stamp], room = copy, room - version.size
        for copy in earlier.values():
            copy.close()

    def _copy(self, file: BinaryIO, version: Version) -> BinaryIO:
        with contextlib.ExitStack() as on_failure:
            copy = on_failure.enter_context(tempfile.TemporaryFile(dir=self._scratch))
            sent = os.sendfile(copy.fileno(), file.fileno(), 0, version.size)
            if sent < version.size or Version.of(os.fstat(file.fileno())).stamp != version.stamp:
                raise OSError("it is being written, or the disk is full")
            on_failure.pop_all()
        return copy
