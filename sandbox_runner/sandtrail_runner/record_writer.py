"""The one way into a journal: everything is redacted, bounded and numbered here."""

import contextlib
import os
import time
from collections.abc import Callable, Sequence
from typing import Final

import msgspec

from sandtrail.changes.model import Change
from sandtrail.errors import SandtrailError, describe
from sandtrail.events import MAX_ARGV_BYTES, MAX_TIME_NS, Event
from sandtrail.evidence.seals import Signer
from sandtrail.home import Home
from sandtrail.journal import JournalWriter, Kind, Position, span_batches
from sandtrail.records import CallRecord, SandboxRecord, SpanRecord
from sandtrail.redaction import Redactor
from sandtrail.rules.engine import Engine
from sandtrail.rules.model import Finding, Rule
from sandtrail.text import decode, encode, escape_bytes, has_undecodable_bytes, storable

_BATCH_EVENTS: Final = 4096
_BATCH_CHARS: Final = 8 * 1024 * 1024
_MAX_PLAIN: Final = 30_000
_MAX_NAME_CHARS: Final = 64 * 1024
_TEXT_FIELDS: Final = ("path", "via", "target", "exe", "cwd", "address", "url")


class RecordWriter:
    def __init__(
        self, home: Home, sandbox: SandboxRecord, redactor: Redactor, rules: list[Rule]
    ) -> None:
        self.on_finding: Callable[[Finding], None] = lambda finding: None
        self.on_write: Callable[[Event], None] = lambda event: None
        self.on_new_path: Callable[[str], None] = lambda path: None
        self.amend: Callable[[Event], None] | None = None  # once the guard has refused something
        self.lent: tuple[str, ...] = ()  # how the paths in lent toolchains begin
        self._engine = Engine(rules, sandbox)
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
            self._last_seal = os.open(
                home.last_seal_of(sandbox.id), os.O_WRONLY | os.O_CREAT, 0o600
            )
        self._sealed = Position()
        self.seal()

    @property
    def has_unwritten_events(self) -> bool:
        return bool(self._batch)

    def add(self, events: list[Event]) -> None:
        """The recorder's hot loop. Most events have a short, plain path and no other text."""
        sandbox, engine, see = self.sandbox, self._engine, self._engine.see
        if len(self._plain) > _MAX_PLAIN or len(self._redactor.known_values) != self._secrets:
            self._plain, self._secrets = {None}, len(self._redactor.known_values)
        plain, is_plain, lent = self._plain, self._is_plain, self.lent
        for event in events:
            event.seq = sandbox.events = sandbox.events + 1
            if not 0 <= event.time_ns < MAX_TIME_NS:  # a guest's kernel can claim any
                event.time_ns = time.time_ns()
                event.flag("retimed")
            path = event.path
            if lent and path and f"{path}/".startswith(lent):
                event.lent = True
            if (
                (path not in plain and not is_plain(path))
                or (event.exe not in plain and not is_plain(event.exe))
                or event.via or event.target or event.argv or event.cwd or event.address
                or event.url
            ):  # fmt: skip
                self._batch_chars += self._clean(event)
            if event.kind != "file.open":
                sandbox.gaps += event.kind == "gap"
                if event.data:
                    event.data = self._redactor.head(event.data, _BATCH_CHARS)
            if self.amend and path and event.access != "read":
                self.amend(event)
            self._batch.append(event)
            if path and event.access != "read" and not event.error and event.argv is None:
                self.on_write(event)
            see(event)
            while engine.new:
                self.on_finding(engine.new.pop())
            if len(self._batch) >= _BATCH_EVENTS or self._batch_chars >= _BATCH_CHARS:
                self.flush()

    def _is_plain(self, text: str | None) -> bool:
        self.on_new_path(text or "")
        if text and not (len(text) < 1024 and text.isascii() and self._redactor.name(text) == text):
            return False
        self._plain.add(text)
        return True

    def flush(self) -> Position:
        if self._batch:
            batch, self._batch, self._batch_chars = self._batch, [], 0
            self._append(Kind.EVENTS, batch)
            if findings := self._engine.take_changed():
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

    def stored_argv(self, argv: list[bytes]) -> list[str]:
        kept, _ = _bounded(self._redactor.argv([decode(argument) for argument in argv]))
        return [storable(argument) for argument in kept]

    def write_call(self, call: CallRecord) -> None:
        self.flush()
        self._append(Kind.CALL, [call])

    def write_spans(self, spans: list[SpanRecord]) -> None:
        for batch in span_batches(spans):
            self._append(Kind.SPANS, batch)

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

    def _clean(self, event: Event) -> int:
        """Returns how much text the event holds."""
        texts = {name: text for name in _TEXT_FIELDS if (text := getattr(event, name))}
        redacted = {name: self._redactor.name(text) for name, text in texts.items()}
        argv = self._redactor.argv(event.argv or [])
        if event.requested:
            event.requested = storable(self._redactor.head(event.requested, MAX_ARGV_BYTES))
        if redacted != texts or argv != (event.argv or []):
            event.flag("redacted")
        texts = {name: text[:_MAX_NAME_CHARS] for name, text in redacted.items()}
        argv, argv_was_cut = _bounded(argv)
        if argv_was_cut or texts != redacted:
            event.flag("truncated")
        everything = "".join([*texts.values(), *argv])
        if has_undecodable_bytes(everything):
            event.flag("escaped")
            texts = {name: escape_bytes(text) for name, text in texts.items()}
            argv = [escape_bytes(argument) for argument in argv]
        for name, text in texts.items():
            setattr(event, name, text)
        if event.argv:
            event.argv = argv
        return len(everything) + len(argv)


def _bounded(argv: list[str]) -> tuple[list[str], bool]:
    room = MAX_ARGV_BYTES
    for index, argument in enumerate(argv):
        raw = encode(argument)
        if max(len(raw), 1) > room:
            return [*argv[:index], raw[:room].decode("utf-8", "ignore")], True
        room -= max(len(raw), 1)
    return argv, False
