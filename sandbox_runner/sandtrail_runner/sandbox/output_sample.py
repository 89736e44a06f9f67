"""The head and tail of a command's output, in bounded memory."""

from typing import Final

from sandtrail.record.redaction import CONTEXT_CHARS, Redactor

KEPT_CHARS: Final = 4096  # of each end
_HELD_BYTES: Final = KEPT_CHARS + CONTEXT_CHARS + 1


class OutputSample:
    def __init__(self) -> None:
        self._head = b""
        self._tail = b""
        self._total = 0

    def add(self, chunk: bytes) -> None:
        self._total += len(chunk)
        room = _HELD_BYTES - len(self._head)
        self._head += chunk[:room]
        self._tail = (self._tail + chunk[room:][-_HELD_BYTES:])[-_HELD_BYTES:]

    def text(self, redactor: Redactor) -> str:
        if self._total == len(self._head) + len(self._tail):
            whole = redactor.text((self._head + self._tail).decode(errors="replace"))
            if len(whole) <= 2 * KEPT_CHARS:
                return whole
            head, tail = whole[:KEPT_CHARS], whole[-KEPT_CHARS:]
        else:
            # A secret that the cut went through is not recognised, so stay well away from the cut.
            head = redactor.text(self._head.decode(errors="replace"))
            tail = redactor.text(self._tail.decode(errors="replace"))
            head = head[: min(KEPT_CHARS, len(head) // 3)]
            tail = tail[len(tail) - min(KEPT_CHARS, len(tail) // 3) :]
        return f"{head}\n[… cut from {self._total:,} bytes …]\n{tail}"
