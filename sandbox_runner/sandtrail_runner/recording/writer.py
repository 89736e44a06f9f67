"""The one way into a journal: everything is redacted, bounded and numbered here."""

import contextlib
import operator
import os
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Final

import msgspec

from sandtrail.home.layout import Home
from sandtrail.model.changes import Change
from sandtrail.model.errors import SandtrailError, describe
from sandtrail.model.events import MAX_ARGV_BYTES, MAX_TIME_NS, Event
from sandtrail.model.findings import Finding
from sandtrail.model.records import (
    FROM_THE_SDK,
    ActionRecord,
    CallRecord,
    SandboxRecord,
    SpanRecord,
)
from sandtrail.model.rules import Rule
from sandtrail.model.text import decode, storable
from sandtrail.record.event_text import TEXT_FIELDS, bounded_argv, clean_text
from sandtrail.record.journal import JournalWriter, Kind, Position, span_batches
from sandtrail.record.redaction import Redactor
from sandtrail.record.seals import Signer
from sandtrail.rules.engine import Engine

_BATCH_EVENTS: Final = 4096
_BATCH_CHARS: Final = 8 * 1024 * 1024
_MAX_PLAIN: Final = 30_000
_TAKES_A_NAME: Final = ("file.delete", "file.rename")
_RARE_TEXTS: Final = operator.attrgetter(*TEXT_FIELDS.keys() - {"path", "exe"})


class RecordWriter:
    """Batches one sandbox's events, runs its rules on them, and appends and seals its journal."""

    def __init__(
        self, home: Home, sandbox: SandboxRecord, redactor: Redactor, rules: list[Rule]
    ) -> None:
        self.on_finding: Callable[[Finding], None] = lambda finding: None
        self.on_write: Callable[[Event], None] = lambda event: None
        self.on_new_path: Callable[[str], None] = lambda path: None
        self.amend: Callable[[Event], None] | None = None  # once the guard has refused something
        # What a path's content says is at stake: which paths to look at, and the look.
        self.is_worth_a_look: Callable[[str], bool] = lambda path: False
        self.appraise: Callable[[Event], None] = lambda event: None
        self.watched: set[str] = set()
        self.kept_watched: Callable[[], Iterable[str]] = tuple  # the rest are found again
        self.lent: tuple[str, ...] = ()  # how the paths in lent toolchains begin
        self.open_reports: dict[tuple[str, str], int] = {}  # clients' spans -> when they began
        self.engine = Engine(rules, sandbox)
        self._signer = Signer(home)
        self.sandbox = sandbox
        self._redactor = redactor
        self._batch: list[Event] = []
        self._batch_chars = 0
        self._plain: set[str | None] = {None}  # texts that need no cleaning,
        self._secrets = 0  # as long as this many are known
        self._path = home.journal_of(sandbox.id)
        sandbox.labels = self._redacted(sandbox.labels)
        sandbox.repository = sandbox.repository and redactor.text(sandbox.repository)
        with home.owner.acting():
            self._journal = JournalWriter(self._path, Kind.SANDBOX, [sandbox])
            last_seal = home.last_seal_of(sandbox.id)
            self._last_seal = os.open(last_seal, os.O_WRONLY | os.O_CREAT, 0o600)
        self._sealed = Position()
        self.seal()

    @property
    def has_unwritten_events(self) -> bool:
        return bool(self._batch)

    def add(self, events: list[Event]) -> None:
        """The recorder's hot loop. Most events have a short, plain path and no other text."""
        sandbox, engine, see = self.sandbox, self.engine, self.engine.see
        if len(self._plain) > _MAX_PLAIN or len(self._redactor.known_values) != self._secrets:
            self._forget_what_is_plain()
        plain, is_plain, lent, watched = self._plain, self._is_plain, self.lent, self.watched
        for event in events:
            event.seq = sandbox.events = sandbox.events + 1
            if not 0 <= event.time_ns < MAX_TIME_NS:  # a guest's kernel can claim any
                event.time_ns = time.time_ns()
                event.flag("retimed")
            path = event.path
            if lent and path and f"{path}/".startswith(lent):
                event.lent = True
            is_clean = path in plain or is_plain(path)
            if path in watched or event.kind in _TAKES_A_NAME:
                self.appraise(event)
                if len(self._redactor.known_values) != self._secrets:
                    plain = self._forget_what_is_plain()
            if (
                not is_clean
                or (event.exe not in plain and not is_plain(event.exe))
                or any(_RARE_TEXTS(event))
            ):
                self._batch_chars += clean_text(event, self._redactor)
            if event.kind == "gap":
                sandbox.gaps += 1
            if self.amend and path and event.access != "read":
                self.amend(event)
            self._batch.append(event)
            if path and event.access != "read" and not event.error:
                self.on_write(event)
            see(event)
            while engine.new:
                self.on_finding(engine.new.pop())
            if len(self._batch) >= _BATCH_EVENTS or self._batch_chars >= _BATCH_CHARS:
                self.flush()

    def _forget_what_is_plain(self) -> set[str | None]:
        self.watched.intersection_update(self.kept_watched())
        self._plain, self._secrets = {None}, len(self._redactor.known_values)
        return self._plain

    def _is_plain(self, text: str | None) -> bool:
        self.on_new_path(text or "")
        if text and self.is_worth_a_look(text):
            self.watched.add(text)
        if text and not (len(text) < 1024 and text.isascii() and self._redactor.name(text) == text):
            return False
        self._plain.add(text)
        return True

    def flush(self) -> Position:
        if self._batch:
            batch, self._batch, self._batch_chars = self._batch, [], 0
            self._append(Kind.EVENTS, batch)
            if findings := self.engine.take_changed():
                self._append(Kind.FINDINGS, findings)
        return self._journal.position

    def seal(self, *, is_final: bool = False) -> None:
        if self.flush() != self._sealed or is_final:
            link = self._journal.position.link
            self._append(Kind.SEAL, [self._signer.seal(b"journal", link, is_final=is_final)])
            self._sealed = self._journal.position
            with contextlib.suppress(OSError):  # it only helps to tell a crash from a cut
                os.pwrite(self._last_seal, b"%d\n" % self._sealed.offset, 0)

    def write_changes(self, changes: list[Change]) -> None:
        for start in range(0, len(changes), _BATCH_EVENTS):
            self._append(Kind.CHANGES, changes[start : start + _BATCH_EVENTS])

    def stored_argv(self, argv: list[bytes], room: int = MAX_ARGV_BYTES) -> list[str]:
        kept = bounded_argv(self._redactor.argv([decode(argument) for argument in argv]), room)
        return [storable(argument) for argument in kept]

    def write_call(self, call: CallRecord) -> None:
        self.flush()
        self._append(Kind.CALL, [call])

    def write_spans(self, spans: list[SpanRecord]) -> None:
        """The sandbox knows the id of its tool call, and must not end that span in its place."""
        taken = self.open_reports
        own = [s for s in spans if s.source == FROM_THE_SDK or (s.trace_id, s.span_id) not in taken]
        for batch in span_batches(own):
            self._append(Kind.SPANS, batch)

    def write_action(self, action: ActionRecord) -> None:
        self.flush()
        self._append(Kind.ACTIONS, [action])

    def relabel(self, labels: dict[str, str]) -> None:
        self.sandbox.labels = self._redacted(labels)
        self.write_state(self.sandbox.state)

    def _redacted(self, labels: dict[str, str]) -> dict[str, str]:
        redactor = self._redactor
        return {key: redactor.named(key, redactor.text(value)) for key, value in labels.items()}

    def write_state(self, state: str) -> None:
        self.flush()
        self.sandbox.state = state
        self._append(Kind.SANDBOX, [self.sandbox])

    def finish(self, reason: str) -> None:
        self.sandbox.ended_ns, self.sandbox.end_reason = time.time_ns(), reason
        self.write_state("finished")
        self.seal(is_final=True)
        self._journal.close()
        os.close(self._last_seal)

    def _append(self, kind: Kind, items: Sequence[msgspec.Struct]) -> None:
        try:
            self._journal.append(kind, items)
        except OSError as error:
            raise SandtrailError(
                f"cannot write {self._path} ({describe(error)}), so the sandbox was stopped "
                "and its record is incomplete; free some space there"
            ) from error
