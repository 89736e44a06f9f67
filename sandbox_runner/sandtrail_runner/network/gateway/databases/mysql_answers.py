"""Follows MySQL's answer to the one command that is under way."""

import enum
import re
from collections import deque
from collections.abc import Callable
from typing import Final

from sandtrail.rules.sql.scratch import Scope
from sandtrail_runner.network.gateway.databases import mysql_packets as packets
from sandtrail_runner.network.gateway.databases.answers import Answers
from sandtrail_runner.network.gateway.databases.ledger import Entry, Ledger
from sandtrail_runner.network.gateway.databases.sql_relay import Reading

LAST_PREPARED: Final = 0xFFFFFFFF  # MariaDB's id for it, before the real one is known
_OK, _FILE, _END, _ERROR = 0x00, 0xFB, 0xFE, 0xFF
_MORE_RESULTS, _HAS_CURSOR, _NO_ESCAPES = 0x8, 0x40, 0x200
_IF_EXISTS: Final = re.compile("DROP (TABLE|DATABASE|SCHEMA) IF EXISTS", re.IGNORECASE)
_PROGRESS: Final = 0xFFFF  # MariaDB reports it as an error


class Awaited(enum.Enum):
    NOTHING = enum.auto()
    LOGIN = enum.auto()
    RESULT = enum.auto()
    COLUMNS = enum.auto()
    ROWS = enum.auto()
    PREPARATION = enum.auto()
    DEFINITIONS = enum.auto()
    ONE_PACKET = enum.auto()


class MysqlAnswers(Answers):
    def __init__(
        self, ledger: Ledger, scope: Scope, rejected: Callable[[Reading, str], None]
    ) -> None:
        super().__init__(ledger)
        self.awaited = Awaited.LOGIN
        self.capabilities = self.status = 0
        self.entries: deque[Entry] = deque()
        self.prepared: dict[int, Reading] = {}
        self.preparing: Reading = ()
        self.replacement: bytes | None = None  # for the one packet
        self.wants_a_file = False
        self._scope, self._rejected = scope, rejected
        self._is_continued = False
        self._definitions = 0

    @property
    def has_escapes(self) -> bool:
        return not self.status & _NO_ESCAPES

    def _size_at(self, data: bytes, position: int) -> int | None:
        if len(data) < position + 4:
            return None
        return int.from_bytes(data[position : position + 3], "little") + 4

    def _take(self, head: bytes, size: int) -> bytes | None:
        is_continuation, self._is_continued = self._is_continued, size - 4 == packets.FULL
        if is_continuation or self._is_continued or size == 4:
            return None
        first, awaited = head[4], self.awaited
        if awaited is Awaited.ONE_PACKET:
            replacement, self.replacement, self.awaited = self.replacement, None, Awaited.NOTHING
            return replacement
        if first == _ERROR:
            if (code := int.from_bytes(head[5:7], "little")) != _PROGRESS:
                self._fail(str(code))
        elif awaited in (Awaited.ROWS, Awaited.COLUMNS):
            if first == _END:
                self._end_part(packets.Cursor(head, 5))
        elif awaited is Awaited.DEFINITIONS:
            self._await_definitions(self._definitions - 1)
        elif awaited is Awaited.PREPARATION:
            self._note_prepared(packets.Cursor(head, 5))
        elif first == _OK and awaited is not Awaited.NOTHING:
            self._end_result(*_read_ok(packets.Cursor(head, 5)), has_rows=False)
        elif awaited is Awaited.RESULT and first == _FILE:
            self.wants_a_file = True
        elif awaited is Awaited.RESULT:
            has_one_end = self.capabilities & packets.DEPRECATE_EOF
            self.awaited = Awaited.ROWS if has_one_end else Awaited.COLUMNS
        elif awaited is Awaited.NOTHING:
            raise ValueError
        return None

    def _end_part(self, cursor: packets.Cursor) -> None:
        if self.capabilities & packets.DEPRECATE_EOF:
            status, warnings = _read_ok(cursor)
        else:
            warnings, status = cursor.number(2), cursor.number(2)
        if self.awaited is Awaited.COLUMNS and not status & _HAS_CURSOR:
            self.awaited = Awaited.ROWS
        else:
            self._end_result(status, warnings, has_rows=True)

    def _end_result(self, status: int, warnings: int, *, has_rows: bool) -> None:
        self.status, has_more = status, status & _MORE_RESULTS
        self.awaited = Awaited.RESULT if has_more else Awaited.NOTHING
        if self.entries and (statement := self.entries[0].statement):
            if has_more and has_rows and statement.operation in ("CALL", "BEGIN", "other"):
                return  # a routine's own result follows those of its queries
            entry = self.entries.popleft()
            if len(statement.losses) == warnings == 1 and _IF_EXISTS.match(statement.text):
                entry.event.stake = "nothing"  # IF EXISTS, and it did not
            self._scope.follow(statement)
            self._scope.commit()
            self._ledger.settle(entry)
        while self.entries and not has_more:
            self._ledger.settle(self.entries.popleft())

    def _fail(self, code: str) -> None:
        if self.awaited is Awaited.PREPARATION:
            self._rejected(self.preparing, code)
        elif self.entries:
            self._ledger.settle(self.entries.popleft(), code)
        while self.entries:
            self._ledger.cancel(self.entries.popleft())
        self.awaited = Awaited.NOTHING

    def _note_prepared(self, cursor: packets.Cursor) -> None:
        number, *counts = cursor.number(4), cursor.number(2), cursor.number(2)
        self.prepared[number] = self.prepared[LAST_PREPARED] = self.preparing
        if self.capabilities & packets.OPTIONAL_METADATA and cursor.data[16:17] == b"\0":
            counts = []
        ends = 0 if self.capabilities & packets.DEPRECATE_EOF else sum(map(bool, counts))
        self._await_definitions(sum(counts) + ends)

    def _await_definitions(self, count: int) -> None:
        self._definitions = count
        self.awaited = Awaited.DEFINITIONS if count else Awaited.NOTHING


def _read_ok(cursor: packets.Cursor) -> tuple[int, int]:
    """The status, and the number of warnings."""
    cursor.length()  # the rows affected
    cursor.length()  # the last id
    return cursor.number(2), cursor.number(2)
