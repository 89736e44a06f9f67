"""The journal: one append-only file of evidence for each sandbox.

    file  = "SANDTRAIL JOURNAL" NUL, u16 version, entry...
    entry = u8 kind, u32 length, zstd of JSON lines, SHA-256 link

A link covers the previous link and the entry's own bytes, so no entry can be changed, dropped or
moved unnoticed. The writer holds a lock on the file, which is how readers know that it lives.
"""

import enum
import fcntl
import hashlib
import os
import struct
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Final

import msgspec
import zstandard

from sandtrail.home.layout import JOURNAL_SUFFIX
from sandtrail.home.locks import sync_folder
from sandtrail.model.errors import SandtrailError
from sandtrail.model.events import Event
from sandtrail.model.records import SpanRecord

VERSION: Final = 1
SUFFIX: Final = JOURNAL_SUFFIX
MAX_ENTRY_BYTES: Final = 256 * 1024 * 1024

_MAGIC: Final = b"SANDTRAIL JOURNAL\0"
_PREAMBLE: Final = _MAGIC + struct.pack("<H", VERSION)
_HEADER: Final = struct.Struct("<BI")
_LINK_BYTES: Final = 32

_encoder = msgspec.json.Encoder()
_event_decoder = msgspec.json.Decoder(Event)


class Kind(enum.IntEnum):
    SANDBOX = 1
    CALL = 2
    EVENTS = 3
    SPANS = 4
    FINDINGS = 5
    TRIAGE = 6
    CHANGES = 7
    SEAL = 8
    ACTIONS = 9
    EXCEPTIONS = 10


class JournalDamagedError(SandtrailError):
    """The bytes are not those that a recorder wrote."""


class JournalTooNewError(SandtrailError):
    """A later release wrote it."""


@dataclass(frozen=True)
class Position:
    """The place between two entries."""

    offset: int = len(_PREAMBLE)
    link: bytes = hashlib.sha256(_PREAMBLE).digest()


@dataclass(frozen=True)
class Entry:
    kind: Kind
    lines: bytes
    end: Position

    def events(self) -> list[Event]:
        return _event_decoder.decode_lines(self.lines)


class JournalWriter:
    def __init__(self, path: Path, kind: Kind, first: Sequence[msgspec.Struct]) -> None:
        # Readers must never find the file unlocked or without its first entry.
        draft = path.with_suffix(".draft")
        self._file = open(draft, "xb", opener=_private)  # noqa: SIM115
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX)
            self._compressor = zstandard.ZstdCompressor(level=3)
            self.position = Position()
            self._file.write(_PREAMBLE)
            self.append(kind, first)
            draft.rename(path)
        finally:
            draft.unlink(missing_ok=True)

    def append(self, kind: Kind, items: Sequence[msgspec.Struct]) -> None:
        body = self._compressor.compress(_encoder.encode_lines(items))
        entry = _HEADER.pack(kind, len(body)) + body
        link = hashlib.sha256(self.position.link + entry).digest()
        self._file.write(entry + link)
        self._file.flush()
        self.position = Position(self.position.offset + len(entry) + _LINK_BYTES, link)

    def sync(self) -> None:
        os.fdatasync(self._file)

    def close(self) -> None:
        with self._file:
            self.sync()


def span_batches(spans: Sequence[SpanRecord]) -> Iterator[Sequence[SpanRecord]]:
    """Split spans into batches that fit in an entry, however large each is."""
    start = chars = 0
    for end, span in enumerate(spans, 1):
        chars += len(span.input or "") + len(span.output or "")
        if end - start == 200 or chars > 16 * 2**20 or end == len(spans):
            yield spans[start:end]
            start, chars = end, 0


def create_from(path: Path, entries: bytes) -> None:
    """Begin a copy of another home's journal, atomically and durably."""
    with open(draft := path.with_suffix(".draft"), "wb", opener=_private) as file:
        file.write(_PREAMBLE + entries)
        file.flush()
        os.fdatasync(file)
    draft.rename(path)
    sync_folder(path.parent)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def mark_of_arrival(path: Path) -> Path:
    """A hub's marker that more of a journal may come. Its mtime is when it last caught up."""
    return path.with_suffix(".arriving")


def is_being_written(path: Path) -> bool:
    if mark_of_arrival(path).exists():
        return True
    with path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def read_entries(
    path: Path, start: Position | None = None, only: Collection[Kind] = ()
) -> Iterator[Entry]:
    """Yield whole entries. A last entry that is only partly written is left for the next read."""
    position = start or Position()
    with path.open("rb") as file:
        _check_preamble(file, path)
        file.seek(position.offset)
        yield from entries_in(file, path, position, only)


def entries_in(
    file: BinaryIO, path: Path, position: Position, only: Collection[Kind] = ()
) -> Iterator[Entry]:
    """Yield the entries in `file`, whose next byte is at `position` of the journal `path`."""
    decompressor = zstandard.ZstdDecompressor()
    while len(header := file.read(_HEADER.size)) == _HEADER.size:
        kind, length = _HEADER.unpack(header)
        if length > MAX_ENTRY_BYTES:
            raise _damaged(path, position)
        body, link = file.read(length), file.read(_LINK_BYTES)
        if len(link) < _LINK_BYTES:
            return
        if hashlib.sha256(position.link + header + body).digest() != link:
            raise _damaged(path, position)
        end = Position(position.offset + _HEADER.size + length + _LINK_BYTES, link)
        if not only or kind in only:
            try:
                if not 0 <= zstandard.frame_content_size(body) <= MAX_ENTRY_BYTES:
                    raise _damaged(path, position)
                entry = Entry(Kind(kind), decompressor.decompress(body), end)
            except (zstandard.ZstdError, ValueError) as error:
                raise _damaged(path, position) from error
            yield entry
        position = end


def outline(file: BinaryIO, offset: int) -> Iterator[tuple[int, int]]:
    """The kind and end of each whole entry from there on, without checking any."""
    size = file.seek(0, os.SEEK_END)
    while len(header := os.pread(file.fileno(), _HEADER.size, offset)) == _HEADER.size:
        kind, length = _HEADER.unpack(header)
        if (offset := offset + _HEADER.size + length + _LINK_BYTES) > size:
            return
        yield kind, offset


def _check_preamble(file: BinaryIO, path: Path) -> None:
    preamble = file.read(len(_PREAMBLE))
    if len(preamble) < len(_PREAMBLE) or not preamble.startswith(_MAGIC):
        raise JournalDamagedError(f"{path} is not a Sandtrail journal")
    if (version := int.from_bytes(preamble[len(_MAGIC) :], "little")) != VERSION:
        raise JournalTooNewError(f"{path} has journal format {version}; upgrade Sandtrail")


def _damaged(path: Path, position: Position) -> JournalDamagedError:
    return JournalDamagedError(f"{path.name} is damaged from byte {position.offset} on")
