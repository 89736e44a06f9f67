"""The findings that are due: each is sent again, as an update, when it grows or is triaged."""

import msgspec

from sandtrail.evidence import ocsf
from sandtrail.model.findings import Finding, is_at_least
from sandtrail.model.text import json_line
from sandtrail_collector.query.queries import TRIAGED_FINDINGS
from sandtrail_collector.sinks.feed.records import FeedRecord, digest
from sandtrail_collector.sinks.scan import ChangeScan
from sandtrail_collector.store.clickhouse import Store
from sandtrail_collector.store.positions import Positions

_SELECT = f"""SELECT current.*, triaged_ns FROM ({TRIAGED_FINDINGS}) AS current LEFT JOIN (
                  SELECT finding, max(time_ns) AS triaged_ns FROM triage GROUP BY finding
              ) AS triaged ON finding = id"""
_STATE, _GROWTH, _TRIAGED = "finding", "finding's growth", "finding's triage"


class _Stored(Finding, kw_only=True):
    triaged_ns: int  # 0 if it never was

    @property
    def growth(self) -> int:
        return 2 * self.count + (self.response is not None)

    @property
    def state(self) -> str:
        facts = [self.severity, self.message, self.events, self.growth, self.status]
        return digest(msgspec.json.encode([*facts, self.triaged_ns]))


class FindingBacklog:
    def __init__(self, positions: Positions, severity: str) -> None:
        self._positions, self._severity = positions, severity
        changing = "severity, message, events, count, response IS NULL, status, triaged_ns"
        self._scan = ChangeScan(_Stored, _SELECT, "id", changing)

    def due(self, store: Store) -> list[FeedRecord]:
        due = sorted(self._scan.due(store, self._is_due), key=lambda stored: stored.time_ns)
        return [self._record(stored) for stored in due]

    def _is_due(self, stored: _Stored) -> bool:
        if not is_at_least(stored.severity, self._severity):
            return False
        if self._positions.get(_STATE, stored.id) == int(stored.state, 16):
            return False
        # A database that is half rebuilt shows earlier states, which must not undo later ones.
        steps = (
            stored.growth - (self._positions.get(_GROWTH, stored.id) or 0),
            stored.triaged_ns - (self._positions.get(_TRIAGED, stored.id) or 0),
        )
        return max(steps) > 0 or min(steps) == 0

    def _record(self, stored: _Stored) -> FeedRecord:
        record = ocsf.of_finding(
            msgspec.convert(msgspec.structs.asdict(stored), Finding),
            uid=f"{stored.id}-{stored.state}",
            is_update=self._positions.get(_STATE, stored.id) is not None,
            triaged_ns=stored.triaged_ns,
        )
        latest = (int(stored.state, 16), stored.growth, stored.triaged_ns)
        kinds = (_STATE, _GROWTH, _TRIAGED)
        offsets = {(kind, stored.id): n for kind, n in zip(kinds, latest, strict=True)}
        return FeedRecord(offsets, json_line(record), stored.sandbox_id)
