"""The events that are due. Each sandbox's go in order, and its position is the last `seq` sent.

The gap that closes a crashed sandbox is counted apart. It exists only in the database, so a rebuild
from a journal that has since grown or been damaged gives its `seq` to another event.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Final

import msgspec

from sandtrail.evidence import ocsf
from sandtrail.model.events import Event
from sandtrail_collector.query.queries import EVENT_COLUMNS
from sandtrail_collector.sinks.feed.progress import Progress, Shipment
from sandtrail_collector.sinks.feed.scan import Survey
from sandtrail_collector.sinks.feed.settings import Selection
from sandtrail_collector.store.clickhouse import Store

_PAGE_EVENTS: Final = 10_000
_PAGE_SANDBOXES: Final = 100
_SENT, _CLOSING_GAP = "events", "closing gap"


class Sandbox(msgspec.Struct):
    id: str
    events: int
    state: str
    started_ns: int

    @property
    def closing_gap(self) -> int | None:
        return self.events if self.state == "crashed" and self.events else None


@dataclass
class _Stretch:
    sandbox: Sandbox
    after: int
    until: int


class EventBacklog:
    def __init__(self, progress: Progress, selection: Selection) -> None:
        self.finished: set[str] = set()  # the sandboxes that have ended and have nothing due
        self.with_holes: set[str] = set()  # those that the database lacks an event of
        self.has_more = False  # than the pages that were last read
        self._progress, self._selection = progress, selection
        select = "SELECT id, events, toString(state) AS state, started_ns FROM sandboxes"
        self._survey = Survey(Sandbox, select, "id", "events, state")

    def due(self, store: Store) -> list[Sandbox]:
        due = self._survey.due(store, self._is_due)
        self.with_holes &= {sandbox.id for sandbox in due}
        return sorted(due, key=lambda sandbox: (sandbox.id in self.with_holes, sandbox.started_ns))

    def pages(self, store: Store, sandboxes: list[Sandbox]) -> Iterator[list[Shipment]]:
        """No more than a page of each, so that a flood holds up no other. Small ones share one."""
        page, events, has_flood = list[_Stretch](), 0, False
        self.has_more = bool(sandboxes)
        for sandbox in sandboxes:
            after = min(self._progress.of(_SENT, sandbox.id) or 0, sandbox.events - 1)
            page.append(_Stretch(sandbox, after, min(after + _PAGE_EVENTS, sandbox.events)))
            events += page[-1].until - after
            if events >= _PAGE_EVENTS or len(page) == _PAGE_SANDBOXES or sandbox is sandboxes[-1]:
                yield self._read(store, page)
                has_flood |= any(part.until < part.sandbox.events for part in page)
                page, events = [], 0
        self.has_more = has_flood

    def _is_due(self, sandbox: Sandbox) -> bool:
        if sandbox.closing_gap:
            is_due = self._progress.of(_CLOSING_GAP, sandbox.id) != sandbox.closing_gap
        else:
            is_due = (self._progress.of(_SENT, sandbox.id) or 0) < sandbox.events
        if not is_due and sandbox.state in ("finished", "crashed"):
            self.finished.add(sandbox.id)
        else:
            self.finished.discard(sandbox.id)
        return is_due

    def _read(self, store: Store, page: list[_Stretch]) -> list[Shipment]:
        wanted = " OR ".join(
            f"(sandbox_id = {{id{n}:String}} AND seq > {part.after:d} AND seq <= {part.until:d})"
            for n, part in enumerate(page)
        )
        sql = f"SELECT {EVENT_COLUMNS} FROM events WHERE {wanted}"
        ids = {f"id{n}": part.sandbox.id for n, part in enumerate(page)}
        found: dict[str | None, dict[int, Event]] = defaultdict(dict)
        for event in store.select(Event, sql, ids):
            found[event.sandbox_id][event.seq] = event
        return [s for part in page for s in self._shipments(part, found[part.sandbox.id])]

    def _shipments(self, stretch: _Stretch, events: dict[int, Event]) -> Iterator[Shipment]:
        sandbox = stretch.sandbox
        sent, closed_at = (self._progress.of(kind, sandbox.id) for kind in (_SENT, _CLOSING_GAP))
        self.with_holes.discard(sandbox.id)
        for seq in range(stretch.after + 1, stretch.until + 1):
            if not (event := events.get(seq)):
                self.with_holes.add(sandbox.id)
                return
            is_closing = seq == sandbox.closing_gap
            marks = {(_CLOSING_GAP if is_closing else _SENT, sandbox.id): seq}
            if not self._selection.wants(event):
                yield Shipment(marks)
                continue
            if event.kind != "process.exec":
                event.argv = None  # as `events` and `export` give it
            record = ocsf.of_event(event)
            is_number_taken = seq <= (sent or 0) if is_closing else seq == closed_at
            if is_number_taken:
                record["metadata"]["uid"] += "-rebuilt"  # or it would pass for a repeat
            yield Shipment.of(record, marks, sandbox.id)
