"""Loads the journals of the inbox, and those that hooks on the host leave."""

import logging
from collections.abc import Collection, Iterable
from typing import Final

import msgspec

from sandtrail.home.layout import Home
from sandtrail.model.errors import SandtrailError
from sandtrail.record import journal
from sandtrail.record.journal import Kind, Position
from sandtrail_collector.ingest.rows import RowQueue, json_row
from sandtrail_collector.store.clickhouse import DatabaseError, Store

_LOADED: Final = (Kind.SPANS, Kind.FINDINGS, Kind.TRIAGE, Kind.ACTIONS)

log = logging.getLogger(__name__)


class _Loaded(msgspec.Struct):
    journal: str
    position: int
    link: str
    closed: bool


class SpanLoader:
    def __init__(self, store: Store, rows: RowQueue, home: Home) -> None:
        self._rows, self._folder = rows, home.span_journals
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
                if entry.kind in _LOADED:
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
