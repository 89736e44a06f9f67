"""Decodes and inflates what data carries, within limits."""

import array
import binascii
import bisect
import itertools
import re
import urllib.parse
import zlib
from collections.abc import Iterator
from typing import Final

from sandtrail.record.secrets.matching import compiled

MAX_INFLATED_BYTES: Final = 4 * 2**20  # from one piece of data, in all
_MAX_STREAMS: Final = 2000
_STEP_BYTES: Final = 4096

_CHARACTER: Final = r"(?:[A-Za-z0-9+/_-]|\\/|%2[BbFf])"
_NEW_LINE: Final = r"(?:\r?\n[ \t]*|(?:\\+r)?\\+n|(?:%0[Dd])?%0[Aa])"
_PADDING: Final = r"(?:=|%3[Dd]){0,6}"
# Full lines, then the last. Hex and base32 are written with base64's characters too.
_RUN: Final = (
    rf"(?:{_CHARACTER}{{56,}}{_NEW_LINE})+{_CHARACTER}*{_PADDING}|{_CHARACTER}{{10,}}{_PADDING}"
)
_DUMP: Final = r"\b0[0-9a-f]{5,7}:? .{1,100}(?:\n0[0-9a-f]{5,7}:? .{1,100})*"
_HEX_GROUP: Final = re.compile(rb"(?:[0-9a-f]{2}){1,2}")
_URL_SAFE: Final = bytes.maketrans(b"-_", b"+/")
# The headers of gzip and zlib, in base64.
_COMPRESSED_RUN: Final = r"(?:^|[^A-Za-z0-9+]|\\n|%3[Dd])((?:H4sI|e[AFJN])[\w+/%\\-]{20})"
_COMPRESSED_START: Final = re.compile(rb"H4sI|e[AFJN]")
_GZIP, _ZIP_MEMBER = b"\x1f\x8b\x08", b"PK\x03\x04"
_ZLIB: Final = (b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda")


class Runs:
    """The stretches of data that may be base64, hex or base32."""

    def __init__(self, data: bytes) -> None:
        self.spans: list[tuple[int, int]] = [
            (match.start(), match.start() + len(match[0].rstrip()))
            for match in compiled(_RUN).finditer(data)
        ]

    def around(self, start: int, end: int) -> tuple[int, int]:
        """The span, widened to the whole of the runs that it begins and ends in."""
        for at in (start, end - 1):
            index = bisect.bisect_right(self.spans, at, key=lambda span: span[0]) - 1
            if index >= 0 and at < self.spans[index][1]:
                start, end = min(start, self.spans[index][0]), max(end, self.spans[index][1])
        return start, end


def may_be_compressed(data: bytes) -> bool:
    """Spares a short text, such as a path, the cost of a search."""
    return len(data) > 256 or _COMPRESSED_START.search(data) is not None


def decodings(run: bytes) -> Iterator[bytes]:
    """At each alignment, because a word or a path may be joined to its start."""
    run = _characters(run)
    for shift in range(4):
        yield _from_base64(run[shift:])
    for digits in re.findall(rb"[0-9a-fA-F]{20,}", run):
        for shift in range(2):
            yield binascii.a2b_hex(digits[shift : len(digits) - (len(digits) - shift) % 2])


def dumps(data: bytes) -> Iterator[tuple[int, int, bytes]]:
    """Each way to read what `xxd`, `hexdump` or `od` printed, with where it stands."""
    for block in compiled(_DUMP).finditer(data) if data.find(b"00000") >= 0 else ():
        rows = [line.split()[1:17] for line in block[0].splitlines()]
        digits = (b"".join(filter(_HEX_GROUP.fullmatch, row))[:32] for row in rows)
        content = binascii.a2b_hex(b"".join(digits))
        swapped = array.array("H", content + bytes(len(content) % 2))
        swapped.byteswap()
        for reading in (content, swapped.tobytes(), b"".join(itertools.chain(*rows))):
            yield block.start(), block.start() + len(block[0].rstrip()), reading


def _characters(run: bytes) -> bytes:
    if b"%" in run:
        run = urllib.parse.unquote_to_bytes(run)
    return run.replace(b"\\n", b"").replace(b"\\r", b"").translate(_URL_SAFE, b"\\\r\n\t =")


def _from_base64(run: bytes) -> bytes:
    return binascii.a2b_base64(run[: len(run) - (len(run) % 4 == 1)] + b"==")


class Inflater:
    """Inflates streams, also cut ones, until its room is used up."""

    def __init__(self) -> None:
        self._room, self._streams = MAX_INFLATED_BYTES, _MAX_STREAMS

    def in_base64(self, data: bytes) -> Iterator[tuple[int, int, bytes]]:
        """What gzip or zlib in base64 holds, with where it stands."""
        done = 0
        for match in compiled(_COMPRESSED_RUN).finditer(data):
            if self._is_spent:
                return
            start = match.start(1)
            if start < done or not _from_base64(_characters(match[1])[:4]).startswith(
                (_GZIP, *_ZLIB)
            ):
                continue
            # Most are chance, and fail at once.
            for limit in (start + _STEP_BYTES, len(data)):
                run = compiled(_RUN).match(data, start, limit)
                content = run and self._inflated(_from_base64(_characters(run[0])), 0, 47)
                if not content or run.end() < limit - 8:
                    break
            if content:
                done = run.end()
                yield start, start + len(run[0].rstrip()), content

    def archived(self, data: bytes) -> Iterator[bytes]:
        """What the gzip streams and zip members in it hold. A tar holds its files as they are."""
        if data.startswith(_ZLIB):
            yield self._inflated(data, 0, zlib.MAX_WBITS)
        for magic in (_GZIP, _ZIP_MEMBER):
            at = -1 if magic[2:3] in data else len(data)  # text has no such byte
            while not self._is_spent and (at := data.find(magic, at + 1)) >= 0:
                if magic == _GZIP:
                    yield self._inflated(data, at, 16 + zlib.MAX_WBITS)
                elif data[at + 8 : at + 10] == b"\x08\0":  # deflated
                    name, extra = (
                        int.from_bytes(data[n : n + 2], "little") for n in (at + 26, at + 28)
                    )
                    yield self._inflated(data, at + 30 + name + extra, -zlib.MAX_WBITS)

    @property
    def _is_spent(self) -> bool:
        return self._room <= 0 or self._streams <= 0

    def _inflated(self, data: bytes, start: int, window: int) -> bytes:
        self._streams -= 1
        stream, parts = zlib.decompressobj(window), []
        for at in range(start, len(data), _STEP_BYTES):
            if self._room <= 0 or stream.eof:
                break
            try:
                parts.append(stream.decompress(data[at : at + _STEP_BYTES], self._room))
            except zlib.error:
                break
            self._room -= max(len(parts[-1]), _STEP_BYTES // 8)
        return b"".join(parts)
