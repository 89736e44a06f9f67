"""Rows on their way from journals to the database."""

from typing import Any, Final

import msgspec

from sandtrail.events import Event
from sandtrail_collector.store import Store

_INSERT_BYTES: Final = 32 * 1024 * 1024
# Inserted last: a row in one of these vouches for the rows that were queued before it.
_PROGRESS_TABLES: Final = ("sandboxes", "span_journals")


class RowQueue:
    def __init__(self, store: Store) -> None:
        self.inserts = 0  # so that others can tell when something is new
        self._store = store
        self._rows: dict[str, list[bytes]] = {}
        self._bytes = 0

    def add(self, table: str, lines: bytes, common: dict[str, Any]) -> None:
        """Queue JSON lines, adding the `common` fields to each without parsing it."""
        opening = msgspec.json.encode(common)[:-1] + b","
        rows = opening + lines[1:].replace(b"\n{", b"\n" + opening)
        self._rows.setdefault(table, []).append(rows)
        self._bytes += len(rows)
        if self._bytes >= _INSERT_BYTES:
            self.insert()

    def insert(self) -> None:
        for table in sorted(self._rows, key=_PROGRESS_TABLES.__contains__):
            columns = Event.__struct_fields__ if table == "events" else None
            try:
                self._store.insert(table, b"".join(self._rows[table]), columns)
            except OSError as error:  # must not be taken for a fault of the journal being read
                raise RuntimeError(f"cannot write to the database: {error}") from error
            self.inserts += 1
        self.clear()

    def clear(self) -> None:
        self._rows, self._bytes = {}, 0
