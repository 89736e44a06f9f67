"""Loads journals into ClickHouse, each event exactly once.

No position is stored, so none can disagree with the data. Events are numbered without holes and
inserted in order, so the rows that a sandbox has say where to go on after any crash.
"""

import logging
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Final

import msgspec

from sandtrail.home.layout import Home
from sandtrail.home.locks import sync_folder
from sandtrail.model.errors import SandtrailError
from sandtrail.model.events import EFFECT_KINDS, Event, GapCode
from sandtrail.model.records import ActionRecord, SandboxRecord
from sandtrail.model.text import count
from sandtrail.record import journal
from sandtrail.record.journal import Entry, JournalDamagedError, Kind, Position
from sandtrail.rules.engine import Engine
from sandtrail.rules.files import default_rules
from sandtrail_collector.ingest.holders import Holders
from sandtrail_collector.ingest.names import is_span_journal, journal_names
from sandtrail_collector.ingest.removal import Removal, delete_rows
from sandtrail_collector.ingest.rows import REFUSED_EVENT, Counters, Refusal, RowQueue
from sandtrail_collector.ingest.span_loader import SpanLoader
from sandtrail_collector.store.clickhouse import DatabaseError, Store, in_batches

_ENDED: Final = ("finished", "crashed")
_LAG_SECONDS: Final = 10

log = logging.getLogger(__name__)


class _Stored(msgspec.Struct):
    sandbox_id: str
    rows: int
    last_seq: int
    last_kinds: int  # how many the last row says may be missing


@dataclass
class _Progress:
    stored_events: int = 0
    has_final_gap: bool = False  # among those that are stored
    position: Position = field(default_factory=Position)
    sandbox: SandboxRecord | None = None
    events: int = 0
    gaps: int = 0
    last_time_ns: int = 0
    refused_events: int = 0  # each is stored as a gap
    refused_tables: dict[str, str] = field(default_factory=dict)  # the others, and why


class Ingester:
    def __init__(self, store: Store, home: Home, counters: Counters | None = None) -> None:
        self.unreadable: dict[str, str] = {}  # a journal's name -> why it cannot be loaded
        self.counters = counters or Counters()
        self.holders = Holders(store, home)
        self._lag = (0.0, 0)  # when events were last loaded, and how old the oldest was
        self._oldest_ns: int | None = None
        self._store = store
        self._home = home
        self._lock = threading.Lock()
        self._rows = RowQueue(store, self.counters)
        self._removal = Removal(store, home, self.holders)
        self._loading: dict[str, _Progress] = {}
        self._done: set[str] = set()
        self._claimed: set[str] = set()
        self._left_to_others: set[str] = set()
        self._spans: SpanLoader | None = None  # None until the store's state is known

    @property
    def inserts(self) -> int:
        return self.counters.inserts

    def is_own(self, name: str) -> bool:
        """Whether this daemon is the one that loads that sandbox or span journal."""
        return not self._store.server or (
            name in self._claimed and name not in self._left_to_others
        )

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
            spans, self._spans = self._spans, None  # until all that is read has been inserted
            if spans is None or self.holders.have_changed():
                spans = self._start_from_the_store()
            names = journal_names(self._home)
            if names - self._claimed:  # no rows may outlive their journal's name
                sync_folder(self._home.journals)
            self._claim(names - self._claimed)
            span_journals = set(filter(is_span_journal, names))
            due = names - span_journals - self._done - self._left_to_others
            advanced = [sandbox_id for sandbox_id in sorted(due) if self._load(sandbox_id)]
            self._note_unreadable(spans.load(span_journals))
            self._note_refusals(self._rows.insert())
            for sandbox_id in advanced:
                self._end_with_refusals(self._loading[sandbox_id])
            self._note_refusals(self._rows.insert())
            # Last, because these rows vouch for the others.
            for sandbox_id in advanced:
                self._vouch(sandbox_id)
            spans.vouch(but_for=self.unreadable)
            self._note_refusals(self._rows.insert())
            self._spans = spans
            if self._oldest_ns:
                self._lag = (time.monotonic(), time.time_ns() - self._oldest_ns)
                self._oldest_ns = None

    def remove(self, actions: Sequence[ActionRecord]) -> None:
        """Remove the ended journals that are their subjects. Others go on loading meanwhile."""
        try:
            with self._lock:
                self._removal.finish()
                self._removal.begin(actions)
            self._removal.finish()
        finally:
            with self._lock:
                self._spans = None

    def unload(self) -> None:
        """Delete the rows of the journals that this home loads, and no others."""
        with self._lock:
            self._spans, names = None, journal_names(self._home)
            delete_rows(self._store, names - self.holders.loaded_elsewhere(names))

    def _start_from_the_store(self) -> SpanLoader:
        self._store.migrate()  # a server may have come back empty
        self._removal.finish()
        self._rows = RowQueue(self._store, self.counters)
        self._loading, self.unreadable = {}, {}
        self._claimed, self._left_to_others = set(), set()
        self.holders.recount()
        self._claim(journal_names(self._home))
        own = self.holders.own_journals("sandbox_id")
        sql = f"""SELECT sandbox_id, count() AS rows, max(seq) AS last_seq,
                      argMax(length(kinds), seq) AS last_kinds FROM events
                  WHERE {own} GROUP BY 1"""
        stored = {row.sandbox_id: row for row in self._store.select(_Stored, sql)}
        sql = f"SELECT id AS sandbox_id, events FROM sandboxes WHERE state IN {_ENDED} AND {own}"
        self._done = {
            row["sandbox_id"]
            for row in self._store.select(dict[str, Any], sql)
            if row["events"] == getattr(stored.get(row["sandbox_id"]), "rows", 0)
        }
        begun = (stored.keys() & self._claimed) - self._done - self._left_to_others
        # The database has lost a part of these, as it can when the power fails.
        holed = {name for name in begun if stored[name].rows != stored[name].last_seq}
        self._store.delete("events", "sandbox_id IN {names:Array(String)}", holed)
        self._loading = {name: _Progress(stored_events=stored[name].rows) for name in begun - holed}
        for name, progress in self._loading.items():
            progress.has_final_gap = stored[name].last_kinds >= len(EFFECT_KINDS)
        # After a power failure, a journal may no longer even say whose it is.
        sql = "SELECT * FROM sandboxes WHERE ended_ns IS NULL"
        for sandbox in self._store.select(SandboxRecord, sql):
            if sandbox.id in self._claimed and sandbox.id not in self._left_to_others:
                self._loading.setdefault(sandbox.id, _Progress()).sandbox = sandbox
        self._recall_refused_events()
        return SpanLoader(self._store, self._rows, self._home)

    def _recall_refused_events(self) -> None:
        sql = """SELECT sandbox_id, count() AS rows FROM events WHERE kind = 'gap'
                 AND sandbox_id IN {names:Array(String)} AND startsWith(reason, {start:String})
                 GROUP BY 1"""
        for batch in in_batches(self._loading):
            wanted = {"names": batch, "start": REFUSED_EVENT}
            for row in self._store.select(dict[str, Any], sql, wanted):
                self._loading[row["sandbox_id"]].refused_events = row["rows"]

    def _claim(self, names: set[str]) -> None:
        delete_rows(self._store, self.holders.outgrown(names))
        self.holders.claim(names)
        self._left_to_others |= self.holders.loaded_elsewhere(names)
        self._claimed |= names
        self._store.pruned -= names  # imported again

    def _note_unreadable(self, reasons: dict[str, str]) -> None:
        if reasons:
            self.unreadable = self.unreadable | reasons  # a request may be reading the old one

    def _note_refusals(self, refusals: list[Refusal]) -> None:
        for refusal in refusals:
            name, table = refusal.journal, refusal.table
            reason = f"ClickHouse refused {count(refusal.rows, 'row')} of {table}: {refusal.reason}"
            log.warning("%s: %s", name, reason)
            if table == "sandboxes":  # an earlier row would pass for the whole record
                self._store.delete(table, "id IN {names:Array(String)}", [name])
            if table == "sandboxes" or name not in self._loading:
                self._note_unreadable({name: reason})
            elif table == "events":
                self._loading[name].refused_events += refusal.rows
            else:
                why = f"ClickHouse refused some of its {table} ({refusal.reason})"
                self._loading[name].refused_tables.setdefault(table, why)

    def _end_with_refusals(self, progress: _Progress) -> None:
        """Only after the last event is there a number for their gap. Until then, they are notes."""
        sandbox = progress.sandbox
        if progress.refused_tables and sandbox and sandbox.state == "finished":
            gap = Event("gap", sandbox.ended_ns or 0, seq=progress.events + 1, code="database")
            gap.reason = "; ".join(sorted(progress.refused_tables.values()))
            progress.refused_tables = {}
            self._take_events(msgspec.json.encode(gap) + b"\n", progress, sandbox)

    def _vouch(self, sandbox_id: str) -> None:
        progress = self._loading[sandbox_id]
        assert progress.sandbox
        notes = sorted(progress.refused_tables.values())
        sandbox = msgspec.structs.replace(
            progress.sandbox,
            events=progress.events,
            gaps=progress.gaps + progress.refused_events + len(notes),
            notes=progress.sandbox.notes + notes,
        )
        # A crash outranks even what was loaded before the damage was done.
        revision = progress.position.offset + (2**62 if sandbox.state == "crashed" else 0)
        line = msgspec.json.encode(sandbox) + b"\n"
        self._rows.add("sandboxes", sandbox_id, line, {"revision": revision})
        if sandbox.state in _ENDED:
            self._done.add(sandbox_id)
            del self._loading[sandbox_id]

    def _load(self, sandbox_id: str) -> bool:
        """Whether there is news of it."""
        progress = self._loading.setdefault(sandbox_id, _Progress())
        path = self._home.journal_of(sandbox_id)
        start, failure = progress.position, None
        code: GapCode = "journal"
        try:
            # Asked first: a recorder that is gone has written all that it ever will.
            if not journal.is_being_written(path):
                code, failure = "recorder_death", "the recorder died, and its last events with it"
            for entry in journal.read_entries(path, start):
                self._take(entry, progress)
        except DatabaseError:
            raise
        except (JournalDamagedError, msgspec.DecodeError) as error:
            code, failure = "journal", str(error)
        except (SandtrailError, OSError) as error:
            failure, progress.sandbox = str(error), None
        sandbox = progress.sandbox
        if sandbox is None:
            log.warning("cannot load %s: %s", path, failure)
            self._note_unreadable({sandbox_id: failure or "it is empty"})
            self._done.add(sandbox_id)
            del self._loading[sandbox_id]
            return False
        if failure and sandbox.state not in _ENDED:
            self._end_with_gap(sandbox, progress, code, failure)
        return progress.position != start or sandbox.state in _ENDED

    def _take(self, entry: Entry, progress: _Progress) -> None:
        if entry.kind == Kind.SANDBOX:
            progress.sandbox = msgspec.json.decode(entry.lines, type=SandboxRecord)
        elif progress.sandbox is None:
            raise JournalDamagedError("it does not say whose it is")
        elif entry.kind == Kind.EVENTS:
            self._take_events(entry.lines, progress, progress.sandbox)
        elif entry.kind in (Kind.SPANS, Kind.FINDINGS):
            place = {"journal": progress.sandbox.id, "position": entry.end.offset}
            self._rows.add(entry.kind.name.lower(), progress.sandbox.id, entry.lines, place)
        elif entry.kind == Kind.CALL:
            self._rows.add(
                "calls", progress.sandbox.id, entry.lines, {"revision": entry.end.offset}
            )
        progress.position = entry.end

    def _take_events(self, lines: bytes, progress: _Progress, sandbox: SandboxRecord) -> None:
        total = lines.count(b"\n")
        last = lines[lines.rfind(b"\n", 0, -1) + 1 :]
        progress.last_time_ns = msgspec.json.decode(last, type=Event).time_ns
        gaps = lines.count(b'{"kind":"gap"')  # in a string, the quotes would be escaped
        progress.gaps += gaps
        already_stored = max(0, progress.stored_events - progress.events)
        numbers = range(progress.events + already_stored + 1, progress.events + total + 1)
        progress.events += total
        if already_stored < total:
            self._oldest_ns = min(self._oldest_ns or 2**63, progress.last_time_ns)
            origin = {"sandbox_id": sandbox.id, "sandbox": sandbox.name, "host": sandbox.host}
            new = lines.split(b"\n", already_stored)[-1]
            self._rows.add_events(new, origin, numbers, progress.last_time_ns, gaps)

    def _end_with_gap(
        self, sandbox: SandboxRecord, progress: _Progress, code: GapCode, reason: str
    ) -> None:
        """The journal stays as it was left. The gap exists only in the database."""
        sandbox.state, sandbox.end_reason = "crashed", reason
        sandbox.ended_ns = progress.last_time_ns or sandbox.started_ns
        progress.events = max(progress.events, progress.stored_events - progress.has_final_gap)
        gap = Event("gap", sandbox.ended_ns, seq=progress.events + 1)
        gap.code, gap.reason, gap.kinds = code, reason, EFFECT_KINDS
        self._take_events(msgspec.json.encode(gap) + b"\n", progress, sandbox)
        engine = Engine(default_rules(), sandbox)
        engine.see(gap)
        for finding in engine.take_changed():
            line = msgspec.json.encode(finding) + b"\n"
            self._rows.add("findings", sandbox.id, line, {"journal": sandbox.id})
