"""A folder of rotating .jsonl files, of which only the newest grows."""

import contextlib
import os
import re
import time
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Final

from sandtrail.home.locks import locked, sync_folder
from sandtrail.model.errors import SandtrailError, describe
from sandtrail_collector.sinks.runner import DeliveryError

_NAME: Final = re.compile(r"sandtrail-([0-9]{13})\.jsonl")
_MODE: Final = 0o640  # so that the folder's group can be a log shipper's
_BLOCK_BYTES: Final = 64 * 1024


class Folder:
    """Appends whole lines, synced to disk, and deletes the oldest files beyond the limit."""

    def __init__(self, path: Path, file_bytes: int, files: int) -> None:
        if not path.is_absolute():
            raise SandtrailError("the feed must be a folder's absolute path, or an http(s):// URL")
        self._path, self._file_bytes, self._files = path, file_bytes, files
        try:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not os.access(path, os.R_OK | os.W_OK | os.X_OK):
                raise PermissionError("it is not writable")
        except OSError as error:
            cause = error.strerror or error
            raise SandtrailError(f"cannot use {path} as the feed's folder: {cause}") from error
        self.identity = str(path.resolve())
        with contextlib.suppress(DeliveryError):  # the first real batch will say why
            self.send([])  # drops a line that a kill cut off

    def send(self, lines: Sequence[bytes]) -> None:
        try:
            with locked(self._path, wait=True):  # another home's daemon may share it
                self._write(deque(lines))
                sync_folder(self._path)
        except OSError as error:
            cause = error.strerror or describe(error)
            raise DeliveryError(f"cannot write to {self._path}: {cause}") from error

    def _write(self, lines: deque[bytes]) -> None:
        numbers = sorted(int(m[1]) for m in map(_NAME.fullmatch, os.listdir(self._path)) if m)
        if numbers:
            self._fill(self._file(numbers[-1]), lines)
        while lines:
            # By the clock, so that no name comes back after a reader has taken the files away.
            numbers.append(max(time.time_ns() // 10**6, numbers[-1] + 1 if numbers else 0))
            self._fill(self._file(numbers[-1]), lines)
        for number in numbers[: -self._files] if self._files else ():
            self._file(number).unlink(missing_ok=True)

    def _file(self, number: int) -> Path:
        return self._path / f"sandtrail-{number:013d}.jsonl"

    def _fill(self, path: Path, lines: deque[bytes]) -> None:
        """Move as many lines into the file as fit. An empty file takes one of any length."""
        file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW, _MODE)
        try:
            if not (size := _drop_torn_line(file)):
                with contextlib.suppress(PermissionError):  # some file systems have no modes
                    os.fchmod(file, _MODE)
            content = bytearray()
            while lines and (
                size + len(content) + len(lines[0]) <= self._file_bytes or not (size or content)
            ):
                content += lines.popleft()
            try:
                while content:
                    content = content[os.write(file, content) :]
                os.fdatasync(file)
            except OSError:
                os.ftruncate(file, size)
                raise
        finally:
            os.close(file)


def _drop_torn_line(file: int) -> int:
    """Drop an incomplete last line, which will be sent again, and return the new size."""
    end = size = os.fstat(file).st_size
    while end:
        start = max(0, end - _BLOCK_BYTES)
        end = start + os.pread(file, end - start, start).rfind(b"\n") + 1
        if end > start:
            break
    if end < size:
        os.ftruncate(file, end)
    return end
