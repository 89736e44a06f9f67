"""Builds a root folder from archives that may be hostile.

Names and symlinks are resolved as if the root were `/`, so nothing lands outside it. Devices,
FIFOs, owners and setuid bits are left out.
"""

import os
import shutil
import stat
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Final

from sandtrail.model.events import HOME_IN_SANDBOX

MAX_BYTES: Final = 64 * 2**30
MAX_ENTRIES: Final = 2_000_000
MAX_DEPTH: Final = 256
_SPARE_DISK_BYTES: Final = 256 * 2**20
_MOUNT_POINTS: Final = ("workspace", "tmp", "proc", "sys", "dev", ".sandtrail", HOME_IN_SANDBOX)
_WHITEOUT: Final = ".wh."
_OPAQUE: Final = ".wh..wh..opq"


class ImageError(Exception):
    """What is wrong with an image, to follow "cannot use the image"."""


def walk(folder: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Every name below `folder`, parents first, leaving out the content of /proc, /sys and /dev."""
    pending = [""]
    while pending:
        prefix = pending.pop()
        for name in sorted(os.listdir(folder / prefix)):
            status = os.lstat(folder / prefix / name)
            yield prefix + name, status
            if stat.S_ISDIR(status.st_mode) and prefix + name not in ("proc", "sys", "dev"):
                pending.append(f"{prefix}{name}/")


class RootBuilder:
    """Applies tar layers or a folder to one root folder."""

    def __init__(self, root: Path) -> None:
        self.root = root
        root.mkdir()
        self._entries = 0
        self._room = min(MAX_BYTES, shutil.disk_usage(root).free - _SPARE_DISK_BYTES)

    def apply(self, archive: tarfile.TarFile, *, whiteouts: bool) -> None:
        of_this_layer: set[Path] = set()
        for member in archive:
            if (path := self._place_for(member.name, member.size)) is None:
                continue
            if whiteouts and path.name == _OPAQUE:
                _clear(path.parent, keep=of_this_layer)
            elif whiteouts and path.name.startswith(_WHITEOUT):
                if (hidden := path.name.removeprefix(_WHITEOUT)) in ("", ".", ".."):
                    raise ImageError(f"{member.name} is no valid whiteout")
                _remove(path.with_name(hidden))
            else:
                self._extract(archive, member, path)
                if whiteouts:
                    of_this_layer.update((path, *path.parents))

    def copy_folder(self, folder: Path) -> None:
        for name, status in walk(folder):
            path, mode = self._place_for(name, status.st_size), status.st_mode
            if path and stat.S_ISDIR(mode):
                _make_folder(path, mode)
            elif path and stat.S_ISLNK(mode):
                path.symlink_to(os.readlink(folder / name))
            elif path and stat.S_ISREG(mode):
                with (folder / name).open("rb") as content:
                    _write_file(path, content, mode, status.st_mtime)

    def finish(self) -> None:
        if not any(self.root.iterdir()):
            raise ImageError("it is empty")
        for name in _MOUNT_POINTS:
            if path := self._place_for(name, 0):
                _make_folder(path, 0o755)

    def _extract(self, archive: tarfile.TarFile, member: tarfile.TarInfo, path: Path) -> None:
        if member.isdir():
            _make_folder(path, member.mode)
            return
        _remove(path)
        if member.issym():
            path.symlink_to(member.linkname)
        elif member.islnk():
            original = self._place_for(member.linkname, 0)
            if original is None or not os.path.lexists(original):
                raise ImageError(f"{member.name} is a hard link to a file that it does not contain")
            os.link(original, path, follow_symlinks=False)
        elif member.isreg() and (content := archive.extractfile(member)):
            _write_file(path, content, member.mode, member.mtime)

    def _place_for(self, name: str, size: int) -> Path | None:
        """Where `name` goes, with its folders made. None for the root itself."""
        self._entries += 1
        self._room -= size
        if self._entries > MAX_ENTRIES or self._room < 0:
            raise ImageError("it unpacks to more than 2 million files, 64 GiB or the free space")
        parts = [part for part in name.split("/") if part not in ("", ".")]
        if ".." in parts:
            raise ImageError(f"the name {name} leads out of it")
        return self._folder(parts[:-1]) / parts[-1] if parts else None

    def _folder(self, parts: list[str]) -> Path:
        folder, pending = self.root, parts[::-1]
        for _ in range(MAX_DEPTH):
            if not pending:
                return folder
            part = pending.pop()
            if part == "..":
                folder = folder if folder == self.root else folder.parent
            elif (folder / part).is_symlink():
                link = os.readlink(folder / part)
                pending += [step for step in link.split("/")[::-1] if step not in ("", ".")]
                folder = self.root if link.startswith("/") else folder
            else:
                folder /= part
                folder.mkdir(exist_ok=True)
        raise ImageError(f"its folders or symlinks nest deeper than {MAX_DEPTH}")


def _is_real_folder(path: Path) -> bool:
    return not path.is_symlink() and path.is_dir()


def _remove(path: Path) -> None:
    if _is_real_folder(path):
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _clear(folder: Path, keep: set[Path]) -> None:
    for path in folder.iterdir():
        if path not in keep:
            _remove(path)
        elif _is_real_folder(path):
            _clear(path, keep)


def _make_folder(path: Path, mode: int) -> None:
    if not _is_real_folder(path):
        _remove(path)
        path.mkdir()
    path.chmod(mode & 0o1777 | 0o700)


def _write_file(path: Path, content: IO[bytes], mode: int, modified: float) -> None:
    with path.open("xb") as file:
        shutil.copyfileobj(content, file)
    path.chmod(mode & 0o777 | 0o400)
    os.utime(path, (modified, modified))
