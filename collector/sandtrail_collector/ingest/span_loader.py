"""Loads the journals of the inbox, and those that hooks on the host leave."""

import logging
from collections.abc import Collection, Iterable
from typing import Any, Final

import msgspec

from sandtrail.home.layout import Home
from sandtrail.model.errors import SandtrailError
from sandtrail.model.records import SpanRecord
from sandtrail.record import journal
from sandtrail.record.journal import Kind, Position
from sandtrail.spans.session import SERVICE
from sandtrail_collector.ingest.rows import RowQueue, json_row
from sandtrail_collector.store.clickhouse import DatabaseError, Store

_LOADED: Final = (Kind.SPANS, Kind.FINDINGS, Kind.TRIAGE, Kind.ACTIONS, Kind.EXCEPTIONS)
_COLUMNS: Final = ", ".join((*SpanRecord.__struct_fields__, "journal", "position", "precedence"))
# The queue cannot give a precedence, and the one that the table computes keeps a span's first copy.
# Replicas must not drop rows that are loaded anew after a delete.
_INSERT_WITH_PRECEDENCE: Final = f"""INSERT INTO spans ({_COLUMNS})
    SETTINGS insert_allow_materialized_columns = 1, async_insert = 0, insert_deduplicate = 0
    FORMAT JSONEachRow
"""
_ABOVE_COMPUTED: Final = 2**63

log = logging.getLogger(__name__)


class _Loaded(msgspec.Struct):
    journal: str
    position: int
    link: str
    closed: bool


class SpanLoader:
    def __init__(self, store: Store, rows: RowQueue, home: Home) -> None:
        self._store, self._rows, self._folder = store, rows, home.span_journals
        loaded = store.select(_Loaded, "SELECT * FROM span_journals WHERE is_named_in_rows")
        self._closed = {row.journal for row in loaded if row.closed}
        self._positions = {
            row.journal: Position(row.position, bytes.fromhex(row.link)) for row in loaded
        }
        self._advanced: set[str] = set()

    def load(self, names: Iterable[str]) -> dict[str, str]:
        """Queue the new rows. Return the journals that cannot be read to their end, and why."""
        failures = {name: self._load(name) for name in sorted(set(names) - self._closed)}
        return {name: failure for name, failure in failures.items() if failure}

    def commit(self, but_for: Collection[str]) -> None:
        """Queue the new positions. Those left out are reread, and so reported, at each start."""
        for name in self._advanced.difference(but_for):
            position = self._positions[name]
            row = _Loaded(name, position.offset, position.link.hex(), name in self._closed)
            self._rows.add("span_journals", name, json_row(row), {"is_named_in_rows": True})
        self._advanced.clear()

    def _load(self, name: str) -> str | None:
        start = position = self._positions.get(name, Position())
        failure = None
        try:
            closed = not journal.is_being_written(self._folder / name)
            for entry in journal.read_entries(self._folder / name, start):
                position = entry.end
                place = {"journal": name, "position": position.offset}
                if entry.kind == Kind.SPANS and SERVICE.encode() in entry.lines:
                    self._add_with_transcripts(name, entry.lines, place)
                elif entry.kind in _LOADED:
                    self._rows.add(entry.kind.name.lower(), name, entry.lines, place)
        except DatabaseError:
            raise
        except (SandtrailError, OSError) as error:
            log.warning("cannot load all spans: %s", error)
            closed, failure = True, str(error)
        self._positions[name] = position
        if closed:
            self._closed.add(name)
        if closed or position != start:
            self._advanced.add(name)
        return failure

    def _add_with_transcripts(self, name: str, lines: bytes, place: dict[str, Any]) -> None:
        replacing, others = list[dict[str, Any]](), list[bytes]()
        for line in lines.splitlines(keepends=True):
            if span := _of_a_transcript(line):
                replacing.append(msgspec.to_builtins(span) | {"precedence": _precedence(span)})
            else:
                others.append(line)
        self._rows.add("spans", name, b"".join(others), place)
        if replacing:
            rows = msgspec.json.Encoder().encode_lines([row | place for row in replacing])
            self._store.command(_INSERT_WITH_PRECEDENCE + rows.decode())


def _of_a_transcript(line: bytes) -> SpanRecord | None:
    """None also for a row that the database may refuse, which the queue knows how to report."""
    try:
        span = msgspec.json.decode(line, type=SpanRecord)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
    times = (span.started_ns, span.ended_ns, span.received_ns)
    fits = all(0 <= (n or 0) <= 2**62 for n in (*times, span.input_tokens, span.output_tokens))
    return span if fits and span.service == SERVICE else None


def _precedence(span: SpanRecord) -> int:
    """A transcript grows, so the copy that ends last wins, and then the one that says most.

    The order of imports thus does not matter. A transcript's times are whole microseconds.
    """
    detail = (span.role != "other", span.input, span.input_tokens, span.error)
    return _ABOVE_COMPUTED + (span.ended_ns or 0) + sum(map(bool, detail))
