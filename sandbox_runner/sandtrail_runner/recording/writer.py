"""The one way into a journal: everything is redacted, bounded and numbered here."""

import contextlib
import os
import time
from collections.abc import Sequence
from typing import Final

import msgspec

from sandtrail.home.layout import Home
from sandtrail.model.changes import Change
from sandtrail.model.errors import SandtrailError, describe
from sandtrail.model.events import MAX_ARGV_BYTES, Event
from sandtrail.model.records import (
    FROM_THE_SDK,
    ActionRecord,
    CallRecord,
    SandboxRecord,
    SpanRecord,
)
from sandtrail.model.rules import Rule
from sandtrail.model.text import decode, storable
from sandtrail.record.event_text import bounded_argv
from sandtrail.record.journal import JournalWriter, Kind, Position, span_batches
from sandtrail.record.redaction import Redactor
from sandtrail.record.seals import Signer
from sandtrail.rules.engine import Engine
from sandtrail_runner.recording.sieve import Sieve

_BATCH_EVENTS: Final = 4096
_BATCH_CHARS: Final = 8 * 1024 * 1024


class RecordWriter:
    """Batches one sandbox's events, runs its rules on them, and appends and seals its journal."""

    def __init__(
        self, home: Home, sandbox: SandboxRecord, redactor: Redactor, rules: list[Rule]
    ) -> None:
        self.open_reports: dict[tuple[str, str], int] = {}  # clients' spans -> when they began
        self.engine = Engine(rules, sandbox)
        self.sieve = Sieve(sandbox, redactor, self.engine)
        self.sieve.on_text = self._count_text
        self._signer = Signer(home)
        self.sandbox = sandbox
        self._redactor = redactor
        self._batch = self.sieve.batch
        self._batch_chars = 0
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
        start = 0
        while start < len(events):
            end = start + max(1, _BATCH_EVENTS - len(self._batch))
            self.sieve.take(events[start:end])
            start = end
            if len(self._batch) >= _BATCH_EVENTS:
                self.flush()

    def _count_text(self, chars: int) -> None:
        self._batch_chars += chars
        if self._batch_chars >= _BATCH_CHARS:
            self.flush()

    def flush(self) -> Position:
        if self._batch:
            batch, self._batch[:], self._batch_chars = self._batch.copy(), [], 0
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
