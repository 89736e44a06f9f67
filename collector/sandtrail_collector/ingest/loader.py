"""Loads journals into ClickHouse, each event exactly once.

No position is stored, so none can disagree with the data. Events are numbered without holes and
inserted in order, so the rows that a sandbox has say where to go on after any crash.
"""

import contextlib
import logging
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any, Final

import msgspec

from sandtrail.home.layout import Home
from sandtrail.home.locks import sync_folder
from sandtrail.model.events import EFFECT_KINDS
from sandtrail.model.records import ActionRecord, SandboxRecord
from sandtrail.model.text import count
from sandtrail_collector.ingest.claims import Claims
from sandtrail_collector.ingest.names import is_span_journal, journal_names
from sandtrail_collector.ingest.removal import Removal, delete_rows
from sandtrail_collector.ingest.rows import REFUSED_EVENT, Counters, RowQueue
from sandtrail_collector.ingest.sandbox_loader import ENDED, SandboxLoader, UnreadableError
from sandtrail_collector.ingest.span_loader import SpanLoader
from sandtrail_collector.store.clickhouse import Store, in_batches
from sandtrail_collector.store.text_index import Indexer

_LAG_SECONDS: Final = 10

log = logging.getLogger(__name__)


class _Stored(msgspec.Struct):
    sandbox_id: str
    rows: int
    last_seq: int
    last_kinds: int  # how many the last row says may be missing


class Ingester:
    """Keeps the database up to date with a home's journals, and resumes after any failure."""

    def __init__(self, store: Store, home: Home, counters: Counters | None = None) -> None:
        self.unreadable: dict[str, str] = {}  # a journal's name -> why it cannot be loaded
        self.counters = counters or Counters()
        self.claims = Claims(store, home)
        self._lag = (0.0, 0)  # when events were last loaded, and how old the oldest was
        self._store, self._home = store, home
        self._lock = threading.Lock()
        self._rows = RowQueue(store, self.counters)
        self._removal = Removal(store, home, self.claims)
        self._indexer = Indexer(store, self.claims.own_journals("id"))
        self._pass_began_at: int | None = None  # by `inserts`, as is the next
        self._indexed_at: int | None = None
        self._loading: dict[str, SandboxLoader] = {}
        self._done: set[str] = set()
        self._claimed: set[str] = set()
        self._own: set[str] = set()  # those of them that no other home loads
        self._spans: SpanLoader | None = None  # None until the store's state is known

    @property
    def inserts(self) -> int:
        return self.counters.inserts

    def is_own(self, name: str) -> bool:
        """Whether this daemon is the one that loads that sandbox or span journal."""
        return not self._store.server or name in self._own

    @property
    def has_running_sandboxes(self) -> bool:
        return bool(self._loading)

    @property
    def lag_seconds(self) -> float:
        """How long the events that were loaded last had waited; 0 if that was a while ago."""
        when, lag_ns = self._lag
        return max(0, lag_ns / 1e9) if time.monotonic() - when < _LAG_SECONDS else 0

    def backlog_bytes(self) -> int:
        """How much of the sandboxes' journals is yet to be read."""
        with self._lock:
            backlog = 0
            for name in journal_names(self._home) - self._done:
                if not is_span_journal(name):
                    with contextlib.suppress(FileNotFoundError):  # pruned meanwhile
                        read = self._loading[name].position.offset if name in self._loading else 0
                        backlog += self._home.journal_of(name).stat().st_size - read
            return backlog

    def sync(self) -> None:
        """Return when all that the journals hold now is in the database."""
        with self._lock, self._settled():
            spans, self._spans = self._spans, None  # until all that is read has been inserted
            if spans is None or self.claims.have_changed():
                spans = self._resume_from_database()
            names = journal_names(self._home)
            if names - self._claimed:  # or a power cut could leave rows without a journal
                sync_folder(self._home.journals)
            self._claim(names - self._claimed)
            span_journals = set(filter(is_span_journal, names))
            due = (names & self._own) - span_journals - self._done
            advanced = [sandbox_id for sandbox_id in sorted(due) if self._load(sandbox_id)]
            self._note_unreadable(spans.load(span_journals))
            self._insert()
            for sandbox_id in advanced:
                self._loading[sandbox_id].queue_gap_for_refusals()
            self._insert()
            # Last, because readers take these rows to mean that the others are stored.
            for sandbox_id in advanced:
                if self._loading[sandbox_id].commit():
                    self._finish(sandbox_id)
            spans.commit(but_for=self.unreadable)
            self._insert()
            self._spans = spans
            if self._rows.oldest_ns:
                self._lag = (time.monotonic(), time.time_ns() - self._rows.oldest_ns)
                self._rows.oldest_ns = None

    def index(self) -> bool:
        """Index some of the loaded events for search, and return whether to go on at once.

        No answer depends on it, so it does not hold up `sync`. One thread at a time may call it.
        """
        if self._indexed_at == self.inserts:
            return False
        if self._pass_began_at is None:
            self._pass_began_at = self.inserts
        if self._indexer.step():
            return True
        self._indexed_at, self._pass_began_at = self._pass_began_at, None
        return False

    def remove(self, actions: Sequence[ActionRecord]) -> None:
        """Remove the ended journals that the actions name. Others go on loading meanwhile."""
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
            delete_rows(self._store, names - self.claims.loaded_elsewhere(names))

    @contextlib.contextmanager
    def _settled(self) -> Iterator[None]:
        """An insert that landed after the rows were counted anew would be made twice."""
        try:
            yield
        finally:
            self._rows.settle()

    def _resume_from_database(self) -> SpanLoader:
        self._store.migrate()  # a server may have come back empty
        self._removal.finish()
        self._rows = RowQueue(self._store, self.counters)
        self._loading, self.unreadable = {}, {}
        self._claimed, self._own = set(), set()
        self.claims.recount()
        self._claim(journal_names(self._home))
        own = self.claims.own_journals("sandbox_id")
        sql = f"""SELECT sandbox_id, count() AS rows, max(seq) AS last_seq,
                      argMax(length(kinds), seq) AS last_kinds FROM events
                  WHERE {own} GROUP BY 1"""
        stored = {row.sandbox_id: row for row in self._store.select(_Stored, sql)}
        sql = f"SELECT id AS sandbox_id, events FROM sandboxes WHERE state IN {ENDED} AND {own}"
        self._done = {
            row["sandbox_id"]
            for row in self._store.select(dict[str, Any], sql)
            if row["events"] == getattr(stored.get(row["sandbox_id"]), "rows", 0)
        }
        begun = (stored.keys() & self._own) - self._done
        # The database has lost a part of these, as it can when the power fails.
        holed = {name for name in begun if stored[name].rows != stored[name].last_seq}
        for table in ("text_index", "events"):
            self._store.delete(table, "sandbox_id IN {names:Array(String)}", holed)
        for name in begun - holed:
            loader = self._loader_of(name)
            loader.stored_events = stored[name].rows
            loader.has_final_gap = stored[name].last_kinds >= len(EFFECT_KINDS)
        # After a power failure, a journal may no longer even say whose it is.
        sql = "SELECT * FROM sandboxes WHERE ended_ns IS NULL"
        for sandbox in self._store.select(SandboxRecord, sql):
            if sandbox.id in self._own:
                self._loader_of(sandbox.id).sandbox = sandbox
        self._count_refused_events()
        return SpanLoader(self._store, self._rows, self._home)

    def _count_refused_events(self) -> None:
        sql = """SELECT sandbox_id, count() AS rows FROM events WHERE kind = 'gap'
                 AND sandbox_id IN {names:Array(String)} AND startsWith(reason, {start:String})
                 GROUP BY 1"""
        for batch in in_batches(self._loading):
            wanted = {"names": batch, "start": REFUSED_EVENT}
            for row in self._store.select(dict[str, Any], sql, wanted):
                self._loading[row["sandbox_id"]].refused_events = row["rows"]

    def _loader_of(self, sandbox_id: str) -> SandboxLoader:
        return self._loading.setdefault(sandbox_id, SandboxLoader(sandbox_id, self._rows))

    def _load(self, sandbox_id: str) -> bool:
        path = self._home.journal_of(sandbox_id)
        try:
            return self._loader_of(sandbox_id).load(path)
        except UnreadableError as error:
            log.warning("cannot load %s: %s", path, error)
            self._note_unreadable({sandbox_id: str(error)})
            self._finish(sandbox_id)
            return False

    def _finish(self, sandbox_id: str) -> None:
        self._done.add(sandbox_id)
        del self._loading[sandbox_id]

    def _claim(self, names: set[str]) -> None:
        delete_rows(self._store, self.claims.superseded(names))
        self.claims.claim(names)
        self._own |= names - self.claims.loaded_elsewhere(names)
        self._claimed |= names
        self._store.pruned -= names  # imported again

    def _note_unreadable(self, reasons: dict[str, str]) -> None:
        if reasons:
            self.unreadable = self.unreadable | reasons  # a request may be reading the old one

    def _insert(self) -> None:
        for refusal in self._rows.insert():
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
