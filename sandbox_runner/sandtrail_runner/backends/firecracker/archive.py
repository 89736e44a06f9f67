"""The format in which files cross on the transfer disk, to the guest and back.

    archive = entry..., an entry of zeros
    entry   = u8 state, u8 name length, u16 depth, u32 mode, u64 size, i64 time, name, content

An entry belongs to the last folder before it that is one level up, so no name has a slash.
"""

import enum
import stat
import struct
from dataclasses import dataclass, field
from typing import BinaryIO, Final

from sandtrail.model.changes import file_time_ns

ENTRY: Final = struct.Struct("<BBHIQq")
MAX_DEPTH: Final = 256
MAX_ENTRIES: Final = 2_000_000
COPY_BYTES: Final = 1024 * 1024
_MAX_LINK_BYTES: Final = 4095


class State(enum.IntEnum):
    END = 0
    WHOLE = 1
    SAME = 2  # as in the last archive
    LEFT_OUT = 3  # too large, or too deep


class ArchiveError(Exception):
    """It is not what the guest agent would write."""


@dataclass(slots=True)
class Item:
    state: int
    mode: int
    modified_ns: int = 0
    offset: int = 0
    size: int = 0
    children: dict[bytes, "Item"] = field(default_factory=dict)


def header(name: bytes, depth: int, mode: int, size: int = 0, modified_ns: int = 0) -> bytes:
    return ENTRY.pack(State.WHOLE, len(name), depth, mode, size, file_time_ns(modified_ns)) + name


def read_archive(file: BinaryIO) -> dict[bytes, Item]:
    """Check the whole archive, and return its trees."""
    end = file.seek(0, 2)
    file.seek(0)
    folders: list[dict[bytes, Item]] = [{}]
    for _ in range(MAX_ENTRIES):
        if len(raw := file.read(ENTRY.size)) < ENTRY.size:
            raise ArchiveError("it is cut short")
        state, name_length, depth, mode, size, modified_ns = ENTRY.unpack(raw)
        if state == State.END:
            return folders[0]
        name, kind = file.read(name_length), stat.S_IFMT(mode & 0xFFFF)
        del folders[depth + 1 :]
        if name in (b"", b".", b"..") or b"/" in name or b"\0" in name:
            raise ArchiveError(f"it has the name {name!r}")
        if depth >= len(folders) or depth > MAX_DEPTH or name in folders[depth]:
            raise ArchiveError(f"{name!r} is out of place")
        largest = {stat.S_IFDIR: 0, stat.S_IFLNK: _MAX_LINK_BYTES, stat.S_IFREG: end}.get(kind, -1)
        if state > State.LEFT_OUT or size > min(largest, end - file.tell()):
            raise ArchiveError(f"{name!r} has an impossible kind or size")
        item = Item(state, kind | mode & 0o1777, modified_ns, file.tell(), size)
        folders[depth][name] = item
        if kind == stat.S_IFDIR:
            folders.append(item.children)
        file.seek(size, 1)
    raise ArchiveError(f"it has over {MAX_ENTRIES:,} files")
