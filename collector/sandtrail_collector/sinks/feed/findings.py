"""The findings that are due: each is sent again, as an update, when it grows or is triaged."""

import msgspec

from sandtrail.evidence import ocsf
from sandtrail.model.findings import Finding, is_at_least
from sandtrail_collector.query.queries import TRIAGED_FINDINGS
from sandtrail_collector.sinks.feed.progress import Progress, Shipment, digest
from sandtrail_collector.sinks.feed.scan import Survey
from sandtrail_collector.store.clickhouse import Store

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
    def __init__(self, progress: Progress, severity: str) -> None:
        self._progress, self._severity = progress, severity
        changing = "severity, message, events, count, response IS NULL, status, triaged_ns"
        self._survey = Survey(_Stored, _SELECT, "id", changing)

    def due(self, store: Store) -> list[Shipment]:
        due = sorted(self._survey.due(store, self._is_due), key=lambda stored: stored.time_ns)
        return [self._shipment(stored) for stored in due]

    def _is_due(self, stored: _Stored) -> bool:
        if not is_at_least(stored.severity, self._severity):
            return False
        if self._progress.of(_STATE, stored.id) == int(stored.state, 16):
            return False
        # A database that is half rebuilt shows earlier states, which must not undo later ones.
        steps = (
            stored.growth - (self._progress.of(_GROWTH, stored.id) or 0),
            stored.triaged_ns - (self._progress.of(_TRIAGED, stored.id) or 0),
        )
        return max(steps) > 0 or min(steps) == 0

    def _shipment(self, stored: _Stored) -> Shipment:
        record = ocsf.of_finding(
            msgspec.convert(msgspec.structs.asdict(stored), Finding),
            uid=f"{stored.id}-{stored.state}",
            is_update=self._progress.of(_STATE, stored.id) is not None,
            triaged_ns=stored.triaged_ns,
        )
        marks = {_STATE: int(stored.state, 16), _GROWTH: stored.growth, _TRIAGED: stored.triaged_ns}
        return Shipment.of(record, {(k, stored.id): v for k, v in marks.items()}, stored.sandbox_id)
