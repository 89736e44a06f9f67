"""Queues rows from journals, and inserts them into the database."""

import functools
import itertools
import re
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from typing import Any, Final

import msgspec

from sandtrail.model.events import EFFECT_KINDS, Event, gap
from sandtrail_collector.store.clickhouse import DatabaseError, RowsRefusedError, Store

REFUSED_EVENT: Final = "ClickHouse refused this event, which is only in the journal"
UNCODED: Final = "unknown"  # a gap in a journal from before gaps had codes
_GAP: Final = re.compile(rb'\{"kind":"gap".*')  # in a string, the quotes would be escaped
_INSERT_BYTES: Final = 32 * 1024 * 1024
_INSERTS_AT_ONCE: Final = 2
_SPLITS_A_JOURNAL: Final = 100  # after which refused entries are not searched for their good rows


def json_row(row: msgspec.Struct) -> bytes:
    return msgspec.json.encode(row) + b"\n"


def count_lines(lines: bytes) -> int:
    return len(lines) - len(lines.replace(b"\n", b""))  # several times as fast as `count`


@dataclass
class Counters:
    """Totals since the daemon started, for `/metrics`."""

    inserts: int = 0  # so that others can tell when something is new
    events_loaded: int = 0
    failed_inserts: int = 0
    failed_loads: int = 0
    refused_rows: int = 0
    gaps: Counter[str] = field(default_factory=Counter)  # by code
    lost_events: Counter[str] = field(default_factory=Counter)  # where a gap says how many


@dataclass
class Refusal:
    journal: str
    table: str
    rows: int
    reason: str


@dataclass
class _Rows:
    journal: str
    lines: bytes
    common: dict[str, Any]
    first_seq: int = 0  # of events
    time_ns: int = 0
    may_have_gaps: bool = True

    @functools.cached_property
    def count(self) -> int:
        return count_lines(self.lines)

    def encoded(self) -> list[bytes]:
        """With the common fields added to each line, without parsing it."""
        opening = msgspec.json.encode(self.common)[:-1] + b","
        return [opening, self.lines[1:].replace(b"\n{", b"\n" + opening)]

    def halves(self) -> list["_Rows"]:
        rest = self.lines.split(b"\n", half := self.count // 2)[-1]
        first = replace(self, lines=self.lines[: len(self.lines) - len(rest)])
        return [first, replace(self, lines=rest, first_seq=self.first_seq + half)]

    def as_gaps(self, reason: str) -> "_Rows":
        """A gap in place of each event, so that the numbers stay without holes."""
        stand_in = gap("database", reason, EFFECT_KINDS, 1, self.time_ns)
        gaps = [
            msgspec.structs.replace(stand_in, seq=seq)
            for seq in range(self.first_seq, self.first_seq + self.count)
        ]
        return replace(self, lines=msgspec.json.Encoder().encode_lines(gaps), may_have_gaps=True)


@dataclass
class _Insert:
    table: str
    batch: list[_Rows]
    journals: set[str]
    outcome: Future[None]


class RowQueue:
    """Batches rows into large inserts, and isolates the rows that ClickHouse refuses.

    Inserts run while the next batch is read. Two that share a journal never run together, so its
    rows are stored in their order.
    """

    def __init__(self, store: Store, counters: Counters) -> None:
        self.oldest_ns: int | None = None  # of the events queued since the ingester reset this
        self._store, self._counters = store, counters
        self._rows: dict[str, list[_Rows]] = {}
        self._bytes = Counter[str]()  # by table
        self._workers = ThreadPoolExecutor(_INSERTS_AT_ONCE, "insert")
        self._under_way: list[_Insert] = []
        self._refusals: list[Refusal] = []
        self._splits = Counter[str]()

    def add(self, table: str, journal: str, lines: bytes, common: dict[str, Any]) -> None:
        self._add(table, _Rows(journal, lines, common))

    def add_events(
        self, lines: bytes, origin: dict[str, str], numbers: range, time_ns: int, gaps: int
    ) -> None:
        rows = _Rows(origin["sandbox_id"], lines, origin, numbers.start, time_ns, bool(gaps))
        rows.count = len(numbers)
        self.oldest_ns = min(self.oldest_ns or 2**63, time_ns)
        self._add("events", rows)

    def insert(self) -> list[Refusal]:
        """Returns what was refused since the last call. A refused event is stored as a gap."""
        for table in list(self._rows):
            self._start(table)
        while self._under_way:
            self._finish_oldest()
        refusals, self._refusals = self._refusals, []
        self._splits.clear()
        return refusals

    def settle(self) -> None:
        """After a failure: return once no insert can still land."""
        wait([insert.outcome for insert in self._under_way])

    def _add(self, table: str, rows: _Rows) -> None:
        if not rows.lines:
            return
        # Better cut between journals, as the next batch then need not wait for this one.
        is_another = table in self._rows and self._rows[table][-1].journal != rows.journal
        if self._bytes[table] >= _INSERT_BYTES * (0.7 if is_another else 1):
            self._start(table, in_parallel=not is_another)
        self._rows.setdefault(table, []).append(rows)
        self._bytes[table] += len(rows.lines)

    def _start(self, table: str, *, in_parallel: bool = False) -> None:
        batch = self._rows.pop(table)
        del self._bytes[table]
        journals = {rows.journal for rows in batch}
        while len(self._under_way) >= _INSERTS_AT_ONCE or any(
            journals & insert.journals for insert in self._under_way
        ):
            self._finish_oldest()
        outcome = self._workers.submit(self._send, table, batch, in_parallel=in_parallel)
        self._under_way.append(_Insert(table, batch, journals, outcome))

    def _finish_oldest(self) -> None:
        insert = self._under_way[0]
        self._insert_bisecting(insert.table, insert.batch, insert.outcome)
        del self._under_way[0]

    def _insert_bisecting(
        self, table: str, batch: list[_Rows], begun: Future[None] | None = None
    ) -> None:
        """Insert in order, halving what is refused until the rows at fault are alone."""
        try:
            self._insert(table, batch, begun)
            return
        except RowsRefusedError as error:
            reason = str(error)
        rows = batch[0]
        if len(batch) == 1 and rows.count > 1 and self._splits[rows.journal] < _SPLITS_A_JOURNAL:
            self._splits[rows.journal] += 1
            batch = rows.halves()
        if half := len(batch) // 2:
            self._insert_bisecting(table, batch[:half])
            self._insert_bisecting(table, batch[half:])
            return
        if table == "events":
            self._insert(table, [rows.as_gaps(f"{REFUSED_EVENT} ({reason})")])
        self._counters.refused_rows += rows.count
        self._refusals.append(Refusal(rows.journal, table, rows.count, reason))

    def _send(self, table: str, batch: list[_Rows], *, in_parallel: bool = False) -> None:
        columns = Event.__struct_fields__ if table == "events" else None
        pieces = [piece for rows in batch for piece in rows.encoded()]
        self._store.insert(table, pieces, columns, in_parallel=in_parallel)

    def _insert(self, table: str, batch: list[_Rows], begun: Future[None] | None = None) -> None:
        try:
            if begun:
                begun.result()
            else:
                self._send(table, batch)
        except DatabaseError:
            self._counters.failed_inserts += 1
            raise
        self._counters.inserts += 1
        if table == "events":
            self._counters.events_loaded += sum(rows.count for rows in batch)
            gaps = (_GAP.findall(rows.lines) for rows in batch if rows.may_have_gaps)
            for line in itertools.chain.from_iterable(gaps):
                event = msgspec.json.decode(line, type=Event)
                self._counters.gaps[code := event.code or UNCODED] += 1
                self._counters.lost_events[code] += max(0, event.lost or 0)
