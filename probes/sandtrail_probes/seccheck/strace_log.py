"""gVisor's strace log: the only source for the paths of deletes, renames and their kin.

It prints names without quotes, so its text alone could be forged by a file or process name. It is
therefore never trusted on its own. A raw point says which thread made which syscall, with which
pointers and result; the log only supplies the text behind those pointers.
"""

import errno
import os
import re
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Final

import msgspec

from sandtrail.model.text import decode
from sandtrail_probes.state.processes import UNKNOWN_ERROR
from sandtrail_probes.state.syscall_table import AT_FDCWD, SyscallSpec, signed

MAX_RECORD_BYTES: Final = 32 * 1024 * 1024  # an exec of 2 MiB, escaped twice
MAX_WAITING_CHARS: Final = 128 * 1024 * 1024
MAX_IMITATIONS: Final = 6  # of one pointer in one record; more are not worth weighing
_PROCESS_NAME_CHARS: Final = 15

_RECORD_START: Final = b'{"msg":"'  # cannot occur inside a JSON string
# Every C library calls it at its start, and the record has the thread's id in its own namespace.
INTRODUCTION: Final = "set_tid_address"
_THREAD: Final = r":\d+\] \[ *\d+(?:\( *\d+\))?: *(\d{1,9})(?:\( *(\d{1,9})\))?\] "
_OF_A_THREAD: Final = re.compile(rf"strace\.go{_THREAD}(?=.{{0,15}} [EX] (\w+)\()", re.DOTALL)
_LOAD_FAILURE: Final = re.compile(rf"loader\.go{_THREAD}(Error |Unknown magic|cannot open|\")")
_LOAD_ERRORS: Final = {
    "too many symbolic links encountered": errno.ELOOP,
    "i/o error": errno.EIO,
    "out of memory": errno.ENOMEM,
    "accessing a corrupted shared library": errno.ELIBBAD,
    **{os.strerror(number).lower(): number for number in errno.errorcode},
}
_LOAD_ERRORS_BY_OPENING: Final = {
    "Unknown magic": errno.ENOEXEC,
    "cannot open": errno.ENOENT,  # an empty name
    '"': errno.EACCES,  # a name, and that it is no regular file
}
_FAILURE_MARK: Final = "\0"  # no process name has it
_QUOTED: Final = r'"[^"\\]*+(?:\\.[^"\\]*+)*"'
_STRING_LIST: Final = re.compile(rf"\[(?:{_QUOTED}(?:, {_QUOTED})*)?\]|\{{error [^\"]*\}}")
_QUOTED_STRING: Final = re.compile(_QUOTED)
_ESCAPE: Final = re.compile(rb"\\(x[0-9a-f]{2}|u[0-9a-f]{4}|U000[0-9a-f]{5}|U0010[0-9a-f]{4}|.)")
_SHORT_ESCAPES: Final = dict(zip(b"abfnrtv", b"\a\b\f\n\r\t\v", strict=True))


class _Record(msgspec.Struct):
    msg: str
    level: str = ""


_decode_record = msgspec.json.Decoder(_Record).decode


class StraceLog:
    """Splits the log into records, and queues them by thread until a raw point takes them."""

    def __init__(self) -> None:
        self.warnings: deque[str] = deque(maxlen=5)  # gVisor's own, for a failed start
        self.inner_ids: dict[int, int] = {}  # of threads in pid namespaces below the sandbox's
        self._unfinished = bytearray()
        self._by_thread: dict[int, deque[str]] = {}
        self._waiting_chars = 0

    def clear(self) -> None:
        self._unfinished.clear()
        self._by_thread.clear()
        self._waiting_chars = 0

    def feed(self, data: bytes) -> None:
        """Take the log's next bytes. A record lost here is a gap when its raw point comes."""
        self._unfinished += data
        if self._unfinished[-3:].rstrip().endswith(b'"}') or _RECORD_START in data:
            *whole, last = self._unfinished.split(_RECORD_START)
            for piece in whole:
                self._add(piece)
            is_done = self._add(last) or not whole
            self._unfinished = bytearray(b"" if is_done else _RECORD_START + last)
        if len(self._unfinished) > MAX_RECORD_BYTES:
            self._unfinished.clear()

    def _add(self, piece: bytearray) -> bool:
        try:
            record = _decode_record(_RECORD_START + piece)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return False
        if match := _OF_A_THREAD.match(record.msg):
            if match[2]:
                self.inner_ids[int(match[1])] = int(match[2])
            if match[3] != INTRODUCTION:
                self._keep(int(match[1]), record.msg[match.end() :])
        elif match := _LOAD_FAILURE.match(record.msg):
            words = record.msg.rpartition(": ")[2].lower()
            error = _LOAD_ERRORS_BY_OPENING.get(match[3]) or _LOAD_ERRORS.get(words, UNKNOWN_ERROR)
            self._keep(int(match[1]), f"{_FAILURE_MARK}{error}")
        elif record.level == "warning":
            self.warnings.append(record.msg[:300])
        return True

    def _keep(self, tid: int, text: str) -> None:
        if self._waiting_chars < MAX_WAITING_CHARS:
            self._by_thread.setdefault(tid, deque()).append(text)
            self._waiting_chars += len(text)

    def take_load_error(self, tid: int) -> int:
        """The errno that the loader has logged since this thread's last syscall, or 0."""
        records = self._by_thread.get(tid)
        if not records or not re.fullmatch(rf"{_FAILURE_MARK}-?\d+", records[0]):
            return 0
        return int((self._take(tid, _FAILURE_MARK) or "")[1:])

    def take_entry(self, tid: int, name: str) -> str | None:
        """The entry record of the syscall that this thread just finished.

        A thread logs an entry and an exit for each syscall, in turn. Taking them in pairs is what
        keeps a process name that looks like one of them from shifting the rest.
        """
        entry = self._take(tid, f" E {name}(")
        return entry if self._take(tid, f" X {name}(") else None

    def _take(self, tid: int, marker: str) -> str | None:
        records = self._by_thread.get(tid)
        while records:
            text = records.popleft()
            self._waiting_chars -= len(text)
            if not records:
                del self._by_thread[tid]
            if text.find(marker, 0, _PROCESS_NAME_CHARS + len(marker)) >= 0:
                return text
        return None


def readings(entry: str, spec: SyscallSpec, values: Sequence[int]) -> list[list[str]]:
    """Each way to read an entry record as the texts of the syscall's arguments, by position.

    There is more than one only if a name imitates the very pointers that the syscall used.
    """
    layout = spec.logged.rstrip("-")
    own_tail = len(spec.logged) - len(layout)
    body = entry.removesuffix(")").rsplit(", ", own_tail)[0]
    leads, lead = [], f" E {spec.name}("
    for kind, value in zip(layout, values, strict=False):
        if kind == "x":
            lead += f"{value:#x}, "
        else:
            leads.append(lead + _opening(kind, value, body))
            lead = ", "
    if any(body.count(lead) > MAX_IMITATIONS for lead in leads):
        return []
    text_kinds = layout.replace("x", "")
    splits = (
        split
        for start in _occurrences(body, leads[0], 0, _PROCESS_NAME_CHARS + len(leads[0]))
        for split in _splits(body, start + len(leads[0]), leads[1:], text_kinds)
    )
    return [["" if kind == "x" else next(texts) for kind in layout] for texts in map(iter, splits)]


def _opening(kind: str, value: int, body: str) -> str:
    if kind == "d":
        return "AT_FDCWD " if signed(value) == AT_FDCWD else f"{signed(value) % 2**64:#x} "
    if value == 0 and kind == "p" and "<null>" in body:
        return "<null>"
    return "null" if value == 0 and kind == "s" and ", null" in body else f"{value:#x} "


def _occurrences(text: str, part: str, start: int, end: int | None = None) -> list[int]:
    found = []
    while (start := text.find(part, start, end)) >= 0:
        found.append(start)
        start += 1
    return found


def _splits(body: str, start: int, leads: list[str], kinds: str) -> Iterator[list[str]]:
    ends = _occurrences(body, leads[0], start) if leads else [len(body)]
    for end in ends:
        if kinds[0] == "v" and not _STRING_LIST.fullmatch(body, start, end):
            continue
        if not leads:
            yield [body[start:]]
            continue
        for rest in _splits(body, end + len(leads[0]), leads[1:], kinds[1:]):
            yield [body[start:end], *rest]


def strings_in(string_list: str) -> list[str]:
    """The members of a list as Go quotes it, byte for byte."""
    return [unquote(quoted) for quoted in _QUOTED_STRING.findall(string_list)]


def variable_in(string_list: str, name: str) -> str | None:
    prefix = f'"{name}='
    if prefix in string_list:
        for quoted in _QUOTED_STRING.findall(string_list):
            if quoted.startswith(prefix):
                return unquote(quoted)[len(name) + 1 :]
    return None


def unquote(quoted: str) -> str:
    if "\\" not in quoted:
        return quoted[1:-1]
    return decode(_ESCAPE.sub(_unescape, quoted[1:-1].encode()))


def _unescape(match: re.Match[bytes]) -> bytes:
    letter, digits = match[1][0], match[1][1:]
    if not digits:
        return bytes([_SHORT_ESCAPES.get(letter, letter)])
    code = int(digits, 16)
    return bytes([code]) if letter == ord("x") else chr(code).encode("utf-8", "surrogatepass")
