"""A command's output for the record: whole, or else its two ends, in bounded memory."""

from typing import Final

from sandtrail.model.records import CUT_MARK, MAX_SHOWN_BYTES
from sandtrail.record.redaction import CONTEXT_CHARS, Redactor

_MANY_CALLS: Final = 16  # at once. Those beyond get less room, so that memory stays bounded
_SMALL_BYTES: Final = 256 * 1024
_BINARY_BYTES: Final = 8192
_MARGIN_BYTES: Final = 4 * CONTEXT_CHARS  # beyond a cut, so that a secret across it is seen whole


class KeptOutput:
    def __init__(self, calls_running: int, most: int | None = None) -> None:
        room = MAX_SHOWN_BYTES if calls_running <= _MANY_CALLS else _SMALL_BYTES
        self._limit = room if most is None else min(room, max(most, _BINARY_BYTES))
        self._head, self._tail = bytearray(), bytearray()
        self._total = 0

    def add(self, chunk: bytes) -> None:
        if not self._total and b"\0" in chunk and "\ufffd" in chunk[:-3].decode(errors="replace"):
            self._limit = _BINARY_BYTES  # no text, so there is nothing to search in it
        self._total += len(chunk)
        held = self._limit // 2 + _MARGIN_BYTES
        room = held - len(self._head)
        self._head += chunk[:room]
        self._tail += chunk[room:]
        del self._tail[:-held]

    def text(self, redactor: Redactor) -> str:
        if self._total == len(self._head) + len(self._tail):
            head = tail = redactor.text((self._head + self._tail).decode(errors="replace"))
            if self._total <= self._limit:
                return head
            kept = [min(self._limit, len(head)) // 2] * 2
        else:
            ends = (redactor.text(end.decode(errors="replace")) for end in (self._head, self._tail))
            head, tail = ends
            # A secret that the cut went through is not recognised, so stay away from the cut.
            kept = [max(0, min(self._limit // 2, len(end) - CONTEXT_CHARS)) for end in (head, tail)]
        return (
            f"{head[: kept[0]]}\n{CUT_MARK}{self._total:,} bytes …]\n{tail[len(tail) - kept[1] :]}"
        )
