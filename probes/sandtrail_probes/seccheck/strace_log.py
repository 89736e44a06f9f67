"""gVisor's strace log: the only source for the paths of deletes, renames and their kin.

It prints names without quotes, so its text alone could be forged by a file or process name. It is
therefore never trusted on its own. A raw point says which thread made which syscall, with which
pointers and result; the log only supplies the text behind those pointers.
"""

import errno
import os
import re
from collections import deque
from typing import Final

from sandtrail.model.text import decode, encode
from sandtrail_probes import native
from sandtrail_probes.state.processes import UNKNOWN_ERROR

MAX_RECORD_BYTES: Final = 32 * 1024 * 1024  # an exec of 2 MiB, escaped twice
MAX_WAITING_BYTES: Final = 128 * 1024 * 1024

_RECORD_START: Final = b'{"msg":"'  # cannot occur inside a JSON string
# Every C library calls it at its start, and the record has the thread's id in its own namespace.
INTRODUCTION: Final = "set_tid_address"
_LOAD_FAILURE: Final = re.compile('Error |Unknown magic|cannot open|"')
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
_FAILURE_MARK: Final = b"\0"  # no process name has it
_QUOTED_STRING: Final = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*"')
_ESCAPE: Final = re.compile(rb"\\(x[0-9a-f]{2}|u[0-9a-f]{4}|U000[0-9a-f]{5}|U0010[0-9a-f]{4}|.)")
_SHORT_ESCAPES: Final = dict(zip(b"abfnrtv", b"\a\b\f\n\r\t\v", strict=True))


@native.uses
class StraceLog:
    """Splits the log into records, and queues them by thread until a raw point takes them."""

    __slots__ = ("_unfinished", "by_thread", "inner_ids", "room", "warnings")
    new_queue = deque

    def __init__(self) -> None:
        self.warnings: deque[str] = deque(maxlen=5)  # gVisor's own, for a failed start
        self.inner_ids: dict[int, int] = {}  # of threads in pid namespaces below the sandbox's
        self.by_thread: dict[int, deque[bytes]] = {}
        self.room = MAX_WAITING_BYTES
        self._unfinished = bytearray()

    def clear(self) -> None:
        self._unfinished.clear()
        self.by_thread.clear()
        self.room = MAX_WAITING_BYTES

    def feed(self, data: bytes) -> None:
        """Take the log's next bytes. A record lost here is a gap when its raw point comes."""
        self._unfinished += data
        if self._unfinished[-3:].rstrip().endswith(b'"}') or _RECORD_START in data:
            del self._unfinished[: native.split_log(self, bytes(self._unfinished))]
        if len(self._unfinished) > MAX_RECORD_BYTES:
            self._unfinished.clear()

    def load_failure_in(self, message: str) -> bytes | None:
        """The record to queue for a message of the loader's, if that is about a failure."""
        if not (opening := _LOAD_FAILURE.match(message)):
            return None
        words = message.rpartition(": ")[2].lower()
        error = _LOAD_ERRORS_BY_OPENING.get(opening[0]) or _LOAD_ERRORS.get(words, UNKNOWN_ERROR)
        return b"%b%d" % (_FAILURE_MARK, error)

    def take_load_error(self, tid: int) -> int:
        """The errno that the loader has logged since this thread's last syscall, or 0."""
        records = self.by_thread.get(tid)
        if not records or not re.fullmatch(_FAILURE_MARK + rb"-?\d+", records[0]):
            return 0
        return int((native.take_record(self, tid, _FAILURE_MARK) or b"")[1:])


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
    return decode(_ESCAPE.sub(_unescape, encode(quoted[1:-1])))


def _unescape(match: re.Match[bytes]) -> bytes:
    letter, digits = match[1][0], match[1][1:]
    if not digits:
        return bytes([_SHORT_ESCAPES.get(letter, letter)])
    code = int(digits, 16)
    return bytes([code]) if letter == ord("x") else chr(code).encode("utf-8", "surrogatepass")
