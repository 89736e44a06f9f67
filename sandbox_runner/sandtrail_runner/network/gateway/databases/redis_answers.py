"""Matches Redis's replies, in RESP2 or RESP3, with the commands that are under way."""

from collections import deque
from typing import Final

from sandtrail_runner.network.gateway.databases.answers import Answers
from sandtrail_runner.network.gateway.databases.ledger import Entry, Ledger

MAX_LINE_BYTES: Final = 64 * 1024  # as in the server
_MAX_DEPTH: Final = 1000
_ITEMS_EACH: Final = {ord("*"): 1, ord("~"): 1, ord(">"): 1, ord("%"): 2, ord("|"): 2}
# A script can make up an error's first word, and this field is not searched for secrets.
_ERRORS: Final = frozenset((
    "ASK", "BUSY", "BUSYGROUP", "BUSYKEY", "CLUSTERDOWN", "CROSSSLOT", "DENIED", "EXECABORT",
    "LOADING", "MASTERDOWN", "MISCONF", "MOVED", "NOAUTH", "NOGROUP", "NOPERM", "NOPROTO",
    "NOREPLICAS", "NOSCRIPT", "OOM", "READONLY", "TRYAGAIN", "WRONGPASS", "WRONGTYPE",
))  # fmt: skip


def error_line(words: str) -> bytes:
    return b"-ERR %s\r\n" % " ".join(words.split()).encode(errors="replace")


class RedisAnswers(Answers):
    def __init__(self, ledger: Ledger) -> None:
        super().__init__(ledger)
        self.awaited: deque[Entry | str] = deque()  # or the words of a refusal
        self.is_matching = True  # until replies no longer come one for each command
        self._open: list[int] = []  # how many items each open aggregate still lacks

    def feed(self, data: bytes) -> bytes:
        if self.is_matching or self.awaited:
            return super().feed(data)
        return super().feed(b"") + data

    def _size_at(self, data: bytes, position: int) -> int | None:
        if not (self.is_matching or self.awaited):
            return len(data) - position
        if (end := data.find(b"\r\n", position, position + MAX_LINE_BYTES)) < 0:
            if len(data) - position >= MAX_LINE_BYTES:
                raise ValueError
            return None
        size = int(data[position + 1 : end]) if data[position] in b"$=!" else -1
        return end + 2 - position + (size + 2 if size >= 0 else 0)

    def _take(self, head: bytes, size: int) -> bytes | None:
        kind = head[0]
        if not (self.is_matching or self.awaited):
            return None
        if kind not in b"+-:$*_#,!=(%~>|" or len(self._open) > _MAX_DEPTH:
            raise ValueError
        is_reply = not self._open and kind not in b">|"  # not a push, nor a reply's attributes
        if self._open and kind != ord("|"):
            self._open[-1] -= 1
        if kind in _ITEMS_EACH:
            self._open.append(int(head[1:]) * _ITEMS_EACH[kind])
        while self._open and self._open[-1] <= 0:
            self._open.pop()
        if not (is_reply and self.awaited):
            return None
        awaited = self.awaited.popleft()
        if isinstance(awaited, str):
            return error_line(awaited) if kind == ord("-") else None
        word = head[1:].split(None, 1)[0].decode(errors="replace") if kind == ord("-") else ""
        self._ledger.settle(
            awaited, (word if word in _ERRORS else "ERR") if kind in b"-!" else None
        )
        return None
