"""Matches PostgreSQL's answers with the requests that are under way."""

import re
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Final

from sandtrail.rules.sql.scratch import Scope, Statement
from sandtrail_runner.network.gateway.databases.answers import Answers
from sandtrail_runner.network.gateway.databases.ledger import Entry, Ledger
from sandtrail_runner.network.gateway.databases.sql_relay import Reading, may_destroy

_ROW: Final = ord("D")
_ENDS_WITH_READY: Final = (b"Q", b"S", b"F")  # a query, a sync or a function call
_ANSWERS_TO: Final = {
    b"1": b"P", b"2": b"B", b"3": b"C", b"T": b"D", b"n": b"D", b"C": b"E", b"I": b"E", b"s": b"E",
}  # fmt: skip
_KINDS: Final = frozenset(b"123AcCdDEGHIKnNRsStTvVWZ")
_CODE: Final = re.compile(rb"\0C([0-9A-Z]{5})\0")
# A notice's words depend on the language, but it also names the routine that raised it.
_NOTHING_TO_DROP: Final = re.compile(
    rb"\0R(DropErrorMsgNonExistent|does_not_exist_skipping|dropdb)\0"
)
_BOUND_SCRAM: Final = b"SCRAM-SHA-256-PLUS\0"
# In these, the second byte of a character may look like a backslash.
_CODECS: Final = {
    b"SJIS": "cp932", b"SHIFT_JIS_2004": "shift_jis_2004", b"BIG5": "cp950", b"GBK": "gbk",
    b"GB18030": "gb18030", b"UHC": "cp949", b"JOHAB": "johab", b"LATIN1": "latin-1",
}  # fmt: skip


def message(kind: bytes, body: bytes) -> bytes:
    return kind + (len(body) + 4).to_bytes(4, "big") + body


def error_message(words: str, severity: bytes = b"ERROR") -> bytes:
    text = words.encode(errors="replace").replace(b"\0", b"")
    return message(b"E", b"S%s\0V%s\0C42501\0M%s\0\0" % (severity, severity, text))


@dataclass(slots=True, eq=False)
class Step:
    """A request that awaits its answer."""

    kind: bytes
    entries: deque[Entry] = field(default_factory=deque)
    refusal: str | None = None  # a request that fails was sent in its place
    name: bytes = b""
    reading: Reading | None = None  # of a Parse or Bind
    batch: int = 0


class Names:
    """Prepared statements, or portals. A request for a name holds only once it has succeeded."""

    def __init__(self) -> None:
        self.known: dict[bytes, Reading] = {}
        self.asked: dict[bytes, Step] = {}

    def get(self, name: bytes) -> Reading | None:
        return self.asked[name].reading if name in self.asked else self.known.get(name)

    def conclude(self, step: Step, *, has_succeeded: bool) -> None:
        if self.asked.get(step.name) is step:
            del self.asked[step.name]
        if has_succeeded and step.reading is not None:
            self.known[step.name] = step.reading


class PostgresqlAnswers(Answers):
    def __init__(
        self, ledger: Ledger, scope: Scope, rejected: Callable[[Reading, str], None]
    ) -> None:
        super().__init__(ledger)
        self.steps = deque([Step(b"S")])  # the login also ends with ReadyForQuery
        self.prepared, self.portals = Names(), Names()
        self.batch = 1  # a batch ends where the server takes up work again after an error
        self.has_escapes, self.codec = False, "utf-8"
        self.hides_binding = self.has_hidden_binding = False
        self._scope, self._rejected = scope, rejected
        self._is_skipping = self._is_copying = False
        self._missing = 0

    @property
    def has_caught_up(self) -> bool:
        """Whether all earlier batches are answered."""
        return not self.steps or self.steps[0].batch == self.batch

    def is_sure_of(self, names: Names, name: bytes) -> bool:
        return name not in names.asked or names.asked[name].batch == self.batch

    def under_way(self) -> Iterator[Statement]:
        return (e.statement for step in self.steps for e in step.entries if e.statement)

    def expect(self, step: Step) -> None:
        if self._is_copying and step.kind in (b"S", b"c"):  # a Sync is ignored during COPY
            self._is_copying = step.kind == b"S"
            return
        step.batch = self.batch
        self.batch += step.kind in _ENDS_WITH_READY
        self.steps.append(step)
        self._pass_over()

    def _size_at(self, data: bytes, position: int) -> int | None:
        if len(data) < position + 5:
            return None
        size = int.from_bytes(data[position + 1 : position + 5], "big") + 1
        if size < 5 or data[position] not in _KINDS:
            raise ValueError
        return size

    def _take(self, head: bytes, size: int) -> bytes | None:
        if head[0] == _ROW:
            return None
        kind, body = head[:1], head[5:]
        if kind == b"E":
            return self._fail(found[1].decode() if (found := _CODE.search(body)) else "XX000")
        if kind == b"S":
            self._note_setting(*body.split(b"\0")[:2])
        elif kind == b"N":
            self._missing += bool(_NOTHING_TO_DROP.search(body))
        elif kind == b"R" and self.hides_binding and _BOUND_SCRAM in body:
            self.has_hidden_binding = True
            return message(kind, body.replace(_BOUND_SCRAM, b""))
        elif kind in (b"G", b"W"):
            self._begin_copy()
        elif kind == b"Z":
            self._be_ready(is_idle=body == b"I")
        elif self.steps and kind == b"C" and self.steps[0].kind == b"Q":
            self._complete(self.steps[0])
        elif self.steps and _ANSWERS_TO.get(kind) == self.steps[0].kind:
            self._succeed(self.steps.popleft(), is_suspended=kind == b"s")
            self._pass_over()
        return None

    def _note_setting(self, name: bytes, value: bytes = b"") -> None:
        if name == b"standard_conforming_strings":
            self.has_escapes = value == b"off"
        elif name == b"client_encoding":
            self.codec = _CODECS.get(value, "utf-8")

    def _begin_copy(self) -> None:
        later = list(self.steps)[1:]
        end = next((n for n, step in enumerate(later) if step.kind == b"c"), None)
        self._is_copying = end is None
        for step in later[:end]:
            if step.kind == b"S":
                self.steps.remove(step)

    def _complete(self, step: Step) -> None:
        missing, self._missing = self._missing, 0
        if step.entries and (statement := step.entries[0].statement):
            entry = step.entries.popleft()
            if statement.operation.startswith("DROP") and 0 < len(statement.losses) == missing:
                entry.event.stake = "nothing"  # IF EXISTS, and it did not
            if statement.operation == "DEALLOCATE":
                self.prepared.known.pop(statement.source.split()[-1].strip('"').encode(), None)
            self._scope.follow(statement)
            self._ledger.settle(entry)

    def _succeed(self, step: Step, *, is_suspended: bool) -> None:
        self._complete(step)
        self._leave(step, has_succeeded=True)
        if is_suspended:
            self.portals.known[step.name] = ()  # more rows of it are no new statement
        elif step.kind == b"P" and not may_destroy(step.reading or ()):
            if step.name not in self.prepared.asked:  # the name was free, so it is harmless now
                self._scope.prepared.pop(step.name.decode(errors="replace"), None)
        elif step.kind == b"C":
            (self.prepared if step.name[:1] == b"S" else self.portals).known.pop(
                step.name[1:], None
            )

    def _leave(self, step: Step, *, has_succeeded: bool) -> None:
        if step.kind in (b"P", b"B"):
            names = self.prepared if step.kind == b"P" else self.portals
            names.conclude(step, has_succeeded=has_succeeded)
        while step.entries:
            (self._ledger.settle if has_succeeded else self._ledger.cancel)(step.entries.popleft())

    def _fail(self, code: str) -> bytes | None:
        self._scope.roll_back()
        self._is_copying, self._missing = False, 0
        if not self.steps:
            return None
        first = self.steps[0]
        # The failure of a Parse or Bind is that of the execution that it was for.
        step = next((s for s in self.steps if s.kind in (b"E", *_ENDS_WITH_READY)), first)
        if step.entries:
            self._ledger.settle(step.entries.popleft(), code)
        elif first.reading and not step.refusal:
            self._rejected(first.reading, code)
        self._leave(first, has_succeeded=False)
        self._is_skipping = first.kind not in _ENDS_WITH_READY
        self._pass_over()
        refusal, first.refusal = first.refusal, None
        return error_message(refusal) if refusal else None

    def _pass_over(self) -> None:
        """After an error in an extended query, the server ignores all until a Sync."""
        while self.steps and self.steps[0].kind != b"S":
            if not (self._is_skipping or self.steps[0].kind == b"c"):
                return
            self._leave(self.steps.popleft(), has_succeeded=False)

    def _be_ready(self, *, is_idle: bool) -> None:
        self._is_skipping = False
        if self.steps and self.steps[0].kind in _ENDS_WITH_READY:
            self._leave(self.steps.popleft(), has_succeeded=True)
            self._pass_over()
        if is_idle:
            self._scope.commit()
            self.portals.known.clear()
