"""The events that are due. Each sandbox's go in order, and its position is the last `seq` sent.

The gap that closes a crashed sandbox is counted apart. It exists only in the database, so a rebuild
from a journal that has since grown or been damaged gives its `seq` to another event.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Final

import msgspec

from sandtrail.evidence import ocsf
from sandtrail.model.events import Event
from sandtrail.model.text import json_line
from sandtrail_collector.ingest.sandbox_loader import ENDED
from sandtrail_collector.query.queries import EVENT_COLUMNS
from sandtrail_collector.sinks.feed.records import FeedRecord
from sandtrail_collector.sinks.scan import ChangeScan
from sandtrail_collector.store.clickhouse import Store
from sandtrail_collector.store.positions import Positions

_PAGE_EVENTS: Final = 10_000
_PAGE_SANDBOXES: Final = 100
_SENT, _CLOSING_GAP = "events", "closing gap"


class Sandbox(msgspec.Struct):
    id: str
    events: int
    state: str
    started_ns: int
    host: str | None = None
    user: str | None = None
    repository: str | None = None
    agent: str | None = None

    @property
    def closing_gap(self) -> int | None:
        return self.events if self.state == "crashed" and self.events else None


class _Range(msgspec.Struct):
    sandbox: Sandbox
    after: int
    until: int


class EventBacklog:
    """Finds the sandboxes that have unsent events, and reads those events a page at a time."""

    def __init__(self, positions: Positions, is_wanted: Callable[[Event], bool]) -> None:
        self.finished: set[str] = set()  # the sandboxes that have ended and have nothing due
        self.with_holes: set[str] = set()  # those with an event missing from the database
        self.has_more = False  # events remain beyond the pages that were last read
        self._positions, self._is_wanted = positions, is_wanted
        select = """SELECT id, events, toString(state) AS state, started_ns,
                        host, user, repository, agent FROM sandboxes"""
        self._scan = ChangeScan(Sandbox, select, "id", "events, state")

    def due(self, store: Store) -> list[Sandbox]:
        due = self._scan.due(store, self._is_due)
        self.with_holes &= {sandbox.id for sandbox in due}
        return sorted(due, key=lambda sandbox: (sandbox.id in self.with_holes, sandbox.started_ns))

    def pages(self, store: Store, sandboxes: list[Sandbox]) -> Iterator[list[FeedRecord]]:
        """At most a page per sandbox, so that a flood holds up no other. Small ones share one."""
        page, events, has_flood = list[_Range](), 0, False
        self.has_more = bool(sandboxes)
        for sandbox in sandboxes:
            after = min(self._positions.get(_SENT, sandbox.id) or 0, sandbox.events - 1)
            page.append(_Range(sandbox, after, min(after + _PAGE_EVENTS, sandbox.events)))
            events += page[-1].until - after
            if events >= _PAGE_EVENTS or len(page) == _PAGE_SANDBOXES or sandbox is sandboxes[-1]:
                yield self._read(store, page)
                has_flood |= any(part.until < part.sandbox.events for part in page)
                page, events = [], 0
        self.has_more = has_flood

    def _is_due(self, sandbox: Sandbox) -> bool:
        if sandbox.closing_gap:
            is_due = self._positions.get(_CLOSING_GAP, sandbox.id) != sandbox.closing_gap
        else:
            is_due = (self._positions.get(_SENT, sandbox.id) or 0) < sandbox.events
        if not is_due and sandbox.state in ENDED:
            self.finished.add(sandbox.id)
        else:
            self.finished.discard(sandbox.id)
        return is_due

    def _read(self, store: Store, page: list[_Range]) -> list[FeedRecord]:
        wanted = " OR ".join(
            f"(sandbox_id = {{id{n}:String}} AND seq > {part.after:d} AND seq <= {part.until:d})"
            for n, part in enumerate(page)
        )
        sql = f"SELECT {EVENT_COLUMNS} FROM events WHERE {wanted}"
        ids = {f"id{n}": part.sandbox.id for n, part in enumerate(page)}
        found: dict[str | None, dict[int, Event]] = defaultdict(dict)
        for event in store.select(Event, sql, ids):
            found[event.sandbox_id][event.seq] = event
        return [record for part in page for record in self._records(part, found[part.sandbox.id])]

    def _records(self, wanted: _Range, events: dict[int, Event]) -> Iterator[FeedRecord]:
        sandbox = wanted.sandbox
        sent, closed_at = (self._positions.get(kind, sandbox.id) for kind in (_SENT, _CLOSING_GAP))
        self.with_holes.discard(sandbox.id)
        for seq in range(wanted.after + 1, wanted.until + 1):
            if not (event := events.get(seq)):
                self.with_holes.add(sandbox.id)
                return
            is_closing = seq == sandbox.closing_gap
            offsets = {(_CLOSING_GAP if is_closing else _SENT, sandbox.id): seq}
            if not self._is_wanted(event):
                yield FeedRecord(offsets)
                continue
            if event.kind != "process.exec":
                event.argv = None  # as `events` and `export` give it
            record = ocsf.of_event(event, sandbox)
            is_number_taken = seq <= (sent or 0) if is_closing else seq == closed_at
            if is_number_taken:
                record["metadata"]["uid"] += "-rebuilt"  # or it would pass for a repeat
            yield FeedRecord(offsets, json_line(record), sandbox.id)
