"""Looks at every file of a workspace, and saves the content of those that are new or changed."""

import contextlib
import hmac
import os
import stat
import time
from pathlib import Path
from typing import Final, NamedTuple

import msgspec

from sandtrail.account import noise
from sandtrail.changes.contents import Contents
from sandtrail.changes.model import Version
from sandtrail.settings.options import Caller
from sandtrail.text import decode
from sandtrail_runner.system.rights import acting_as, as_itself

MAX_FILES: Final = 200_000
MAX_FILE_BYTES: Final = 64 * 2**20
MAX_NEW_BYTES: Final = 2**30  # in one look
_HASHED: Final = "credentials are kept only as a hash"
_MAX_DEPTH: Final = 256
_COARSE_NS: Final = 20_000_000  # within this, a file can change again without its time changing


class TooLargeError(Exception):
    pass


class Entry(msgspec.Struct, array_like=True, gc=False):
    inode: int
    changed_ns: int  # 0 if it must be read again
    modified_ns: int
    mode: int
    size: int
    digest: str | None = None
    withheld: str | None = None
    folder_mode: int = 0o777

    def version(self) -> Version:
        return Version(self.mode, self.size, self.digest, self.withheld, False, self.folder_mode)

    def is_like(self, other: "Entry") -> bool:
        if self.digest and other.digest:
            return (self.mode, self.digest) == (other.mode, other.digest)
        is_as_old = self.modified_ns == other.modified_ns
        return is_as_old and (self.mode, self.size) == (other.mode, other.size)


class Difference(NamedTuple):
    path: bytes
    before: Entry | None
    after: Entry | None


_Listing = dict[bytes, Entry]


class WorkspaceListing:
    def __init__(
        self,
        workspace: str,
        contents: Contents,
        left_out: list[Path],
        key: bytes,
        caller: Caller | None = None,
    ) -> None:
        """It looks with the caller's rights, or a deleted file would show what they cannot read."""
        self._workspace, self._caller = workspace, caller
        self._known_as = f"{caller.uid}:{workspace}" if caller else workspace
        self._contents = contents
        self._left_out = {
            bytes(path.relative_to(workspace))
            for path in left_out
            if path.is_relative_to(workspace)
        }
        self._key = key
        self._entries: _Listing = {}
        self._is_saved = True
        self._room = 0
        with contextlib.suppress(msgspec.DecodeError):
            self._entries = msgspec.msgpack.decode(
                contents.listing_of(self._known_as) or b"", type=_Listing
            )

    def __contains__(self, path: bytes) -> bool:
        return path in self._entries

    def look(self) -> list[Difference]:
        """What differs from the last look."""
        before, found, self._room = self._entries, _Listing(), MAX_NEW_BYTES
        read: list[bytes] = []
        self._credentials = {(e.size, e.digest) for e in before.values() if e.withheld == _HASHED}
        self._credential_sizes = {size for size, _ in self._credentials if size}
        with acting_as(self._caller):
            self._walk(os.open(self._workspace, os.O_DIRECTORY), b"", 0o777, found, read)
        self._contents.commit()
        self._entries = found
        gone = before.keys() - found.keys()
        self._is_saved &= not (read or gone)
        changed = [
            path for path in read if path not in before or not before[path].is_like(found[path])
        ]
        return [Difference(path, before.get(path), found.get(path)) for path in (*gone, *changed)]

    def save(self) -> None:
        if not self._is_saved:
            self._contents.keep_listing(self._known_as, msgspec.msgpack.encode(self._entries))

    def _walk(
        self, folder: int, prefix: bytes, mode: int, found: _Listing, read: list[bytes]
    ) -> None:
        """By descriptors, so that no symlink that the sandbox swaps in can lead it elsewhere."""
        known = self._entries
        try:
            for name in map(os.fsencode, os.listdir(folder)):
                if (path := prefix + name) in self._left_out:
                    continue
                try:
                    status = os.lstat(name, dir_fd=folder)
                    entry = known.get(path)
                    if (
                        entry
                        and entry.changed_ns == status.st_ctime_ns
                        and entry.inode == status.st_ino
                    ):
                        found[path], entry.folder_mode = entry, mode
                    elif stat.S_ISDIR(status.st_mode) and prefix.count(b"/") < _MAX_DEPTH:
                        inner = os.open(name, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
                        self._walk(inner, path + b"/", mode & status.st_mode, found, read)
                    elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
                        found[path] = self._read(folder, name, path, status)
                        found[path].folder_mode = mode
                        read.append(path)
                except PermissionError:  # a folder that was closed has not lost its files
                    found |= {
                        p: e for p, e in known.items() if p == path or p.startswith(path + b"/")
                    }
                except OSError:
                    continue  # gone meanwhile
                if len(found) > MAX_FILES:
                    raise TooLargeError(f"it has over {MAX_FILES:,} files")
        finally:
            os.close(folder)

    def _read(self, folder: int, name: bytes, path: bytes, status: os.stat_result) -> Entry:
        is_settled = status.st_ctime_ns < time.time_ns() - _COARSE_NS
        entry = Entry(
            status.st_ino,
            status.st_ctime_ns * is_settled,
            status.st_mtime_ns,
            status.st_mode,
            status.st_size,
        )
        if status.st_size > MAX_FILE_BYTES:
            entry.withheld = "it is larger than 64 MiB"
        elif status.st_size > self._room:
            entry.withheld = "over 1 GiB was new at once"
        elif (content := _content(folder, name, status)) is None:
            entry.withheld = "it could not be read"
        elif noise.is_sensitive(f"/{decode(path)}") or self._is_a_credentials_copy(content):
            entry.digest, entry.withheld = self._keyed_digest(content), _HASHED
        else:
            with as_itself() if self._caller else contextlib.nullcontext():
                entry.digest, is_new = self._contents.put(content)
            self._room -= len(content) * is_new
        return entry

    def _keyed_digest(self, content: bytes) -> str:
        return hmac.digest(self._key, content, "sha256").hex()

    def _is_a_credentials_copy(self, content: bytes) -> bool:
        size = len(content)
        return (
            size in self._credential_sizes
            and (size, self._keyed_digest(content)) in self._credentials
        )


def _content(folder: int, name: bytes, status: os.stat_result) -> bytes | None:
    try:
        if stat.S_ISLNK(status.st_mode):
            return os.readlink(name, dir_fd=folder)
        fd = os.open(name, os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        try:
            return os.read(fd, status.st_size)
        finally:
            os.close(fd)
    except OSError:
        return None
