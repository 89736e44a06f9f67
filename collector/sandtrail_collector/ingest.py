"""Loads journals into ClickHouse, each event exactly once.

No position is stored, so none can disagree with the data. Events are numbered without holes and
inserted in order, so the rows that a sandbox has say where to go on after any crash.
"""

import logging
import os
import threading
import time
from dataclasses import dataclass, field
from typing import Any, Final

import msgspec

from sandtrail import journal
from sandtrail.errors import SandtrailError
from sandtrail.events import EFFECT_KINDS, Event
from sandtrail.home import Home
from sandtrail.journal import Entry, JournalDamagedError, Kind, Position
from sandtrail.records import SandboxRecord
from sandtrail.rules.engine import Engine
from sandtrail.rules.files import default_rules
from sandtrail_collector.rows import RowQueue
from sandtrail_collector.span_inbox import SpanLoader
from sandtrail_collector.store import Store

_ENDED: Final = ("finished", "crashed")
_LAG_SECONDS: Final = 10

log = logging.getLogger(__name__)


class _Stored(msgspec.Struct):
    sandbox_id: str
    rows: int
    last_seq: int


@dataclass
class _Progress:
    stored_events: int = 0
    position: Position = field(default_factory=Position)
    sandbox: SandboxRecord | None = None
    events: int = 0
    gaps: int = 0
    last_time_ns: int = 0


class Ingester:
    def __init__(self, store: Store, home: Home) -> None:
        self.unreadable: dict[str, str] = {}  # sandbox id -> why its journal cannot be loaded
        self._lag = (0.0, 0)  # when events were last loaded, and how old the oldest was
        self._oldest_ns: int | None = None
        self._store = store
        self._home = home
        self._lock = threading.Lock()
        self._rows = RowQueue(store)
        self._loading: dict[str, _Progress] = {}
        self._done: set[str] = set()
        self._spans: SpanLoader | None = None  # None until the store's state is known

    @property
    def inserts(self) -> int:
        return self._rows.inserts

    @property
    def has_running_sandboxes(self) -> bool:
        return bool(self._loading)

    @property
    def lag_seconds(self) -> float:
        """How long the events that were loaded last had waited; 0 if that was a while ago."""
        when, lag_ns = self._lag
        return max(0, lag_ns / 1e9) if time.monotonic() - when < _LAG_SECONDS else 0

    def sync(self) -> None:
        """Return when all that the journals hold now is in the database."""
        with self._lock:
            spans = self._spans or self._start_from_the_store()
            self._spans = None  # until all that is read has been inserted
            names = (
                name for name in os.listdir(self._home.journals) if name.endswith(journal.SUFFIX)
            )
            ids = {name.removesuffix(journal.SUFFIX) for name in names}
            for sandbox_id in sorted(ids - self._done):
                self._load(sandbox_id)
            spans.load()
            self._rows.insert()
            self._spans = spans
            if self._oldest_ns:
                self._lag = (time.monotonic(), time.time_ns() - self._oldest_ns)
                self._oldest_ns = None

    def _start_from_the_store(self) -> SpanLoader:
        self._rows.clear()
        counts = "SELECT sandbox_id, count() AS rows, max(seq) AS last_seq FROM events GROUP BY 1"
        stored = {row.sandbox_id: row for row in self._store.select(_Stored, counts)}
        ended = "SELECT id, events FROM sandboxes WHERE state IN ('finished', 'crashed')"
        self._done = {
            row["id"]
            for row in self._store.select(dict[str, Any], ended)
            if row["events"] == (stored[row["id"]].rows if row["id"] in stored else 0)
        }
        self._loading = {}
        for sandbox_id, row in stored.items():
            if sandbox_id in self._done or not self._home.journal_of(sandbox_id).exists():
                continue
            if row.rows == row.last_seq:
                self._loading[sandbox_id] = _Progress(stored_events=row.rows)
            else:  # the database lost a part, as it can when the power fails
                self._store.command(
                    "ALTER TABLE events DELETE WHERE sandbox_id = {id:String} "
                    "SETTINGS mutations_sync = 1",
                    {"id": sandbox_id},
                )
        return SpanLoader(self._store, self._rows, self._home)

    def _load(self, sandbox_id: str) -> None:
        progress, path = (
            self._loading.setdefault(sandbox_id, _Progress()),
            self._home.journal_of(sandbox_id),
        )
        start, failure = progress.position, None
        try:
            # Asked first: a recorder that is gone has written all that it ever will.
            if not journal.is_being_written(path):
                failure = "the recorder died, and its last events with it"
            for entry in journal.read_entries(path, start):
                self._take(entry, progress)
        except (JournalDamagedError, msgspec.DecodeError) as error:
            failure = str(error)
        except (SandtrailError, OSError) as error:
            failure, progress.sandbox = str(error), None
        sandbox = progress.sandbox
        if sandbox is None:
            log.warning("cannot load %s: %s", path, failure)
            self.unreadable[sandbox_id] = failure or "it is empty"
        elif failure and sandbox.state not in _ENDED:
            self._end_with_gap(sandbox, progress, failure)
        if sandbox and (progress.position != start or sandbox.state in _ENDED):
            sandbox.events, sandbox.gaps = progress.events, progress.gaps
            # A crash outranks even what was loaded before the damage was done.
            revision = progress.position.offset + (2**62 if sandbox.state == "crashed" else 0)
            self._rows.add(
                "sandboxes", msgspec.json.encode(sandbox) + b"\n", {"revision": revision}
            )
        if sandbox is None or sandbox.state in _ENDED:
            self._done.add(sandbox_id)
            del self._loading[sandbox_id]

    def _take(self, entry: Entry, progress: _Progress) -> None:
        if entry.kind == Kind.SANDBOX:
            progress.sandbox = msgspec.json.decode(entry.lines, type=SandboxRecord)
        elif progress.sandbox is None:
            raise JournalDamagedError("it does not say whose it is")
        elif entry.kind == Kind.EVENTS:
            self._take_events(entry.lines, progress, progress.sandbox)
        elif entry.kind in (Kind.SPANS, Kind.FINDINGS):
            place = {"journal": progress.sandbox.id, "position": entry.end.offset}
            self._rows.add(entry.kind.name.lower(), entry.lines, place)
        elif entry.kind == Kind.CALL:
            self._rows.add("calls", entry.lines, {"revision": entry.end.offset})
        progress.position = entry.end

    def _take_events(self, lines: bytes, progress: _Progress, sandbox: SandboxRecord) -> None:
        count = lines.count(b"\n")
        last = lines[lines.rfind(b"\n", 0, -1) + 1 :]
        progress.last_time_ns = msgspec.json.decode(last, type=Event).time_ns
        progress.gaps += lines.count(b'{"kind":"gap"')  # in a string, the quotes would be escaped
        already_stored = max(0, progress.stored_events - progress.events)
        progress.events += count
        if already_stored < count:
            self._oldest_ns = min(self._oldest_ns or 2**63, progress.last_time_ns)
            origin = {"sandbox_id": sandbox.id, "sandbox": sandbox.name, "host": sandbox.host}
            self._rows.add("events", lines.split(b"\n", already_stored)[-1], origin)

    def _end_with_gap(self, sandbox: SandboxRecord, progress: _Progress, reason: str) -> None:
        """The journal stays as it was left. The gap exists only in the database."""
        sandbox.state, sandbox.end_reason = "crashed", reason
        sandbox.ended_ns = progress.last_time_ns or sandbox.started_ns
        progress.events = max(progress.events, progress.stored_events - 1)
        gap = Event("gap", sandbox.ended_ns, seq=progress.events + 1)
        gap.reason, gap.kinds = reason, EFFECT_KINDS
        self._take_events(msgspec.json.encode(gap) + b"\n", progress, sandbox)
        engine = Engine(default_rules(), sandbox)
        engine.see(gap)
        for finding in engine.take_changed():
            self._rows.add(
                "findings", msgspec.json.encode(finding) + b"\n", {"journal": sandbox.id}
            )
