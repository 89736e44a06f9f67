"""Packs the host's folders for the guest, and remembers what they held."""

import contextlib
import os
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, Final

from sandtrail.home.layout import Owner
from sandtrail.model.errors import SandtrailError
from sandtrail.model.text import decode
from sandtrail_probes.state.file_tree import FileTree, Node
from sandtrail_runner.backends.firecracker import archive
from sandtrail_runner.host.rights import opened

MAX_BYTES: Final = 32 * 2**30


@dataclass(slots=True)
class Known:
    """A name as the host had it when host and guest last agreed on it."""

    mode: int
    stamp: tuple[int, ...] = ()
    children: dict[bytes, "Known"] = field(default_factory=dict)

    @classmethod
    def of(cls, status: os.stat_result) -> "Known":
        return cls(status.st_mode, stamp_of(status))


def stamp_of(status: os.stat_result) -> tuple[int, ...]:
    """Replacing another hard link to a file alters its change time, so then that is left out."""
    stamp = (status.st_ino, status.st_mode, status.st_size, status.st_mtime_ns)
    return (*stamp, status.st_ctime_ns) if status.st_nlink == 1 else stamp


def identities(paths: Iterable[Path]) -> set[tuple[int, int]]:
    return {(status.st_dev, status.st_ino) for status in map(os.stat, filter(Path.exists, paths))}


@contextlib.contextmanager
def reaching(source: str, user: Owner) -> Iterator[tuple[int, bytes]]:
    """A mount's source as a folder and a name in it. Within a folder, root has `user`'s rights."""
    path = os.fsencode(source)
    is_folder = os.path.isdir(path)
    with (
        opened(path if is_folder else os.path.dirname(path), None, os.O_PATH) as folder,
        user.acting() if is_folder and not os.geteuid() else contextlib.nullcontext(),
    ):
        yield folder, b"." if is_folder else os.path.basename(path)


class Packer:
    """Writes the host's folders as an archive, and enters their names in the file model."""

    def __init__(self, file: BinaryIO, tree: FileTree, user: Owner, covered: list[Path]) -> None:
        self.left_out: list[str] = []
        self._file = file
        self._tree = tree
        self._user = user
        self._covered = identities(covered)
        self._entries = 0

    def add(self, tree_name: bytes, source: str, model: Node) -> Known:
        """Add a tree, and enter its names below `model`."""
        with reaching(source, self._user) as (folder, name):
            known = self._add(folder, name, 0, source, model, tree_name)
        if known is None:
            raise SandtrailError(
                f"{source} cannot be copied into a microVM; give a file or folder that the "
                "workspace's owner can read"
            )
        return known

    def add_empty(self, tree_name: bytes, mode: int) -> None:
        self._file.write(archive.header(tree_name, 0, mode))

    def finish(self) -> int:
        self._file.write(bytes(archive.ENTRY.size))
        self._file.flush()
        return self._file.tell()

    def _add(
        self, folder: int, name: bytes, depth: int, path: str, model: Node, alias: bytes = b""
    ) -> Known | None:
        with contextlib.ExitStack() as held:
            try:
                status = os.lstat(name, dir_fd=folder)
                is_folder, link, fd = stat.S_ISDIR(status.st_mode), None, -1
                if depth and (status.st_dev, status.st_ino) in self._covered:
                    return None
                if stat.S_ISLNK(status.st_mode):
                    link = os.readlink(name, dir_fd=folder)
                elif stat.S_ISREG(status.st_mode) or (is_folder and depth < archive.MAX_DEPTH):
                    fd = held.enter_context(opened(name, folder, os.O_DIRECTORY * is_folder))
                else:
                    raise OSError
                names = sorted(map(os.fsencode, os.listdir(fd))) if is_folder else []
            except OSError:
                self.left_out.append(path)
                return None
            size = 0 if is_folder else len(link) if link else status.st_size
            self._count(size)
            self._file.write(
                archive.header(alias or name, depth, status.st_mode, size, status.st_mtime_ns)
            )
            self._write_content(link, fd, size)
            if depth:
                model = self._tree.add(
                    model, decode(name), is_folder=is_folder, link=decode(link) if link else None
                )
            known = Known.of(status)
            for child in names:
                if below := self._add(fd, child, depth + 1, f"{path}/{decode(child)}", model):
                    known.children[child] = below
            return known

    def _count(self, size: int) -> None:
        self._entries += 1
        if self._entries >= archive.MAX_ENTRIES or self._file.tell() + size > MAX_BYTES:
            raise SandtrailError(
                "a microVM takes up to 2 million files and 32 GiB of workspace and mounts; "
                "give it less, or use another back end"
            )

    def _write_content(self, link: bytes | None, fd: int, size: int) -> None:
        while size:
            wanted = min(size, archive.COPY_BYTES)
            # Zeros stand in for the end of a file that shrinks meanwhile.
            size -= self._file.write(link or os.read(fd, wanted) or bytes(wanted))
