"""Opens a tar archive so that a cut or damaged one is an error.

tarfile takes a bad header for the end of the archive, and says nothing.
"""

import bz2
import contextlib
import gzip
import io
import lzma
import tarfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, Final, cast

import zstandard

from sandtrail_runner.rootfs.unpacking import ImageError

_DECOMPRESSORS: Final[dict[bytes, Callable[[IO[bytes]], Any]]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\0": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda file: zstandard.ZstdDecompressor().stream_reader(
        file, read_across_frames=True
    ),
}
_DAMAGED: Final = "it is cut short, damaged, or no tar archive"


class _Watched(io.BufferedIOBase):
    def __init__(self, stream: IO[bytes]) -> None:
        self.last_read = b""
        self._stream = stream

    def read(self, size: int | None = -1) -> bytes:
        self.last_read = self._stream.read(-1 if size is None else size)
        return self.last_read

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._stream.seek(offset, whence)

    def tell(self) -> int:
        return self._stream.tell()


@contextlib.contextmanager
def open_tar(path: Path) -> Iterator[tarfile.TarFile]:
    """The caller reads every member, in order."""
    with path.open("rb") as file:
        magic = file.peek(6)
        decompress = next((d for m, d in _DECOMPRESSORS.items() if magic.startswith(m)), None)
        stream = _Watched(decompress(file) if decompress else file)
        try:
            with tarfile.open(fileobj=cast("IO[bytes]", stream), mode="r:") as archive:
                yield archive
            if stream.last_read != bytes(tarfile.BLOCKSIZE):
                raise ImageError(_DAMAGED)
            while decompress and stream.read(2**20):  # the checksum comes last
                pass
        except (tarfile.ReadError, gzip.BadGzipFile, EOFError) as error:
            raise ImageError(_DAMAGED) from error
